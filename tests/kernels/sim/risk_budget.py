"""The formulas of docs/guides/universes.md, worked out anew from whole histories at each close."""

import numpy as np

HOUR_NS = 3600 * 10**9


class Basket:
    def __init__(self, memory_days):
        self.memory_days, self.days, self.closes, self.start_ns, self.gain = (
            memory_days,
            [],
            [],
            0,
            0,
        )

    def volatility(self, weights, exposures, close_ns):
        weights = np.array(weights, float) / (sum(weights) or 1)
        bets = weights * np.abs(np.array(exposures, float))
        if bets.any():
            self.closes.append([bets @ bets, bets.sum() ** 2, weights @ weights])
        if close_ns - self.start_ns >= 23 * HOUR_NS:
            if self.start_ns and self.closes:
                years = (close_ns - self.start_ns) / (365.25 * 24 * HOUR_NS)
                self.days.append([self.gain**2, years, *np.mean(self.closes, 0)])
            self.start_ns, self.closes, self.gain = close_ns, [], 0
        correlation, gearing = self.estimates() if self.days else (0.5, 1)
        return (gearing * (correlation + (1 - correlation) * (weights @ weights))) ** 0.5

    def estimates(self):
        count = len(self.days)
        rates = np.maximum(2 / (self.memory_days + 1), 1 / np.arange(1, count + 1))
        kept = np.r_[np.cumprod(1 - rates[:0:-1])[::-1], 1]
        square, years, independent, joint, full = (rates * kept) @ np.array(self.days)
        shrunk = (count * square / years + 10 * (independent + joint) / 2) / (count + 10)
        variance, correlation = max(shrunk, independent), 0.5
        if not np.isclose(joint, independent, 1e-9, 0):
            correlation = min((variance - independent) / (joint - independent), 1)
        return correlation, max(variance / (correlation + (1 - correlation) * full), 1 / 9)


class RiskBudget:
    def __init__(self, traders, memory_days):
        by_weight = any(trader.risk.weight is not None for trader in traders)
        self.group_of = {trader: "" if by_weight else trader.risk.group for trader in traders}
        self.groups = {name: Basket(memory_days) for name in self.group_of.values()}
        self.whole, self.in_group, self.in_whole = Basket(memory_days), {}, {}

    def note(self, trader, move):
        self.groups[self.group_of[trader]].gain += self.in_group.get(trader, 0) * move
        self.whole.gain += self.in_whole.get(trader, 0) * move

    def shares(self, exposures, close_ns):
        """Each trader's volatility at full exposure, as a multiple of the account's."""
        weights = {t: 1 if t.risk.weight is None else t.risk.weight for t in exposures}
        self.in_group, scaled, is_betting = {}, {}, []
        for name, basket in self.groups.items():
            own = {
                t: weight for t, weight in weights.items() if weight and self.group_of[t] == name
            }
            bets = [exposures[trader] for trader in own]
            volatility = basket.volatility(list(own.values()), bets, close_ns)
            is_betting += [any(bets)] if own else []
            for trader, weight in own.items():
                self.in_group[trader] = weight / sum(own.values())
                scaled[trader] = self.in_group[trader] / volatility
        whole = self.whole.volatility([1] * len(is_betting), is_betting, close_ns)
        self.in_whole = {trader: share / len(is_betting) for trader, share in scaled.items()}
        return {t: share / (whole if is_betting[1:] else 1) for t, share in self.in_whole.items()}
