"""From a user's arguments to instruments that are ready to run, each with its feed and strategy."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from fxbt.api.feeds import InstrumentFeed
from fxbt.api.results import Bars
from fxbt.configs.layers import (
    Layer,
    checked,
    plain_symbol,
    resolve_partial,
    scoped,
    scoped_symbols,
)
from fxbt.core.errors import InputError
from fxbt.data.ingest.loading import load_market
from fxbt.data.ingest.selection import RowSelector
from fxbt.data.market import Market, Span
from fxbt.data.readers.sources import File, Source, find_sources, is_table
from fxbt.data.readers.times import parse_span
from fxbt.data.symbols import different_expiries, instrument_key, instrument_of
from fxbt.engine.account import InstrumentContext, check_account
from fxbt.engine.summary_types import RunDescription
from fxbt.feed.history.client import HistoryClient, connected
from fxbt.feed.history.server import embedded_replay
from fxbt.feed.sockets import ClientKeys
from fxbt.model.artifact import MODEL_FILE
from fxbt.report.outputs import Command, claim_folder
from fxbt.report.wording import runtime_difference, terms_in_force
from fxbt.strategies.spec import ModelFile, ModelSpec, StrategySpec, parse_strategy

log = logging.getLogger(__name__)

PathName = str | PathLike[str]
Configs = PathName | Sequence[PathName]
Symbols = str | Sequence[str] | None
Values = Mapping[str, Any] | None
# Arguments by the instrument that they are for. "" is for any.
BySymbol = dict[str, list[Any]]


def listed(given: Any) -> list[Any]:
    """An argument that may be None, one item or several, as a list."""
    if given is None:
        return []
    is_one = isinstance(given, str | PathLike) or is_table(given) or not isinstance(given, Sequence)
    return [given] if is_one else list(given)


def by_symbol(given: Any) -> BySymbol:
    """An argument that may be a dict by symbol, as lists by symbol. "" stands for any symbol."""
    items = given.items() if isinstance(given, Mapping) else [("", given)]
    return {symbol: listed(value) for symbol, value in items if listed(value)}


class MarketRequest:
    """The market side of a call: which data, for which instruments, over which span."""

    def __init__(
        self, data: Any, feed: Any, instrument: Any, layer: Layer, start: Any, end: Any
    ) -> None:
        self._data, self._endpoints, self._layer = by_symbol(data), listed(feed), layer
        if bool(self._data) == bool(self._endpoints):
            raise InputError("give either data files or --feed")
        self.span = Span(*parse_span(start, end, resolve_partial(layer).data.timezone))
        self._symbols: dict[str, str] = {}  # by instrument_key
        self._own_data, self._models = _by_instrument(self._data), list[Path]()
        self._selector, self._sources = RowSelector(), dict[tuple[int, ...], list[Source]]()
        self._add_symbols(*listed(instrument), *self._data)

    @property
    def symbols(self) -> list[str]:
        return list(self._symbols.values())

    def _add_symbols(self, *symbols: str) -> None:
        for symbol in filter(None, symbols):
            known = self._symbols.setdefault(instrument_key(symbol), symbol)
            if different_expiries(known, symbol):
                raise InputError(
                    f"{known} and {symbol} are expiries of one future, "
                    "and an account trades one of those at a time"
                )

    def strategy_specs(self, model: Any, strategy: Any, runtime: str | None) -> list[StrategySpec]:
        """Assigns a strategy to each instrument.

        Models and strategies may name more instruments.
        """
        strategies = by_symbol(strategy)
        files = {
            symbol: [ModelFile(Path(path).expanduser()) for path in paths]
            for symbol, paths in by_symbol(model).items()
        }
        if not (files or strategies):
            raise InputError("give either --model or --strategy")
        if runtime not in (None, "native") and not files:
            raise InputError(f"--runtime {runtime} runs a model, and none was given")
        was_named = bool(self.symbols)
        self._models = [file.path for own in files.values() for file in own]
        self._add_symbols(*files, *strategies)
        loose = files.pop("", [])
        trained_on = dict.fromkeys(symbol for file in loose for symbol in file.model.symbols)
        if not was_named and (self.symbols or len(trained_on) > 1):
            self._add_symbols(*map(instrument_of, trained_on))

        specs: list[StrategySpec] = []
        unused: list[Any] = [*loose, *strategies.get("", [])]
        own_files, own_rules = _by_instrument(files), _by_instrument(strategies)
        is_alone = len(self.symbols) < 2
        for symbol in self.symbols or [""]:
            models = _given_for(own_files, symbol)
            models += [f for f in loose if is_alone or f.serves(symbol)]
            rules = _given_for(own_rules, symbol) or ([] if models else strategies.get("", []))
            if not (rules or models):
                raise InputError(f"{symbol} has no model or strategy; add --strategy {symbol}=SPEC")
            if len(rules) + bool(models) > 1:
                about = f"{symbol}: " if symbol else ""
                raise InputError(f"{about}give either --model or --strategy, and one strategy only")
            unused = [item for item in unused if not any(item is x for x in (*models, *rules))]
            specs.append(
                ModelSpec([f.on(symbol) for f in models], runtime)
                if models
                else parse_strategy(rules[0])
            )
        for item in unused:
            if isinstance(item, ModelFile):
                raise InputError(f"{item.path}: was not trained on {' or '.join(self.symbols)}")
            raise InputError("give either --model or --strategy for an instrument, not both")
        return specs

    def layers(self) -> list[Layer]:
        """The user's settings for each instrument."""
        return [
            self._layer | checked({"instrument.symbol": s}) | scoped(self._layer, "portfolio", s)
            for s in self.symbols
        ] or [self._layer]

    def only_layer(self) -> Layer:
        if len(self.symbols) > 1:
            raise InputError(f"this takes one instrument, not {' and '.join(self.symbols)}")
        return self.layers()[0]

    def items(self, layer: Layer) -> list[Any]:
        """The data that was given for this instrument, or else for any."""
        own = _given_for(self._own_data, layer.get("instrument.symbol", ""))
        return own or self._data.get("", [])

    def input_paths(self) -> Iterable[Path]:
        """The files that this call reads, which it must not write to."""
        for items in self._data.values():
            if not any(isinstance(item, Bars) for item in items):
                yield from (file.path for file in self.sources(items) if isinstance(file, File))
        yield from (path / MODEL_FILE if path.is_dir() else path for path in self._models)

    def sources(self, items: Sequence[Any]) -> list[Source]:
        """The files and tables that `items` name. Instruments that share items share this list."""
        if (key := tuple(map(id, items))) not in self._sources:
            self._sources[key] = find_sources(items)
        return self._sources[key]

    def market(
        self, layer: Layer, columns: Sequence[str] | None, with_history: bool = False
    ) -> Market:
        """Loads the market of the instrument that `layer` names. None takes every column."""
        own = _given_for(self._own_data, layer.get("instrument.symbol", ""))
        items = self.items(layer)
        if not items:
            raise InputError(f"no data was given for {layer['instrument.symbol']}")
        loaded = [item._market for item in items if isinstance(item, Bars)]
        if not loaded:
            must_be_named = len(self._symbols) > 1 and not own
            return load_market(
                self.sources(items),
                layer,
                columns,
                self.span,
                must_be_named,
                with_history,
                self._selector,
            )
        if len(items) > 1:
            raise InputError("give several loaded markets as a dict by symbol, one for each")
        return loaded[0]

    def open(
        self,
        stack: ExitStack,
        layers: Sequence[Layer],
        columns: Sequence[Sequence[str] | None],
        warms_up: bool = False,
    ) -> list[InstrumentFeed]:
        """Opens a feed for each instrument, which `stack` closes.

        Every instrument is read through ZeroMQ, from one server of our own if it was given as
        data. With `warms_up`, the feeds give the bars before the span too, if data.warm_up allows.
        """
        with_history = [warms_up and layer.get("data.warm_up", True) for layer in layers]
        feed = resolve_partial(self._layer).feed
        if not self._endpoints:
            markets = list(map(self.market, layers, columns, with_history))
            endpoint = stack.enter_context(embedded_replay(markets))
            link = stack.enter_context(connected(endpoint, feed.timeout_s))
            clients = [HistoryClient(link, index) for index in range(len(layers))]
        elif len(self._endpoints) == len(layers):
            keys = ClientKeys.each(feed, len(layers))
            timeouts_s = (resolve_partial(layer).feed.timeout_s for layer in layers)
            links = map(connected, self._endpoints, timeouts_s, keys)
            clients = [HistoryClient(stack.enter_context(link)) for link in links]
        else:
            raise InputError("give one --feed for each --instrument, in the same order")
        feeds = []
        for leg, (client, layer) in enumerate(zip(clients, layers, strict=True)):
            source = self._endpoints[leg] if self._endpoints else "the loaded data"
            client.warnings += client.info.check_settings(layer, source)
            context = InstrumentContext(client.info, client.info.settings(layer))
            names = client.columns if (wanted := columns[leg]) is None else wanted
            feeds.append(InstrumentFeed(context, client, names, self.span, with_history[leg]))
        check_account([feed.context for feed in feeds])
        return feeds

    def announce(
        self, contexts: Sequence[InstrumentContext], swept: Sequence[str] = ()
    ) -> list[str]:
        """Say what is in force before the long part starts, and return the warnings given."""
        warnings = []
        for context in contexts:
            log.info(terms_in_force(context))
            costs, messages = context.settings.costs, list(context.info.warnings)
            has_books = context.info.bar_spec.has_books
            paid = (
                costs.fee_per_unit
                or costs.fee_rate
                or costs.slippage_ticks
                or (costs.spread_ticks and not has_books)
            )
            if not (paid or any(key.startswith("costs.") for key in swept)):
                messages.append(
                    f"costs {'beyond the spread ' if has_books else ''}are 0, "
                    "so results are better than real trading would give; "
                    "name a known contract with --instrument, or set the costs.* settings"
                )
            warnings += warn(messages, context, len(contexts))
        traded = {plain_symbol(context.symbol) for context in contexts}
        for symbol in sorted(scoped_symbols(self._layer, "portfolio") - traded):
            warnings += warn([f"the settings under portfolio.{symbol} match no instrument here"])
        return warnings


