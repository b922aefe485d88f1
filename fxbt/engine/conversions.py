"""Gives each instrument of an account its rate of exchange and its funding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fxbt.core.errors import InputError
from fxbt.core.remarks import some_of
from fxbt.data.currencies import plain_currency, quote_currency
from fxbt.data.step_series import StepSeries
from fxbt.data.symbols import instrument_key
from fxbt.engine.account import InstrumentContext, account_currency


@dataclass(frozen=True)
class Conversions:
    """Rates by currency, and running sums of funding rates by `instrument_key`."""

    rates: dict[str, StepSeries] = field(default_factory=dict)
    funding: dict[str, StepSeries] = field(default_factory=dict)

    def attached(self, context: InstrumentContext) -> InstrumentContext:
        """The context with its series. Raises InputError if its currency lacks a rate."""
        own, account = context.currency, context.settings.account.currency.upper()
        context = replace(context, funding=self.funding.get(instrument_key(context.symbol)))
        if not (own and account) or own == account:
            return context
        if own in self.rates:
            return replace(context, rate=self.rates[own])
        if plain_currency(own) == plain_currency(account):
            return context
        is_own_rate = plain_currency(quote_currency(context.symbol)) == plain_currency(account)
        if context.settings.instrument.inverse and is_own_rate:
            return replace(context, rate="price")
        known = f"has only {some_of(sorted(self.rates))}" if self.rates else "was not given"
        raise InputError(
            f"{context.symbol} is in {own} and the account in {account}, but --rates {known}"
        )

    def used_by(self, contexts: Sequence[InstrumentContext]) -> "Conversions":
        return Conversions(
            {c.currency: c.rate for c in contexts if isinstance(c.rate, StepSeries)},
            {instrument_key(c.symbol): c.funding for c in contexts if c.funding},
        )


def conversion_warnings(
    context: InstrumentContext, contexts: Sequence[InstrumentContext]
) -> list[str]:
    """Where an instrument's money is taken for the account's, without a rate that says so."""
    account = account_currency(contexts)
    if not context.currency and context.settings.account.currency:
        return [
            f"its currency is not known, and was taken to be {account}; set instrument.currency"
        ]
    if context.currency not in ("", account) and not context.rate:
        return [f"one {context.currency} was taken to be one {account}; --rates can say otherwise"]
    return []
