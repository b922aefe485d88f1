"""What --model or --strategy means for an instrument: its settings, columns and caveats."""

import copy
import hashlib
import inspect
import logging
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from fxbt.configs.layers import Layer, scoped
from fxbt.core.arrays import Ints
from fxbt.core.clock import iso
from fxbt.core.errors import InputError, suggestion
from fxbt.core.summaries import widened
from fxbt.data.features.base import FEATURE_LIMIT
from fxbt.data.features.pipeline import input_columns, warm_up_bars
from fxbt.data.market import BarSeries, bar_kind
from fxbt.data.symbols import instrument_of, same_instrument
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import LegHistory, Strategy
from fxbt.engine.grid import Grid, parameter_value
from fxbt.engine.summary_types import RuntimeCheck
from fxbt.export.runtimes import make_runtime, runtime_name
from fxbt.export.streaming import StatefulRuntime
from fxbt.export.verify import AuditedRuntime, Runtime
from fxbt.kernels.device import Device
from fxbt.kernels.records import RULE_KINDS
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.decisions import Rules
from fxbt.model.artifact import MODEL_FILE, Model, load_run, unfinished_warning
from fxbt.strategies import rules, user
from fxbt.strategies.agent import Agent
from fxbt.strategies.base import LiveStrategy
from fxbt.strategies.vote import Vote

ONE_SIDED_SHARE = 0.95

Values = Mapping[str, Any]

log = logging.getLogger(__name__)


class StrategyIdentity(Struct, frozen=True):
    """Where to find a strategy again, and what must be the same for it to decide the same."""

    models: list[str]
    strategy: str
    content: str


class StrategySpec(ABC):
    """A strategy as the user named it. It says what data it needs, and builds the strategy."""

    name: str
    parameters: Sequence[str] = ()
    columns: Sequence[str] | None = ()  # None asks for all that there are
    column_limit = FEATURE_LIMIT  # on the size of their values
    needs_history = False
    space: ActionSpace | None = None
    runtime = "native"  # or several, for a vote of unlike models
    first_file: "ModelFile | None" = None  # the model that a report explains

    @property
    def history_limit(self) -> float | None:
        """The size that a column must stay under in history, or None if any value will do."""
        return None if self.columns is None else self.column_limit

    def idle_bars(self, grid: Grid) -> int | None:
        """How many bars it must see before it can trade, at most over `grid`. None if unknown."""
        return 0

    def with_settings(self, layer: Layer) -> Layer:
        """The user's settings, over any that the strategy brings with it."""
        return layer

    def columns_for(self, grid: Mapping[str, Sequence[Any]]) -> Sequence[str] | None:
        """The columns that a sweep over `grid` needs."""
        return self.columns

    @abstractmethod
    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> Strategy:
        """Builds the strategy for a backtest.

        `values` replaces some parameters. `series` is given if `needs_history` is set, and starts
        with so many `history_bars`.
        """

    @abstractmethod
    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        """The same strategy, for bars that arrive one at a time."""

    @abstractmethod
    def identity(self) -> StrategyIdentity: ...

    def caveats(
        self, context: InstrumentContext, open_ns: Ints, close_ns: Ints, earlier_bars: int = 0
    ) -> list[str]:
        """Warnings about using the strategy on these bars, such as that it was trained on them."""
        return []

    def result_warnings(self, history: LegHistory) -> list[str]:
        """Warnings about what the strategy did in a finished run."""
        return []

    def runtime_checks(self) -> list[RuntimeCheck]:
        """After a run: how each model that ran on another runtime agreed with `native`."""
        return []


class RuleSpec(StrategySpec):
    """A built-in rule with its parameters, such as sma:fast=10,slow=30."""

    def __init__(self, text: str, kind: str, values: Values) -> None:
        self.name = text
        self._kind = kind
        self._values = {**rules.PARAMETERS[kind], **values}
        self.parameters = list(rules.PARAMETERS[kind])
        self.is_windowed = kind in RULE_KINDS
        if self.is_windowed:
            self.variants({}, {})
        elif kind == "targets":
            self.columns = [str(values["column"])] if "column" in values else []
            self.column_limit = math.nextafter(1.0, 2.0)

    def columns_for(self, grid: Mapping[str, Sequence[Any]]) -> Sequence[str] | None:
        swept = self._kind == "targets" and "column" in grid
        return list(map(str, grid["column"])) if swept else self.columns

    def idle_bars(self, grid: Grid) -> int:
        own = {key: values for key, values in grid.items() if key in self.parameters}
        return int(self.variants({}, own).windows.max()) - 1 if self.is_windowed else 0

    def identity(self) -> StrategyIdentity:
        values = ",".join(f"{key}={value}" for key, value in self._values.items())
        return StrategyIdentity([], self.name, f"{self._kind}:{values}".rstrip(":"))

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return self.build(context, device, None, {})

    def variants(self, values: Values, grid: Grid) -> Rules:
        return rules.make_rules(self._kind, {**self._values, **values}, grid)

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> LiveStrategy:
        if self.is_windowed:
            return rules.WindowRule(self.variants(values, {}))
        if self._kind != "targets":
            return rules.Constant(float(self._kind == "hold"))
        if not (column := str(values.get("column", self._values["column"]))):
            raise InputError("strategy targets needs a column, as in targets:column=signal")
        return rules.TargetColumn(column)


