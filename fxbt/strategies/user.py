"""A user's own strategy: loading it, running it, and checking that it does not look ahead."""

import copy
import importlib.util
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np

from fxbt.configs.settings import Instrument, Settings
from fxbt.core.arrays import Floats
from fxbt.core.clock import EARLIEST_NS, iso
from fxbt.core.errors import InputError, StrategyError
from fxbt.data.market import BarSeries
from fxbt.data.raw_bars import PRICES
from fxbt.data.ticks import scaled
from fxbt.engine.backtest import Strategy
from fxbt.kernels.records import BAR
from fxbt.strategies.base import LiveStrategy
from fxbt.strategies.folders import StrategyFolder, strategy_folder
from fxbt.strategies.rules import checked_exposures

if TYPE_CHECKING:
    import pandas as pd

EVERY_CUT_BARS = 200
SPREAD_CUTS = 24
# Sums in NumPy round differently at different lengths.
TOLERANCE = 1e-9

_FOLDERS: WeakKeyDictionary[type, StrategyFolder] = WeakKeyDictionary()  # of classes from files

log = logging.getLogger(__name__)


class StrategyRaisedError(StrategyError):
    """The user's own code raised, as it may until it has enough history."""


@contextmanager
def _users_code(name: str) -> Iterator[None]:
    """Reports an error in the user's code as a StrategyRaisedError that names their line."""
    try:
        # Its prints must not spoil --json.
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        outside = [
            f"{frame.filename}, line {frame.lineno}: "
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_file()
            and not {"site-packages", "contextlib.py"} & set(Path(frame.filename).parts)
            and frame.filename != __file__
        ]
        where = outside[-1] if outside else ""
        raise StrategyRaisedError(
            f"{where}{name} raised {type(error).__name__}: {error}"
        ) from error


def load_class(path: Path, name: str) -> type:
    """Runs a strategy file, and returns its class of this name."""
    whole = path.parent.resolve() / path.name
    spec = importlib.util.spec_from_file_location(_module_name(whole), whole)
    if not path.is_file() or spec is None:
        raise InputError(f"{path}: no such file")
    # Dataclasses look their module up by name, and the file may import its neighbours.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder = strategy_folder(path.resolve().parent)
    folder.refresh()
    with folder.imports(), _users_code(path.name):
        # Cached bytecode can miss an edit made within a second of the last.
        exec(compile(whole.read_bytes(), whole, "exec"), vars(module))
    if not isinstance(found := getattr(module, name, None), type):
        raise InputError(f"{path}: has no class {name!r}; write the strategy as file.py:Class")
    if home := folder.modules.get(found.__module__):
        # A neighbour defines it, and a journal finds a class's source by its module's name.
        found.__module__ = _module_name(Path(str(home.__file__)))
        sys.modules[found.__module__] = home
    _FOLDERS[found] = folder
    return found


def _module_name(path: Path) -> str:
    """A name for the file's module that no other file has."""
    name = f"fxbt_user_{path.stem}"
    while name in sys.modules and sys.modules[name].__file__ != str(path):
        name += "_"
    return name


def bars_frame(series: BarSeries, instrument: Instrument) -> "pd.DataFrame":
    """Roll-adjusted prices, volume and the extra columns, indexed by each bar's close."""
    import pandas as pd

    bars = series.bars
    columns = {
        p: scaled(bars[f"{p}_ticks"] + bars["adjust_ticks"], instrument.tick) for p in PRICES
    }
    columns["volume"] = bars["volume"]
    # The file's own price columns are not adjusted, and must not pass for these.
    extra = {name: v for name, v in series.extra.items() if name.lower() not in columns}
    index = pd.DatetimeIndex(bars["close_ns"].astype("M8[ns]"), name="close_time", tz="UTC")
    return pd.DataFrame(columns | extra, index)


def _exposures(given: Any, name: str, values: Mapping[str, Any], frame: "pd.DataFrame") -> Floats:
    """Runs a new instance of the user's strategy on `frame`. Leading NaNs count as flat."""
    bars = len(frame)
    # A fresh object and fresh rows, so nothing is remembered from a longer input.
    folder = _FOLDERS.get(given) if isinstance(given, type) else None
    with folder.imports() if folder else nullcontext(), _users_code(name):
        strategy = given(**values) if isinstance(given, type) else copy.deepcopy(given)
        exposures = np.array(strategy.decide(frame), np.float64)
    if exposures.shape != (bars,):
        raise StrategyError(
            f"{name}.decide must return one exposure for each bar; "
            f"for {bars} bars it gave shape {exposures.shape}"
        )
    # Indicators start out as NaN.
    exposures[np.logical_and.accumulate(np.isnan(exposures))] = 0
    return exposures


def _checked(exposures: Floats, series: BarSeries, name: str) -> Floats:
    try:
        return checked_exposures(exposures, series, name)
    except InputError as error:
        raise StrategyError(str(error)) from None


class _RollingState(msgspec.Struct):
    has_run: bool
    failures: int
    bars: bytes
    columns: dict[str, bytes]


