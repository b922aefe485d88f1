"""The instruments of one account, and what they must agree on."""

from collections.abc import Sequence
from dataclasses import dataclass

from fxbt.configs.layers import Layer, changed, value_of
from fxbt.configs.settings import ACCOUNT_WIDE, SessionName, Settings
from fxbt.core.errors import InputError
from fxbt.data.market import MarketInfo
from fxbt.data.order_flow import features_from
from fxbt.data.sessions import HOURS, nominal_bars_per_year, session_length_ns
from fxbt.kernels.records import Records, stacked
from fxbt.kernels.sim.params import limits, terms


@dataclass(frozen=True)
class InstrumentContext:
    """One instrument: its market, and the settings that it is traded under."""

    info: MarketInfo
    settings: Settings

    @property
    def symbol(self) -> str:
        return self.settings.instrument.symbol or self.info.contracts[0]

    def with_settings(self, values: Layer) -> "InstrumentContext":
        return InstrumentContext(self.info, changed(self.settings, values))

    def with_resolved_auto(self, columns: Sequence[str]) -> "InstrumentContext":
        """Replaces each `auto` setting with its value on this data, which has these `columns`.

        A model stores the result, so that it can ask for the same bars and features again.
        """
        bar_spec, values = self.info.bar_spec, dict[str, object]()
        if self.settings.features.order_flow == ("auto",):
            values["features.order_flow"] = features_from(columns)
        if bar_spec.bars:
            values["data.bars"] = bar_spec.bars
        if bar_spec.latency_ms:
            values["data.latency_ms"] = bar_spec.latency_ms
        if bar_spec.price == "mid" and "flow_bought" in columns:
            values["data.price"] = "mid"  # with trades at hand, the user must have asked for mids
        return self.with_settings(values)

    def require_volume(self, has_volume: bool) -> None:
        if self.settings.costs.max_volume_share and not has_volume:
            raise InputError(f"costs.max_volume_share needs volume, and {self.symbol} has none")


def account_session(contexts: Sequence[InstrumentContext]) -> SessionName:
    """The session that defines the account's day: its instruments' if they share one, else UTC."""
    kinds = {context.settings.instrument.session for context in contexts}
    return kinds.pop() if len(kinds) == 1 else "utc"


def check_account(contexts: Sequence[InstrumentContext]) -> None:
    """Raises unless the instruments agree on their currency and on account-wide settings."""
    priced = [context for context in contexts if context.settings.instrument.currency]
    must_agree = [("instrument.currency", priced)] + [(key, list(contexts)) for key in ACCOUNT_WIDE]
    for key, members in must_agree:
        values = {context.symbol: value_of(context.settings, key) for context in members}
        if len(set(values.values())) > 1:
            listed = ", ".join(f"{symbol} has {value}" for symbol, value in values.items())
            raise InputError(f"one account has one {key}, but {listed}")


def account_records(contexts: Sequence[InstrumentContext]) -> tuple[Records, Records]:
    """The kernels' Terms (prices and costs) and Limits (risk rules), for each instrument."""
    all_terms = stacked([terms(context.settings) for context in contexts])
    all_limits = []
    for context, money_per_halftick in zip(contexts, all_terms["money_per_halftick"], strict=True):
        settings, bar_ns = context.settings, context.info.bar_ns
        session = settings.instrument.session
        lead_ns = settings.risk.flatten_minutes * 60 * 10**9
        if lead_ns and lead_ns + 2 * bar_ns > session_length_ns(session):
            raise InputError(f"risk.flatten_minutes leaves no bar of {context.symbol} to trade in")
        risk = settings.risk
        if (risk.target_volatility or risk.max_var) and not (
            risk.bars_per_year or context.info.bar_spec.is_by_time
        ):
            raise InputError(
                f"{context.info.bar_spec.bars} bars have no fixed length, so "
                "risk.target_volatility and risk.max_var need risk.bars_per_year"
            )
        per_year = risk.bars_per_year or nominal_bars_per_year(session, bar_ns)
        all_limits.append(
            limits(settings, money_per_halftick, per_year, HOURS[session].days_per_year)
        )
    joined = stacked(all_limits)
    joined["any_rule"] = joined["any_rule"].any()
    return all_terms, joined