class UserSpec(StrategySpec):
    """A user's own class, or an object of it, with a method `decide(bars)`."""

    columns = None
    needs_history = True

    def __init__(self, given: Any, values: Values, text: str = "") -> None:
        self._given, self._values, self._text = given, values, text
        self.name = (given if isinstance(given, type) else type(given)).__name__
        if not callable(getattr(given, "decide", None)):
            raise InputError(f"the strategy {self.name} has no method decide(bars)")
        if isinstance(given, type):
            self.parameters = list(inspect.signature(given).parameters)

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> Strategy:
        assert series is not None
        values, instrument = {**self._values, **values}, context.settings.instrument
        return user.UserStrategy(self._given, self.name, values, series, instrument, history_bars)

    def idle_bars(self, grid: Grid) -> None:
        return None

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return user.RollingStrategy(self._given, self.name, self._values, context.settings)

    def identity(self) -> StrategyIdentity:
        is_class = isinstance(self._given, type)
        kind = self._given if is_class else type(self._given)
        try:
            source = inspect.getsource(sys.modules[kind.__module__] if self._text else kind)
        except (OSError, TypeError):
            source = ""  # a notebook's class has no file
        values = self._values if is_class else getattr(self._given, "__dict__", {})
        # An object's address is not part of what it is.
        described = re.sub(r" at 0x\w+", "", repr(sorted(values.items())))
        digest = hashlib.sha256((source + described).encode()).hexdigest()
        return StrategyIdentity([], self._text, f"{self.name} {digest[:16]}")


class ModelSpec(StrategySpec):
    """One model, or a vote among several. The first brings the account, costs and risk."""

    def __init__(self, files: Sequence["ModelFile"], runtime: str | None) -> None:
        self._files, first = files, files[0].model
        self._names = {file: runtime_name(runtime, file.model, file.graph) for file in files}
        self.runtime = ", ".join(dict.fromkeys(self._names.values()))
        for file, name in self._names.items():
            if runtime is None and name != "native":
                architecture = file.model.architecture
                log.info(
                    "native does not cover %s, so %s runs on %s.", architecture, file.path, name
                )
        names = ", ".join(file.path.resolve().name for file in files)
        self.name = names if len(files) == 1 else f"vote of {names}"
        self.space, self._abstainers = first.space, list[ModelFile]()
        self.first_file = files[0]
        self._runtimes: dict[ModelFile, Runtime] = {}
        columns = (name for file in files for name in input_columns(file.model.settings.features))
        self.columns = list(dict.fromkeys(columns))
        for file in files[1:]:
            other = file.model
            if (other.space, other.settings.instrument) != (self.space, first.settings.instrument):
                raise InputError(
                    f"{file.path}: cannot vote with {files[0].path}, "
                    "whose instrument or actions differ"
                )

    def with_settings(self, layer: Layer) -> Layer:
        first = self._files[0]
        own = layer | scoped(layer, "portfolio", instrument_of(first.symbol))
        # In a vote, only the models that showed no edge stay flat.
        if len(self._files) > 1 and "policy.flat" not in own:
            self._abstainers = [f for f in self._files if f.model.settings.policy.flat]
            layer = layer | {"policy.flat": False}
        return first.model.with_settings(layer, str(first.path))

    def build(
        self,
        context: InstrumentContext,
        device: Device,
        series: BarSeries | None,
        values: Values,
        history_bars: int = 0,
    ) -> LiveStrategy:
        agents = []
        for file in self._files:
            least_gap = math.inf if file in self._abstainers else context.settings.policy.least_gap
            agents.append(Agent(file.model, self._runtime_of(file, device), device, least_gap))
        return agents[0] if len(agents) == 1 else Vote(agents, device)

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return self.build(context, device, None, {})

    def idle_bars(self, grid: Grid) -> int:
        return max(warm_up_bars(file.model.settings.features) for file in self._files)

    def _runtime_of(self, file: "ModelFile", device: Device) -> Runtime:
        """The runtime of one model.

        It is loaded once, since a sweep builds again for each policy.
        """
        if file not in self._runtimes:
            runtime = make_runtime(self._names[file], file.model, device, file.graph)
            if file.model.is_native and self._names[file] != "native":
                runtime = AuditedRuntime(file.model, runtime, device)
            self._runtimes[file] = runtime
        runtime = self._runtimes[file]
        return runtime.restarted() if isinstance(runtime, StatefulRuntime) else runtime

    def identity(self) -> StrategyIdentity:
        digests = ", ".join(file.model.digest[:16] for file in self._files)
        paths = [str(file.path.resolve()) for file in self._files]
        how = self.runtime
        if how in ("onnx", "tensorrt"):
            from fxbt.export.onnx_file import precision_of

            how += " in " + ", ".join(precision_of(file.graph or b"") for file in self._files)
        return StrategyIdentity(paths, "", f"the model {digests} on {how}")

    def caveats(
        self, context: InstrumentContext, open_ns: Ints, close_ns: Ints, earlier_bars: int = 0
    ) -> list[str]:
        info, caveats = context.info, []
        for seen in dict.fromkeys(file.model.provenance for file in self._files):
            known = (close_ns > seen.first_open_ns) & (open_ns < seen.last_close_ns)
            if known.any():
                caveats.append(
                    f"{known.sum():,} of {len(known):,} bars are from the span that the model was "
                    f"trained and chosen on ({iso(seen.first_open_ns)} to "
                    f"{iso(seen.last_close_ns)}), so this is not an out-of-sample result"
                )
        models = [file.model for file in self._files]
        trained = {bar_kind(model.settings.data.bars, model.provenance.bar_ns) for model in models}
        for kind in sorted(trained - {info.bar_kind}):
            caveats.append(
                f"these are {info.bar_kind} bars, but the model was trained on {kind} bars"
            )
        for file in self._files if context.settings.policy.flat else self._abstainers:
            caveats.append(
                f"{file.path} stays flat, as it showed no edge in training; "
                "--set policy.flat=false trades it anyway"
            )
        caveats += [unfinished_warning(f.path) for f in self._files if not f.model.is_finished]
        if info.instrument.symbol and not self._files[0].symbol:
            caveats.append(
                f"the model was trained on an unnamed instrument, and its own tick, multiplier "
                f"and costs were applied to {info.instrument.symbol}"
            )
        idle_bars = 1 + self.idle_bars({})
        if earlier_bars + len(open_ns) <= idle_bars:
            caveats.append(f"the agent cannot trade in its first {idle_bars} bars")
        return caveats

    def runtime_checks(self) -> list[RuntimeCheck]:
        return [
            widened(runtime.agreement(), RuntimeCheck, model=str(file.path))
            for file, runtime in self._runtimes.items()
            if isinstance(runtime, AuditedRuntime) and runtime.has_run
        ]

    def result_warnings(self, history: LegHistory) -> list[str]:
        sides = {"long": history.position_lots > 0, "short": history.position_lots < 0}
        return [
            f"the agent was {side} on {held.mean():.0%} of bars, "
            "so its result is the market's direction rather than timing"
            for side, held in sides.items()
            if held.mean() >= ONE_SIDED_SHARE
        ]


