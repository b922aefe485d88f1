"""Slow, plain versions of the kernels, written from the rules in docs/ and sharing no code."""

from fractions import Fraction

import numpy as np


def philox(counter, key):
    counter, key = list(counter), list(key)
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def random_words(seed, stream, update, index):
    return philox([index, stream, update % 2**32, update >> 32], [seed % 2**32, seed >> 32])


def level_lots(levels, max_lots):
    return [int(Fraction(2 * level - levels + 1, levels - 1) * max_lots) for level in range(levels)]


def held_level(levels, max_lots, position):
    lots = level_lots(levels, max_lots)
    return min(range(levels), key=lambda k: (abs(lots[k] - position), abs(k - levels // 2)))


class Account:
    """Cash and a position in exact fractions. Prices are in ticks."""

    def __init__(self, settings):
        exact = lambda number: Fraction(str(number))  # noqa: E731
        self.costs, self.lot = settings.costs, exact(settings.instrument.lot_size)
        instrument = settings.instrument
        self.tick_value = exact(instrument.tick_size) * exact(instrument.multiplier) * self.lot
        self.fee_per_unit, self.fee_rate = (
            exact(self.costs.fee_per_unit),
            exact(self.costs.fee_rate),
        )
        self.half_spread = Fraction(self.costs.spread_ticks, 2)
        self.market_cost = self.half_spread + exact(self.costs.slippage_ticks)
        self.cash, self.lots, self.fills = exact(settings.account.cash), 0, []

    def equity(self, bar):
        return self.cash + self.lots * int(bar["close_ticks"]) * self.tick_value

    def fill(self, bar, contract, lots, price, liquidity, reason):
        fee = abs(lots) * (
            self.fee_per_unit * self.lot + self.fee_rate * abs(price) * self.tick_value
        )
        self.cash -= lots * price * self.tick_value + fee
        self.lots += lots
        self.fills.append((bar["open_ns"], contract, lots, price, fee, liquidity, reason))

    def market_price(self, open_ticks, lots):
        return int(open_ticks) + (self.market_cost if lots > 0 else -self.market_cost)

    def run(self, before, bar, target, kind, offset):
        """Execute in `bar` the order decided at the close of `before`."""
        if bar["contract"] != before["contract"] and (held := self.lots):
            price = self.market_price(bar["roll_open_ticks"], -held)
            self.fill(bar, before["contract"], -held, price, "taker", "roll")
            price = self.market_price(bar["open_ticks"], held)
            self.fill(bar, bar["contract"], held, price, "taker", "roll")
        if lots := target - self.lots:
            close = int(before["close_ticks"] + before["adjust_ticks"] - bar["adjust_ticks"])
            if filled := (self.buy if lots > 0 else self.sell)(bar, close, kind, offset):
                self.fill(bar, bar["contract"], lots, *filled, "signal")

    def buy(self, bar, close, kind, offset):
        market, limit = self.market_price(bar["open_ticks"], 1), close - offset
        if kind == "limit":
            for name, liquidity in (("open_ticks", "taker"), ("low_ticks", "maker")):
                if bar[name] < limit and int(bar[name]) + self.half_spread <= limit:
                    return (min(market, limit) if liquidity == "taker" else limit), liquidity
        elif kind == "market" or market <= close + self.half_spread + offset:
            return market, "taker"
        return None

    def sell(self, bar, close, kind, offset):
        market, limit = self.market_price(bar["open_ticks"], -1), close + offset
        if kind == "limit":
            for name, liquidity in (("open_ticks", "taker"), ("high_ticks", "maker")):
                if bar[name] > limit and int(bar[name]) - self.half_spread >= limit:
                    return (max(market, limit) if liquidity == "taker" else limit), liquidity
        elif kind == "market" or market >= close - self.half_spread - offset:
            return market, "taker"
        return None


def walk(settings, space, bars, choices):
    account, order, marks = Account(settings), None, []
    lots = level_lots(space.levels, settings.max_lots)
    for t, bar in enumerate(bars):
        if order:
            account.run(bars[t - 1], bar, *order)
        marks.append((account.lots, account.equity(bar)))
        held = held_level(space.levels, settings.max_lots, account.lots)
        exposure, kind, urgency = choices[t, held]
        target = account.lots if exposure == held else lots[exposure]
        order = target, space.orders[kind], space.offsets_ticks[urgency]
    return marks, account.fills


def greedy(space, q):
    """The best exposure, order and urgency in one row of Q values."""
    branches = np.split(q, np.cumsum(space.branches)[:-1])
    return [int(branch.argmax()) if len(branch) else 0 for branch in branches]


def project(support, values, probabilities):
    """Each value gives its mass to the atoms within one step of it, in proportion to nearness."""
    distances = np.abs(np.clip(values, support[0], support[-1])[:, None] - support)
    return probabilities @ np.maximum(0, 1 - distances / (support[1] - support[0]))


def counterfactual_targets(settings, space, bars, volatility, t, q_t, q_next, probabilities_next):
    reach, lots = settings.network.value_range, level_lots(space.levels, settings.max_lots)
    support = np.linspace(-reach, reach, settings.network.atoms)
    outputs = [(branch, i) for branch, size in enumerate(space.branches) for i in range(size)]
    targets = np.zeros((space.levels, space.size, len(support)))
    for held in range(space.levels):
        for output, (branch, choice) in enumerate(outputs):
            action = greedy(space, q_t[held])
            action[0] = max((k for k in range(space.levels) if k != held), key=lambda k: q_t[k, k])
            action[branch] = choice
            account = Account(settings)
            account.lots = lots[held]
            before = account.equity(bars[t])
            order = lots[action[0]], space.orders[action[1]], space.offsets_ticks[action[2]]
            account.run(bars[t], bars[t + 1], *order)
            profit_ticks = (account.equity(bars[t + 1]) - before) / account.tick_value
            reward = float(profit_ticks) / settings.max_lots / float(volatility[t])
            level = held_level(space.levels, settings.max_lots, account.lots)
            ahead = probabilities_next[level, q_next[level].argmax()]
            targets[held, output] = project(
                support, reward + settings.train.discount * support, ahead
            )
    return targets


def forward(shape, weights, features):
    w = {name: values.astype(np.float64) for name, values in weights.items()}
    x = np.clip((features - w["input_mean"]) * w["input_scale"], -6, 6)
    for layer in ("trunk0", "trunk1"):
        x = x @ w[f"{layer}_weight"] + w[f"{layer}_bias"]
        x = np.maximum(x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * w[f"{layer}_gain"], 0)
    x = np.maximum((x @ w["head_weight"])[:, None] + w["head_bias"], 0)
    logits = x @ w["output_weight"] + w["output_bias"]
    logits = logits.reshape(len(x), shape.levels, shape.actions, shape.atoms)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds @ w["support"] / odds.sum(-1)