def open_feeds(
    request: MarketRequest,
    stack: ExitStack,
    specs: Sequence[StrategySpec],
    columns: Sequence[Sequence[str] | None],
) -> list[InstrumentFeed]:
    """Opens the request's feeds, under the settings that each strategy brings."""
    layers = [
        spec.with_settings(layer) for spec, layer in zip(specs, request.layers(), strict=True)
    ]
    return request.open(stack, layers, columns, warms_up=True)


def output_folder(
    out: PathName | None, command: Command, request: MarketRequest, configs: Configs
) -> Path | None:
    """Checks that `command` can write into the folder `out`, if one is given, and lose nothing.

    Call it before any work, so that none is wasted.
    """
    if out is None:
        return None
    folder = Path(out).expanduser()
    claim_folder(folder, command, chain(request.input_paths(), config_paths(configs)))
    return folder


def config_paths(configs: Configs) -> list[Path]:
    return [Path(config).expanduser() for config in listed(configs)]


def title_of(specs: Sequence[StrategySpec], contexts: Sequence[InstrumentContext]) -> str:
    pairs = zip(specs, contexts, strict=True)
    return "; ".join(f"{spec.name} on {context.symbol}" for spec, context in pairs)


def describe_run(
    specs: Sequence[StrategySpec],
    contexts: Sequence[InstrumentContext],
    device: str,
    warnings: list[str],
) -> RunDescription:
    """Describes a finished run, and warns of a runtime that changed any decisions."""
    runtime = ", ".join(dict.fromkeys(spec.runtime for spec in specs if spec.space)) or "native"
    checks = [check for spec in specs for check in spec.runtime_checks()]
    differences = [runtime_difference(c, runtime) for c in checks if c.decisions_differing]
    return RunDescription(
        title=title_of(specs, contexts),
        device=device,
        runtime=runtime,
        runtime_checks=checks,
        warnings=warnings + warn(differences),
    )


def _by_instrument(items: BySymbol) -> BySymbol:
    """The items that were given for some symbol, by that symbol's `instrument_key`."""
    found: BySymbol = {}
    for symbol in filter(None, items):
        found.setdefault(instrument_key(symbol), []).extend(items[symbol])
    return found


def _given_for(by_instrument: BySymbol, symbol: str) -> list[Any]:
    return list(by_instrument.get(instrument_key(symbol), ()))


def warn(
    warnings: Sequence[str], about: InstrumentContext | None = None, among: int = 1
) -> list[str]:
    """Logs warnings and returns them. Each names its instrument if that is `among` several."""
    named = [f"{about.symbol}: {text}" if about and among > 1 else text for text in warnings]
    for warning in named:
        log.warning(warning)
    return named
