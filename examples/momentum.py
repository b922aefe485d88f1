"""A strategy of your own.

fxbt backtest DATA --strategy examples/momentum.py:Momentum:window=60
fxbt sweep DATA --strategy examples/momentum.py:Momentum --grid window=20:200:20
"""

import numpy as np
import pandas as pd


class Momentum:
    def __init__(self, window: int = 60) -> None:
        self.window = window

    def decide(self, bars: pd.DataFrame) -> pd.Series:
        """The exposure to hold after each bar's close, from -1 to 1."""
        return np.sign(bars["close"].diff(self.window))
