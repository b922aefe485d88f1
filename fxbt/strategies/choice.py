"""What --model or --strategy means for a run: its settings, its columns and its caveats."""

from pathlib import Path

from fxbt.configs.layers import Layer
from fxbt.configs.settings import Settings
from fxbt.data.features import WARM_UP_BARS
from fxbt.data.market import MarketInfo
from fxbt.data.rows import iso
from fxbt.engine.backtest import History, Strategy
from fxbt.errors import InputError
from fxbt.export.runtimes import make_runtime
from fxbt.kernels.device import Device
from fxbt.model.bundle import MODEL_FILE, load_run
from fxbt.strategies.agent import Agent
from fxbt.strategies.spec import parse_rule

ONE_SIDED_SHARE = 0.95


class RuleChoice:
    runtime = "native"
    space = None

    def __init__(self, spec: str, layer: Layer) -> None:
        self._rule = parse_rule(spec)
        self.name, self.layer, self.columns = spec, layer, self._rule.columns

    def build(self, settings: Settings, device: Device) -> Strategy:
        return self._rule.build(settings.max_lots)

    def caveats(self, history: History, info: MarketInfo) -> list[str]:
        return []


class ModelChoice:
    def __init__(self, path: Path, runtime: str, layer: Layer) -> None:
        self._graph = None
        if path.name == MODEL_FILE or path.is_dir():
            self._model = load_run(path if path.is_dir() else path.parent)
        elif path.exists():
            from fxbt.export.onnx_file import load_onnx

            self._model, self._graph = load_onnx(path)
        else:
            raise InputError(f"{path}: no such run or ONNX file")
        self.name, self.runtime = path.resolve().name, runtime
        self.layer = self._model.under(layer, str(path))
        self.columns, self.space = self._model.settings.features.columns, self._model.space

    def build(self, settings: Settings, device: Device) -> Strategy:
        runtime = make_runtime(self.runtime, self._model, device, self._graph)
        return Agent(self.space, runtime, device, settings)

    def caveats(self, history: History, info: MarketInfo) -> list[str]:
        seen, bars, caveats = self._model.provenance, len(history.equity), []
        known = (history.close_ns > seen.first_open_ns) & (history.open_ns < seen.last_close_ns)
        if known.any():
            caveats.append(
                f"{known.sum():,} of {bars:,} bars are from the span that the model was trained "
                f"and chosen on ({iso(seen.first_open_ns)} to {iso(seen.last_close_ns)}), "
                "so this is not an out-of-sample result"
            )
        if info.bar_ns != seen.bar_ns:
            caveats.append(
                f"these are {info.bar_ns / 1e9:g} s bars, "
                f"but the model was trained on {seen.bar_ns / 1e9:g} s bars"
            )
        if info.instrument.symbol and not self._model.settings.instrument.symbol:
            caveats.append(
                f"the model was trained on an unnamed instrument, and its own tick, multiplier "
                f"and costs were applied to {info.instrument.symbol}"
            )
        if bars <= WARM_UP_BARS + 1:
            caveats.append(f"the agent cannot trade in its first {WARM_UP_BARS + 1} bars")
        for side, held in (
            ("long", history.position_lots > 0),
            ("short", history.position_lots < 0),
        ):
            if held.mean() >= ONE_SIDED_SHARE:
                caveats.append(
                    f"the agent was {side} on {held.mean():.0%} of bars, "
                    "so its result is the market's direction rather than timing"
                )
        return caveats


def choose_strategy(
    model: Path | None, rule: str | None, runtime: str | None, layer: Layer
) -> RuleChoice | ModelChoice:
    if model is not None and rule is None:
        return ModelChoice(model.expanduser(), runtime or "native", layer)
    if rule is None or model is not None:
        raise InputError("give either --model or --strategy")
    if runtime not in (None, "native"):
        raise InputError(f"--runtime {runtime} runs a model, and {rule} is a rule")
    return RuleChoice(rule, layer)