class ModelFile:
    """A model loaded from a run's folder or an ONNX file. `graph` is the ONNX graph, if any."""

    def __init__(self, path: Path) -> None:
        self.path, self.graph = path, None
        self.model: Model
        if path.name == MODEL_FILE or path.is_dir():
            self.model = load_run(path if path.is_dir() else path.parent)
        elif path.exists():
            from fxbt.export.onnx_file import load_onnx

            self.model, self.graph = load_onnx(path)
        else:
            raise InputError(f"{path}: no such run or ONNX file")

    @property
    def symbol(self) -> str:
        return self.model.settings.instrument.symbol

    def serves(self, symbol: str) -> bool:
        """Whether the model was trained on this instrument."""
        return any(same_instrument(own, symbol) for own in self.model.symbols)

    def on(self, symbol: str) -> "ModelFile":
        """A copy whose model has the settings of this one of its instruments."""
        chosen = copy.copy(self)
        chosen.model = self.model.on(symbol)
        return chosen


def parse_strategy(given: Any) -> StrategySpec:
    """Parses --strategy, or wraps a user's class or object.

    The text is like sma:fast=10,slow=30 or file.py:Class:window=5.
    """
    if not isinstance(given, str):
        return UserSpec(given, {})
    own = re.fullmatch(r"(.+?\.py)(?::(\w*))?(?::(.*))?", given)
    kind, _, listed = (part.strip() for part in given.partition(":"))
    if not own and kind not in rules.PARAMETERS:
        raise InputError(f"unknown strategy {kind!r}; {suggestion(kind, rules.PARAMETERS)}")
    items = [item.partition("=") for item in ((own[3] or "") if own else listed).split(",") if item]
    values = {key.strip(): parameter_value(value) for key, _, value in items}
    spec: StrategySpec
    if own:
        path = Path(own[1]).expanduser()
        text = f"{path.resolve()}{given[own.end(1) :]}"
        spec = UserSpec(user.load_class(path, own[2] or ""), values, text)
    else:
        spec = RuleSpec(given, kind, values)
    for key in values:
        require_parameter(key, [spec])
    return spec


def require_parameter(key: str, specs: Sequence[StrategySpec]) -> None:
    known = list(dict.fromkeys(name for spec in specs for name in spec.parameters))
    if key not in known:
        hint = suggestion(key, known) if known else "it takes none"
        raise InputError(f"{specs[0].name} has no parameter {key!r}; {hint}")
