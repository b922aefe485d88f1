"""The gateway's TOML file. docs/reference/gateway.md lists its keys."""

import re
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from fxbt.configs.layers import read_toml
from fxbt.core.errors import InputError, suggestion

BrokerName = Literal["fix", "ib"]
# Printable ASCII, so that no value can hold the separator of either wire format.
Word = Annotated[str, Meta(pattern=r"\A[ -~]{0,64}\Z")]
Name = Annotated[str, Meta(pattern=r"\A[ -~]{1,64}\Z")]
Port = Annotated[int, Meta(ge=1, le=65535)]
Amount = Annotated[float, Meta(gt=0, le=1e18)]
Seconds = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1)]
Month = Annotated[str, Meta(pattern=r"\A[0-9]{4}-(0[1-9]|1[0-2])\Z")]

_NEEDED_WITH_REAL_MONEY = ("max_order_size", "max_order_value", "max_position", "max_daily_loss")


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A mistyped limit must not pass for no limit, so every table refuses unknown keys."""


class FixConfig(Table, frozen=True, kw_only=True):
    host: Name = "127.0.0.1"
    port: Port
    sender_comp_id: Name
    target_comp_id: Name
    test: bool = False
    username: Word = ""
    password_variable: Word = ""
    heartbeat_s: Annotated[int, Meta(ge=1, le=3600)] = 30
    tls: bool = False
    ca_file: str = ""
    certificate_file: str = ""
    key_file: str = ""
    reset_on_logon: bool = False
    reset_at: time | None = None
    position_requests: bool = True
    status_requests: bool = True


class IbConfig(Table, frozen=True, kw_only=True):
    host: Name = "127.0.0.1"
    port: Port = 7497
    # Client 0 would take over the orders that a person enters in TWS.
    client_id: Annotated[int, Meta(ge=1, lt=2**31)] = 17
    outside_regular_hours: bool = True


class OrdersConfig(Table, frozen=True, kw_only=True):
    key: str = ""
    server_key: str = ""
    stale_s: Seconds = 10.0


class ExecutionConfig(Table, frozen=True, kw_only=True):
    rest_stops: bool = True
    rest_take_profits: bool | None = None  # by default, where the broker links orders
    market_as_limit_ticks: Annotated[int, Meta(ge=0)] | None = None
    answer_s: Seconds = 5.0
    reconcile_s: Seconds = 30.0


class SymbolLimits(Table, frozen=True, kw_only=True):
    max_order_size: Amount | None = None
    max_order_value: Amount | None = None
    max_position: Amount | None = None
    collar: Amount | None = None
    orders_per_minute: Count | None = None


class Limits(SymbolLimits, frozen=True, kw_only=True):
    collar: Amount | None = 0.05
    orders_per_minute: Count | None = 30
    messages_per_s: Count = 20
    max_daily_loss: Amount | None = None
    day_starts: time = time(0)
    max_bar_age_s: Seconds | None = None
    restricted: list[Name] = []


class SymbolConfig(SymbolLimits, frozen=True, kw_only=True):
    symbol: Word = ""  # by default, our own name for it
    security_type: Word = ""
    exchange: Word = ""
    currency: Word = ""
    trading_class: Word = ""
    quantity_per_unit: Amount = 1.0
    rolls: dict[date, Month] = {}


class GatewayConfig(Table, frozen=True, kw_only=True):
    account: Word = ""
    timezone: str = "UTC"
    fix: FixConfig | None = None
    ib: IbConfig = IbConfig()
    orders: OrdersConfig = OrdersConfig()
    execution: ExecutionConfig = ExecutionConfig()
    limits: Limits = Limits()
    symbols: dict[Name, SymbolConfig] = {}

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def limits_of(self, symbol: str) -> Limits:
        own = asdict(self.symbols[symbol])
        given = {name: own[name] for name in SymbolLimits.__struct_fields__ if own[name]}
        return replace(self.limits, **given)

    def missing_limits(self) -> list[str]:
        """The limits that real money needs, and that some symbol lacks."""
        each = list(map(self.limits_of, self.symbols))
        return [name for name in _NEEDED_WITH_REAL_MONEY if not all(getattr(x, name) for x in each)]


def decimal(number: float) -> Decimal:
    """The decimal that was meant by a number from JSON or TOML."""
    return Decimal(repr(number))


def read_config(path: Path, broker: BrokerName) -> GatewayConfig:
    try:
        config = msgspec.convert(read_toml(path), GatewayConfig, str_keys=True)
        ZoneInfo(config.timezone)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {_in_plain_words(str(error))}") from None
    except InputError:
        raise
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{path}: timezone must be a name such as America/Chicago") from None
    if problem := _problem(config, broker):
        raise InputError(f"{path}: {problem}")
    fix = config.fix and _beside(path, config.fix, "ca_file", "certificate_file", "key_file")
    return replace(config, fix=fix, orders=_beside(path, config.orders, "key", "server_key"))


def _problem(config: GatewayConfig, broker: BrokerName) -> str:
    if not config.symbols:
        return "names no instrument; add a table such as [symbols.NQ]"
    if broker == "fix" and not config.fix:
        return "--broker fix needs a table [fix], with port, sender_comp_id and target_comp_id"
    if config.fix and not config.fix.tls and (config.fix.ca_file or config.fix.certificate_file):
        return "fix.ca_file and fix.certificate_file need fix.tls = true"
    if broker == "fix" and config.fix and config.fix.position_requests and not config.account:
        return "a request for positions needs account; give it, or see fix.position_requests"
    if bool(config.orders.key) != bool(config.orders.server_key):
        return "orders.key and orders.server_key go together"
    if broker == "ib" and not config.account:
        return "--broker ib needs account, such as DU1234567"
    for name in config.limits.restricted:
        if name not in config.symbols:
            return f"limits.restricted has the unknown {name}; {suggestion(name, config.symbols)}"
    owners: dict[tuple[str, str, str], str] = {}
    for name, own in config.symbols.items():
        if broker == "ib" and not (own.security_type and own.exchange and own.currency):
            return f"[symbols.{name}] needs security_type, exchange and currency for --broker ib"
        if re.search(r"[{}]", re.sub(r"\{(code|y|yy)\}", "", own.symbol)):
            return f"symbols.{name}.symbol may hold only {{code}}, {{y}} and {{yy}} in braces"
        if "{" in own.symbol and broker == "ib":
            return f"symbols.{name}.symbol must be IB's own, such as NQ, with no month in it"
        other = owners.setdefault((own.symbol or name, own.security_type, own.currency), name)
        if other != name:
            return f"[symbols.{other}] and [symbols.{name}] are one contract at the broker"
    return ""


def _beside(path: Path, table: Any, *names: str) -> Any:
    """The table, with these paths taken from the folder of the file that names them."""
    given = {name: Path(value) for name in names if (value := getattr(table, name))}
    return replace(
        table, **{key: str(path.parent / own.expanduser()) for key, own in given.items()}
    )


def _in_plain_words(error: str) -> str:
    problem, _, place = error.partition(" - at ")
    place = re.sub(r"`|\$\.?", "", place).replace("[...]", ".*")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        tables: dict[str, type[Table]] = {
            "fix": FixConfig,
            "ib": IbConfig,
            "orders": OrdersConfig,
            "execution": ExecutionConfig,
            "limits": Limits,
            "symbols.*": SymbolConfig,
        }
        known = tables.get(place, GatewayConfig).__struct_fields__
        problem = f"unknown key {unknown[1]!r}; {suggestion(unknown[1], known)}"
    elif "matching regex" in problem:
        is_month = "rolls" in place
        problem = 'give a month as "2026-03"' if is_month else "give 1 to 64 ASCII characters"
    problem = problem.replace("Object missing required field", "lacks").replace(" | null", "")
    problem = problem.replace("Expected", "expected").replace("`", "")
    return f"{place}: {problem}" if place else problem
