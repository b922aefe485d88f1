"""pysystemtrade's side of the job `universe`. It runs in its own environment, and imports no fxbt.

It trades four crossovers and carry with equal risk by group, whole contracts, a buffer and cash
costs, and prints the Sharpe ratio from 1996. Its weights and multipliers are fixed, where fxbt
estimates its correlations daily.
"""

import logging
import sys
import warnings
from pathlib import Path

import pandas as pd
from sysdata.config.configdata import Config
from sysdata.sim.futures_sim_data import futuresSimData
from sysobjects.instruments import instrumentCosts
from systems.provided.futures_chapter15.basesystem import futures_system

FOLDER = Path(sys.argv[1])
BARS, RATES = (
    {
        name: own.set_index(pd.to_datetime(own["date"]))
        for name, own in pd.read_parquet(FOLDER / file).groupby(key, observed=True)
    }
    for file, key in (("daily.parquet", "symbol"), ("rates.parquet", "currency"))
)
TERMS = pd.read_csv(FOLDER / "universe.csv", index_col="symbol")
SCALARS = {8: 5.3, 16: 3.75, 32: 2.65, 64: 1.87}


class Panel(futuresSimData):
    def get_instrument_list(self):
        return list(TERMS.index)

    def get_raw_price(self, symbol):
        return BARS[symbol]["close"]

    def get_instrument_raw_carry_data(self, symbol):
        # It scales volatility by this price and back again, so any that is positive serves.
        return pd.DataFrame({"PRICE": 100.0}, BARS[symbol].index)

    def yearly_carry(self, symbol):
        return BARS[symbol]["carry"]

    def get_fx_for_instrument(self, instrument_code, base_currency):
        if (currency := TERMS.at[instrument_code, "instrument.currency"]) == base_currency:
            return pd.Series(1.0, BARS[instrument_code].index)
        return RATES[currency]["rate"]

    def get_value_of_block_price_move(self, symbol):
        return TERMS.at[symbol, "instrument.multiplier"]

    def get_rolls_per_year(self, symbol):
        return int(TERMS.at[symbol, "costs.rolls_per_year"])

    def get_raw_cost_data(self, symbol):
        own = TERMS.loc[symbol]
        half_spread = own["costs.spread_ticks"] * own["instrument.tick_size"] / 2
        return instrumentCosts(half_spread, own["costs.fee_per_unit"])


def carry(points, volatility):
    return points.ewm(span=60).mean() / (16 * volatility)


def config() -> Config:
    volatility = "rawdata.daily_returns_volatility"
    rules = {
        f"ewmac{fast}": {
            "function": "systems.provided.rules.ewmac.ewmac",
            "data": ["rawdata.get_daily_prices", volatility],
            "other_args": {"Lfast": fast, "Lslow": 4 * fast},
            "forecast_scalar": scalar,
        }
        for fast, scalar in SCALARS.items()
    }
    carried = {"function": carry, "data": ["data.yearly_carry", volatility], "forecast_scalar": 30}
    sizes = TERMS["group"].value_counts()
    return Config(
        {
            "trading_rules": rules | {"carry": carried},
            "forecast_weights": dict.fromkeys(rules, 0.125) | {"carry": 0.5},
            "forecast_div_multiplier": 1.3,
            "instrument_weights": (1 / len(sizes) / TERMS["group"].map(sizes)).to_dict(),
            "instrument_div_multiplier": 2.5,
            "percentage_vol_target": 10.0,
            "notional_trading_capital": 50_000_000,
            "base_currency": "USD",
            "use_SR_costs": False,
            "forecast_post_ceiling_cost_SR": 999,
        }
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    profits = pd.Series(futures_system(Panel(), config()).accounts.portfolio())["1996":]
    print(16 * profits.mean() / profits.std())
