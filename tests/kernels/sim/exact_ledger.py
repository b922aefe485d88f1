"""A slow account in exact fractions, following docs/reference/simulator.md and docs/guides/risk.md.

It keeps cash where the kernel keeps profit, and sorts a bar's events where the kernel compares
them. Only the sizing estimates are floats, since they take square roots.
"""

import math
from fractions import Fraction
from statistics import NormalDist

DAY_NS = 86_400 * 10**9


def exact(number):
    return Fraction(str(number))


def sign(number):
    return int(number > 0) - int(number < 0)


def level_lots(levels, size):
    return [int(Fraction(2 * level - levels + 1, levels - 1) * size) for level in range(levels)]


def held_level(levels, size, position):
    lots = level_lots(levels, size)
    return min(range(levels), key=lambda k: (abs(lots[k] - position), abs(k - levels // 2)))


class ExactLedger:
    """One instrument's cash and position. Prices are in ticks."""

    def __init__(self, settings):
        self.settings, self.costs, instrument = settings, settings.costs, settings.instrument
        self.lot = exact(instrument.lot_size)
        self.tick_value = exact(instrument.tick_size) * exact(instrument.multiplier) * self.lot
        self.half_spread = Fraction(self.costs.spread_ticks, 2)
        self.market_cost = self.half_spread + exact(self.costs.slippage_ticks)
        self.cash = self.lots = self.entry = self.funding = self.friction = 0
        self.bar, self.blocked, self.fills, self.interventions = None, None, [], []

    def hold_at(self, bar, lots):
        self.bar, self.lots = as_dict(bar), lots
        self.cash = -lots * self.bar["close_ticks"] * self.tick_value

    def profit(self):
        held = self.lots * self.bar["close_ticks"] * self.tick_value if self.lots else 0
        return self.cash + held - self.funding

    def fee(self, lots, price, liquidity):
        per_unit, rate = self.costs.fee_per_unit, self.costs.fee_rate
        if liquidity == "maker" and self.costs.maker_fee_per_unit is not None:
            per_unit = self.costs.maker_fee_per_unit
        if liquidity == "maker" and self.costs.maker_fee_rate is not None:
            rate = self.costs.maker_fee_rate
        return abs(lots) * (exact(per_unit) * self.lot + exact(rate) * abs(price) * self.tick_value)

    def fill(self, bar, contract, lots, price, reference, liquidity, reason):
        fee, after = self.fee(lots, price, liquidity), self.lots + lots
        if reason != "roll" and sign(after) != sign(self.lots):
            self.entry = Fraction(price)
        elif reason != "roll" and abs(after) > abs(self.lots):
            self.entry = Fraction(self.entry * self.lots + price * lots, after)
        self.cash -= lots * price * self.tick_value + fee
        self.friction += lots * (price - reference) * self.tick_value
        self.lots = after
        self.fills.append((bar["open_ns"], contract, lots, price, fee, liquidity, reason))

    def charge_funding(self, price, duration_ns):
        rate = self.costs.funding_long_rate if self.lots > 0 else self.costs.funding_short_rate
        years = Fraction(duration_ns, 365 * DAY_NS)
        self.funding += abs(self.lots * price) * self.tick_value * exact(rate) * years

    def at_market(self, side, price):
        return price + side * self.market_cost, price, "taker"

    def crosses(self, side, limit, price):
        if side > 0:
            return price < limit and price + self.half_spread <= limit
        return price > limit and price - self.half_spread >= limit

    def limit_event(self, bar, side, limit, seen=None):
        """(at the open?, price, reference, liquidity), or None."""
        if seen is None and self.crosses(side, limit, bar["open_ticks"]):
            market = self.at_market(side, bar["open_ticks"])[0]
            return True, (min if side > 0 else max)(market, limit), bar["open_ticks"], "taker"
        seen = bar["low_ticks" if side > 0 else "high_ticks"] if seen is None else seen
        return (False, limit, limit, "maker") if self.crosses(side, limit, seen) else None

    def exit_events(self, bar, entered_inside):
        """Each is (when, reason, price, reference, liquidity). `when` sorts them in time."""
        side, risk, events = sign(self.lots), self.settings.risk, []
        if side and risk.stop_ticks:
            stop = (math.floor if side > 0 else math.ceil)(self.entry - side * risk.stop_ticks)
            if not entered_inside and side * (bar["open_ticks"] - stop) <= 0:
                events.append(((0, 0, 0), "stop", *self.at_market(-side, bar["open_ticks"])))
            elif side * (bar["low_ticks" if side > 0 else "high_ticks"] - stop) <= 0:
                events.append(((1, -side * stop, 0), "stop", *self.at_market(-side, stop)))
        if side and risk.target_ticks:
            target = (math.ceil if side > 0 else math.floor)(self.entry + side * risk.target_ticks)
            seen = bar["close_ticks"] if entered_inside else None
            if found := self.limit_event(bar, -side, target, seen):
                events.append(
                    ((0, 0, 0) if found[0] else (2, side * target, 0), "target", *found[1:])
                )
        return sorted(events)

    def order_event(self, bar, close, side, kind, offset):
        if kind == "limit":
            found = self.limit_event(bar, side, close - side * offset)
        else:
            found = True, *self.at_market(side, bar["open_ticks"])
            if kind == "ioc" and side * (found[1] - close) > self.half_spread + offset:
                found = None
        if not found:
            return None
        adds = side == sign(self.lots)
        when = (0, 0) if found[0] else (1 if adds else 2, -side * found[1])
        return (*when, 1 if adds else -1), *found[1:]

    def run(self, bar, target, kind, offset, reason):
        bar = as_dict(bar)
        before, self.bar = self.bar or bar, bar
        self.charge_funding(before["close_ticks"], bar["open_ns"] - before["close_ns"])
        shift = before["adjust_ticks"] - bar["adjust_ticks"]
        if bar["contract"] != before["contract"] and (held := self.lots):
            old = self.at_market(-sign(held), bar["roll_open_ticks"])
            self.fill(bar, before["contract"], -held, *old, "roll")
            new = self.at_market(sign(held), bar["open_ticks"])
            self.fill(bar, bar["contract"], held, *new, "roll")
            self.entry += shift
        share = exact(self.costs.max_volume_share)
        room = int(share * exact(bar["volume"]) / self.lot) if share else math.inf

        def move(target, *terms):
            nonlocal room
            lots = sign(target - self.lots) * min(room, abs(target - self.lots))
            room -= abs(lots)
            if lots:
                self.fill(bar, bar["contract"], lots, *terms)
            if self.lots != target:
                self.interventions.append((bar["open_ns"], "volume_cap", target, self.lots))
            return lots

        exits, side = self.exit_events(bar, False), sign(target - self.lots)
        order = side and self.order_event(bar, before["close_ticks"] + shift, side, kind, offset)
        if order and (not exits or order[0] < exits[0][0]) and move(target, *order[1:], reason):
            exits = self.exit_events(bar, order[3] == "maker" and side == sign(self.lots))
        if exits:
            self.blocked = sign(self.lots), exits[0][1]
            move(0, *exits[0][2:], exits[0][1])
        self.charge_funding(bar["close_ticks"], bar["close_ns"] - bar["open_ns"])


def as_dict(bar):
    return dict(zip(bar.dtype.names, bar.tolist(), strict=True))


class Trader(ExactLedger):
    """A ledger with a script of decisions, under the risk rules. Sessions are UTC dates."""

    def __init__(self, context, bars, script, space):
        super().__init__(context.settings)
        self.bars, self.script, self.space, self.bar_ns = bars, script, space, context.info.bar_ns
        self.risk, self.max_lots = self.settings.risk, self.settings.max_lots
        self.order, self.asked, self.marks = (0, "market", 0, "signal"), [0, 0], []
        self.variance = self.edge_mean = self.edge_square = self.size = 0
        self.size_cause = self.forced = self.reported = None

    def advance(self):
        before, t = self.bar, len(self.marks)
        if self.forced and self.bars[t]["open_ns"] >= self.forced["since_ns"]:
            cause = self.forced["cause"]
            if (self.lots or self.order[0]) and (self.reported or [None])[0] != cause:
                self.interventions.append((self.bars[t]["open_ns"], cause, self.order[0], 0))
                self.reported = cause, 0
            self.order = 0, "market", 0, "risk"
        self.run(self.bars[t], *self.order)
        self.order = self.lots, "market", 0, "signal"
        self.marks.append((self.lots, self.profit()))
        if before:
            bar, shift = self.bar, before["adjust_ticks"] - self.bar["adjust_ticks"]
            gap = bar["open_ticks"] - before["close_ticks"] - shift
            body, (older, newer) = bar["close_ticks"] - bar["open_ticks"], self.asked[-2:]
            cost = self.market_cost + self.fee(1, bar["open_ticks"], "taker") / self.tick_value
            edge = float(older * gap + newer * body - abs(newer - older) * cost)
            weight = max(2 / (self.risk.volatility_bars + 1), 1 / t)
            self.variance += weight * ((gap + body) ** 2 - self.variance)
            weight = max(2 / (self.risk.kelly_bars + 1), 1 / t)
            self.edge_mean += weight * (edge - self.edge_mean)
            self.edge_square += weight * (edge**2 - self.edge_square)

    def margin_per_lot(self):
        account, price = self.settings.account, self.bar["close_ticks"] if self.bar else 0
        by_rate = exact(account.margin_rate) * abs(price) * self.tick_value
        return exact(account.margin_per_unit) * self.lot + by_rate

    def volatility(self, days):
        bars = days * DAY_NS / self.bar_ns
        return max(self.variance**0.5, 0.25) * float(self.tick_value) * bars**0.5

    def var_per_lot(self):
        return NormalDist().inv_cdf(0.99) * self.volatility(1)

    def resize(self, equity):
        risk, sizes = self.risk, [(self.max_lots, None)]
        if risk.target_volatility:
            sizes.append((risk.target_volatility * equity / self.volatility(365.25), "volatility"))
        if risk.kelly_fraction:
            kelly = self.edge_mean / self.edge_square if self.edge_square else 0
            sizes.append((risk.kelly_fraction * max(equity, 0) * kelly / self.tick_value, "kelly"))
        has_estimates = len(self.marks) > 20
        sizes[1:] = [(max(lots, 0) if has_estimates else 0, cause) for lots, cause in sizes[1:]]
        ideal, cause = min(sizes, key=lambda size: size[0])
        if not cause or not ideal or abs(ideal - self.size) > risk.resize_band * self.size:
            self.size, self.size_cause = ideal, cause
        return int(self.size), self.size_cause

    def affordable(self, budget, per_lot):
        lots, held = int(max(budget, 0) / per_lot), abs(self.lots)
        is_small_gain = held < lots < min(held * (1 + exact(self.risk.resize_band)), self.max_lots)
        return held if is_small_gain else lots

    def decide(self, equity, others, day, imposed):
        risk, t, close_ns = self.risk, len(self.marks) - 1, self.bar["close_ns"]
        if self.forced and not self.lots:
            cause = self.forced["cause"]
            if cause == "margin_call" or (cause == "daily_loss" and day != self.forced["day"]):
                self.forced = None
        caps, can_open = [size := self.resize(equity)], self.max_lots
        if risk.position_limit:
            caps.append((int(exact(risk.position_limit) / self.lot), "position_limit"))
        if risk.max_var:
            free = risk.max_var * equity - sum(abs(o.order[0]) * o.var_per_lot() for o in others)
            caps.append((self.affordable(free, self.var_per_lot()) if t >= 20 else 0, "var"))
        if self.margin_per_lot():
            used = sum(max(abs(o.order[0]), abs(o.lots)) * o.margin_per_lot() for o in others)
            can_open = self.affordable(equity - used, self.margin_per_lot())
            caps.append((max(can_open, abs(self.lots)), "margin"))
        if imposed:
            can_open = 0
            caps.append((abs(self.lots), imposed))
        room = min(caps, key=lambda cap: cap[0])

        if self.space:
            levels = self.space.levels
            held = held_level(levels, room[0], self.lots)
            level, kind, urgency = self.script[t, held].tolist()
            exposure, unchanged = Fraction(2 * level - levels + 1, levels - 1), level == held
            target, scale = self.lots if unchanged else int(exposure * room[0]), room
            how = self.space.orders[kind], self.space.offsets_ticks[urgency], "signal"
        else:
            exposure = exact(self.script[t])
            unchanged, target, scale = exposure == self.asked[-1], int(exposure * size[0]), size
            how = "market", 0, "signal"
        self.asked.append(exposure)
        asked = int(exposure * self.max_lots)

        if self.blocked and sign(exposure) != self.blocked[0]:
            self.blocked = None
        end_ns = (self.bar["open_ns"] // DAY_NS + 1) * DAY_NS - risk.flatten_minutes * 60 * 10**9
        is_late = risk.flatten_minutes and close_ns + self.bar_ns > end_ns
        is_killed = imposed == "kill_switch"
        if self.forced or is_killed or is_late or self.blocked:
            cause = imposed if is_killed else "session_end" if is_late else None
            cause = self.forced["cause"] if self.forced else cause
            self.order = 0, "market", 0, "risk" if cause else self.blocked[1]
            cause = (cause or self.blocked[1]) if self.lots or asked else None
        else:
            caps = [(abs(target), scale[1] if abs(target) < abs(asked) else None), room]
            if sign(target) != sign(self.lots):
                caps.append((can_open, imposed or "margin"))
            lots, cause = min(caps, key=lambda cap: cap[0])
            is_forced = cause and unchanged and lots < abs(self.lots)
            self.order = sign(target) * lots, *(("market", 0, "risk") if is_forced else how)
        if cause and (cause, self.order[0]) != self.reported:
            self.interventions.append((close_ns, cause, asked, self.order[0]))
        self.reported = cause, self.order[0]


def run_account(legs, imposed=()):
    """The traders after their last bars, and the account's equity at each close."""
    traders, imposed = [Trader(*leg) for leg in legs], iter(imposed)
    account, risk = traders[0].settings.account, traders[0].risk
    equity, today, severity = [exact(account.cash)], None, ["margin_call", "daily_loss", "drawdown"]
    for close_ns in sorted({ns for trader in traders for ns in trader.bars["close_ns"].tolist()}):
        closing = [trader for trader in traders if close_ns in trader.bars["close_ns"]]
        for trader in closing:
            trader.advance()
        if (day := (close_ns - 1) // DAY_NS) != today:
            today, at_day_start = day, equity[-1]
        equity.append(now := exact(account.cash) + sum(trader.profit() for trader in traders))
        margin = sum(abs(trader.lots) * trader.margin_per_lot() for trader in traders)
        broken = [
            margin and now < exact(account.maintenance_share) * margin,
            risk.max_daily_loss and at_day_start - now >= exact(risk.max_daily_loss),
            risk.max_drawdown and now <= max(equity) * (1 - exact(risk.max_drawdown)),
        ]
        for cause in (name for name, flag in zip(severity, broken, strict=True) if flag):
            for trader in traders:
                forced = trader.forced or {"cause": cause, "since_ns": close_ns}
                worst = max(cause, forced["cause"], key=severity.index)
                trader.forced = forced | {"cause": worst, "day": day}
        for trader in closing:
            trader.decide(
                now, [other for other in traders if other is not trader], day, next(imposed, None)
            )
    return traders, equity[1:]