class RollingStrategy(LiveStrategy):
    """A user's strategy in live trading.

    A live feed has no whole series, so it is asked again at each close, with the bars so far.
    """

    def __init__(
        self, given: Any, name: str, values: Mapping[str, Any], settings: Settings
    ) -> None:
        self._ask, self._name = partial(_exposures, given, name, values), name
        self._instrument, self._window = settings.instrument, settings.paper.history_bars
        self._seen: BarSeries | None = None
        self._idle_until_ns = EARLIEST_NS  # bars that close by then are only remembered
        self._has_run, self._failures = False, 0

    def save_state(self) -> list[bytes]:
        if not (seen := self._seen):
            return []
        columns = {name: values.tobytes() for name, values in seen.extra.items()}
        state = _RollingState(self._has_run, self._failures, seen.bars.tobytes(), columns)
        return [msgspec.msgpack.encode(state)]

    def restore_state(self, saved: Sequence[bytes]) -> None:
        if saved:
            state = msgspec.msgpack.decode(saved[0], type=_RollingState)
            columns = {name: np.frombuffer(content) for name, content in state.columns.items()}
            self._seen = BarSeries(np.frombuffer(state.bars, BAR), columns)
            self._has_run, self._failures = state.has_run, state.failures

    def warm_up_until(self, close_ns: int) -> None:
        self._idle_until_ns = close_ns

    def session_warnings(self, symbol: str) -> list[str]:
        if not self._failures:
            return []
        return [
            f"the strategy of {symbol} raised an error on its first "
            f"{self._failures:,} bars, and stayed flat there"
        ]

    def decide(self, chunk: BarSeries) -> Floats:
        return np.array([self._next(bar) for bar in chunk.split(1)])

    def _next(self, bar: BarSeries) -> float:
        bar = BarSeries(bar.bars.copy(), bar.extra)
        self._seen = BarSeries.joined([self._seen, bar] if self._seen else [bar])[-self._window :]
        if bar.bars["close_ns"][0] <= self._idle_until_ns:
            return 0.0
        try:
            exposures = self._ask(bars_frame(self._seen, self._instrument).copy())
        except StrategyRaisedError as error:
            # It may need some history, but once it has run it must keep running.
            if self._has_run:
                raise
            self._failures += 1
            if self._failures.bit_count() == 1:
                log.warning(
                    f"{error}; it stays flat until it has enough bars ({len(self._seen)} now)"
                )
            return 0.0
        self._has_run = True
        return float(_checked(exposures[-1:], bar, self._name)[0])


class UserStrategy(Strategy):
    """A user's strategy in a backtest.

    It decides on the whole series at once, and then hands the result out chunk by chunk.
    """

    def __init__(
        self,
        given: Any,
        name: str,
        values: Mapping[str, Any],
        series: BarSeries,
        instrument: Instrument,
        history_bars: int = 0,
    ) -> None:
        frame = bars_frame(series, instrument)

        def run(bars: int) -> Floats:
            return _exposures(given, name, values, frame.iloc[:bars].copy())

        whole = run(len(series))
        _check_look_ahead(run, whole, series, name, history_bars)
        # History is not traded, so whatever it gave there is no fault.
        whole[:history_bars][~(np.abs(whole[:history_bars]) <= 1)] = 0
        self._exposures, self._done = _checked(whole, series, name), 0

    def decide(self, chunk: BarSeries) -> Floats:
        self._done += len(chunk)
        return self._exposures[self._done - len(chunk) : self._done]


def _check_look_ahead(
    run: Callable[[int], Floats], whole: Floats, series: BarSeries, name: str, history_bars: int
) -> None:
    """Raises if cutting the series short changes any earlier decision."""

    def differs(bars: int) -> str | None:
        part = run(bars)
        wrong = ~np.isclose(part, whole[:bars], 0, TOLERANCE, equal_nan=True)
        if not wrong.any():
            return None
        bar = int(wrong.argmax())
        return (
            f"at bar {bar} ({iso(series.bars['open_ns'][bar])}) it chose {whole[bar]:g}, "
            f"but {part[bar]:g} when the data ended at bar {bars - 1}"
        )

    if differs(len(whole)):
        raise StrategyError(
            f"{name} decides differently on the same bars twice; seed its randomness"
        )
    passed, cuts = 0, _cuts(whole, history_bars)
    for cut in cuts:
        try:
            found = differs(cut)
        except StrategyRaisedError:
            # It may need some history, but once it has run it must keep running.
            if passed or cut == cuts[-1]:
                raise
            continue
        if found:
            skipped = range(max(passed + 1, cut - EVERY_CUT_BARS), cut) if passed else ()
            raise StrategyError(
                f"{name} looks ahead: {next(filter(None, map(differs, skipped)), found)}"
            )
        passed = cut


def _cuts(whole: Floats, history_bars: int) -> list[int]:
    """The lengths to cut the series to.

    They favour changes of decision, since a peek at the next bar shows only there.
    """
    changes = np.flatnonzero(whole[1:] != whole[:-1]) + 1
    changes = changes[changes > history_bars]
    picked = np.r_[changes[:SPREAD_CUTS], changes[:: max(1, len(changes) // SPREAD_CUTS)]]
    spread = history_bars + np.geomspace(1, len(whole) - history_bars, SPREAD_CUTS).astype(np.int64)
    cuts = np.unique(np.r_[1 : EVERY_CUT_BARS + 1, spread, picked, picked + 1])
    return cuts[cuts < len(whole)].tolist()
