"""What --strategy means for an instrument: its settings, columns and caveats."""

import hashlib
import inspect
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fxbt.configs.layers import Layer
from fxbt.configs.settings import FeatureSettings
from fxbt.core.arrays import Ints
from fxbt.core.errors import InputError, suggestion
from fxbt.data.features.base import FEATURE_LIMIT
from fxbt.data.market import BarSeries
from fxbt.engine.account import InstrumentContext
from fxbt.engine.backtest import LegHistory, Strategy
from fxbt.engine.grid import Grid
from fxbt.engine.summary_types import RuntimeCheck
from fxbt.engine.sweep import combinations
from fxbt.kernels.device import Device
from fxbt.kernels.records import RULE_KINDS
from fxbt.kernels.sim.actions import ActionSpace
from fxbt.kernels.sim.decisions import Rules
from fxbt.strategies import graded, rules, user
from fxbt.strategies.base import LiveStrategy

if TYPE_CHECKING:
    from fxbt.strategies.model_spec import ModelFile

Values = Mapping[str, Any]


class StrategyIdentity(Struct, frozen=True):
    """Where to find a strategy again, and what must be the same for it to decide the same."""

    models: list[str]
    strategy: str
    content: str
    parts: list[str] = []  # the strategies of a blend


class StrategySpec(ABC):
    """A strategy as the user named it. It says what data it needs, and builds the strategy."""

    name: str
    parameters: Sequence[str] = ()
    columns: Sequence[str] | None = ()  # None asks for all that there are
    column_limit = FEATURE_LIMIT  # on the size of their values
    readers: Sequence[FeatureSettings] = ()  # the features of each of its models
    needs_history = False
    sends_orders = False  # as an event strategy does
    sees_universe = False  # and decides for all of it at once
    space: ActionSpace | None = None
    weight: Any = 1  # in a blend
    runtime = "native"  # or several, for a vote of unlike models
    cpu_bar_s = 0.0  # what its networks would take on the CPU, which a GPU could save
    first_file: "ModelFile | None" = None  # the model that a report explains

    @property
    def history_limit(self) -> float | None:
        """The size that a column must stay under in history, or None if any value will do."""
        return None if self.columns is None else self.column_limit

    def idle_bars(self, context: InstrumentContext, grid: Grid) -> int | None:
        """How many bars it must see before it can trade, at most over `grid`. None if unknown."""
        return 0

    def own(self, values: Values) -> dict[str, Any]:
        """Those of `values` that are its parameters."""
        return {key: value for key, value in values.items() if key in self.parameters}

    def with_settings(self, layer: Layer) -> Layer:
        """The user's settings, over any that the strategy brings with it."""
        return layer

    def columns_for(self, grid: Mapping[str, Sequence[Any]]) -> Sequence[str] | None:
        """The columns that a sweep over `grid` needs."""
        return self.columns

    def see(self, context: InstrumentContext, whole: BarSeries) -> None:
        """With `needs_history`, it is shown all its instruments' bars before it is built."""
        return

    def leak_warnings(self, context: InstrumentContext) -> list[str]:
        """After `see`: the signs that it knows the future, which rule out an edge."""
        return []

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
        elif kind in graded.RULES:
            self.columns = [str(self._values["column"])] if kind == "carry" else []
        elif kind == "targets":
            self.columns = [str(values["column"])] if "column" in values else []
            self.column_limit = math.nextafter(1.0, 2.0)

    def columns_for(self, grid: Mapping[str, Sequence[Any]]) -> Sequence[str] | None:
        swept = "column" in self.parameters and "column" in grid
        return list(map(str, grid["column"])) if swept else self.columns

    def idle_bars(self, context: InstrumentContext, grid: Grid) -> int:
        own = {key: values for key, values in grid.items() if key in self.parameters}
        if self._kind in graded.RULES:
            tried = combinations(own, list(own))
            return max(self._graded(context, values).idle_bars for values in tried)
        return int(self.variants({}, own).windows.max()) - 1 if self.is_windowed else 0

    def identity(self) -> StrategyIdentity:
        values = ",".join(f"{key}={value}" for key, value in self._values.items())
        return StrategyIdentity([], self.name, f"{self._kind}:{values}".rstrip(":"))

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return self.build(context, device, None, {})

    def _graded(self, context: InstrumentContext, values: Values) -> graded.GradedRule:
        return graded.RULES[self._kind](context, **{**self._values, **values})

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
        if self._kind in graded.RULES:
            return self._graded(context, values)
        if self._kind != "targets":
            return rules.Constant(float(self._kind == "hold"))
        if not (column := str(values.get("column", self._values["column"]))):
            raise InputError("strategy targets needs a column, as in targets:column=signal")
        return rules.TargetColumn(column)


class UserSpec(StrategySpec):
    """A user's own class, or an object of it, with a method `decide(bars)`; or such a function."""

    method = "decide"
    columns = None
    needs_history = True

    def __init__(self, given: Any, values: Values, text: str = "") -> None:
        self._given, self._values, self._text = given, values, text
        self._code = getattr(given, "func", given) if user.is_function(given) else given
        if not (isinstance(given, type) or user.is_function(given)):
            self._code = type(given)
        self.name = self._code.__name__
        if user.is_function(given):
            self.parameters = list(inspect.signature(given).parameters)[1:]
        elif not callable(getattr(given, self.method, None)):
            raise InputError(
                f"the strategy {self.name} has no method decide(bars), decide_all(bars) or "
                "on_bar(ctx)"
            )
        elif isinstance(given, type):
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

    def idle_bars(self, context: InstrumentContext, grid: Grid) -> None:
        return None

    def build_live(self, context: InstrumentContext, device: Device) -> LiveStrategy:
        return user.RollingStrategy(self._given, self.name, self._values, context.settings)

    def identity(self) -> StrategyIdentity:
        kind = self._code
        try:
            source = inspect.getsource(sys.modules[kind.__module__] if self._text else kind)
        except (OSError, TypeError):
            source = ""  # a notebook's class has no file
        values = self._values if kind is self._given else getattr(self._given, "__dict__", {})
        if isinstance(self._given, partial):
            values = self._given.keywords
        # An object's address is not part of what it is.
        described = re.sub(r" at 0x\w+", "", repr(sorted(values.items())))
        digest = hashlib.sha256((source + described).encode()).hexdigest()
        return StrategyIdentity([], self._text, f"{self.name} {digest[:16]}")


def require_parameter(key: str, specs: Sequence[StrategySpec]) -> None:
    known = list(dict.fromkeys(name for spec in specs for name in spec.parameters))
    if key not in known:
        hint = suggestion(key, known) if known else "it takes none"
        raise InputError(f"{specs[0].name} has no parameter {key!r}; {hint}")
