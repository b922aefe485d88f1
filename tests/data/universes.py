"""A small universe of daily closes in three currencies, whose markets join and leave."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

CURRENCIES = {"USD": 1.0, "EUR": 1.2, "JPY": 0.009}
SIZED = {"account.currency": "USD", "account.cash": 10**7, "risk.portfolio_volatility": 0.1}


def make_universe(markets=10, days=900, correlation=0.3, seed=0, is_ragged=True):
    """`bars` has a `carry` and a `want` column. The last market joins late, and one ends."""
    random, dates = np.random.default_rng(seed), pd.bdate_range("2015-01-05", periods=days)
    common, frames, rows = random.normal(size=days), [], []
    for index in range(markets):
        moves = correlation**0.5 * common + (1 - correlation) ** 0.5 * random.normal(size=days)
        symbol, currency = f"MKT{index}X", list(CURRENCIES)[index % 3]
        frame = pd.DataFrame(
            {
                "date": dates,
                "symbol": symbol,
                "close": (500 + (1 + index % 4) * moves.cumsum()).round(2),
                "carry": (5 * np.sin(np.arange(days) / 70 + index)).round(3),
                "want": random.choice([-1, 0, 0.5, 1], days // 20 + 1).repeat(20)[:days],
            }
        )
        if is_ragged:
            frame = frame[(random.random(days) > 0.02) | (np.arange(days) > days - 9)]
            frame = {markets - 1: frame[days // 2 :], markets - 2: frame[: -days // 4]}.get(
                index, frame
            )
        frames.append(frame)
        rows.append(
            {
                "symbol": symbol,
                "group": ["bond", "bond", "metal", "fx"][index % 4],
                "instrument.currency": currency,
                "instrument.multiplier": 1000 if currency == "JPY" else 10,
                "instrument.tick_size": 0.01,
                "costs.spread_ticks": 2,
                "costs.fee_per_unit": 0.5,
            }
        )
    rates = [
        pd.DataFrame({"date": dates, "currency": name, "rate": (level * walk).round(8)})
        for name, level in list(CURRENCIES.items())[1:]
        for walk in [np.exp(random.normal(0, 0.005, days).cumsum())]
    ]
    return SimpleNamespace(
        bars=pd.concat(frames, ignore_index=True),
        universe=pd.DataFrame(rows),
        rates=pd.concat(rates, ignore_index=True),
    )


def arguments(made, settings=SIZED):
    return {"data": made.bars, "universe": made.universe, "rates": made.rates, "settings": settings}


def saved_arguments(made, folder):
    """The same as files, and as the flags of a command."""
    for name, table in vars(made).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    tables = [f"--{name}={folder / name}.csv" for name in ("universe", "rates")]
    return [folder / "bars.csv", *tables, *(f"--set={key}={value}" for key, value in SIZED.items())]


def panel_profit(bars, universe, rates, positions):
    """Each instrument's daily profit in the account's currency, with pandas alone.

    `positions` has what is held after each bar's fill, which is at its close.
    """
    by_date = rates.pivot(index="date", columns="currency", values="rate").assign(USD=1.0)
    profits = {}
    for _, terms in universe.iterrows():
        own = bars[bars["symbol"] == terms["symbol"]].set_index("date")
        held, per_point = positions(own), terms["instrument.multiplier"]
        half_spread = terms["costs.spread_ticks"] * terms["instrument.tick_size"] * per_point / 2
        traded = held.diff().fillna(held).abs()
        if own.index[-1] < bars["date"].max() - pd.Timedelta(days=1):
            traded.iloc[-1] += abs(held.iloc[-1])
        years = own.index.to_series().diff().dt.days / 365.25
        traded += (2 * terms.get("costs.rolls_per_year", 0) * years * held.shift().abs()).fillna(0)
        gross = (held.shift() * own["close"].diff() * per_point).fillna(0)
        rate = by_date[terms["instrument.currency"]].dropna().reindex(own.index, method="ffill")
        profits[terms["symbol"]] = rate * (
            gross - traded * (half_spread + terms["costs.fee_per_unit"])
        )
    return pd.DataFrame(profits).sort_index().fillna(0)
