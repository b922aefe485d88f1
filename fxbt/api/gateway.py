"""`fxbt.gateway`: check what is asked, open the audit trail, and run until stopped."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from pathlib import Path
from typing import Any, cast, get_args

import msgspec

from fxbt.configs.settings import FeedSettings
from fxbt.core.errors import InputError, require_extra, suggestion
from fxbt.core.files import locked
from fxbt.core.progress import CancelEvent, monitored
from fxbt.core.signals import stop_requests
from fxbt.core.summaries import as_dict
from fxbt.feed.sockets import ClientKeys, is_loopback
from fxbt.gateway.audit_trail import AuditTrail
from fxbt.gateway.book import Book
from fxbt.gateway.broker import Broker
from fxbt.gateway.config import BrokerName, GatewayConfig, read_config
from fxbt.gateway.dry_run import DryRunBroker
from fxbt.gateway.engine import Engine
from fxbt.gateway.fix.store import SESSION_FILE
from fxbt.gateway.ib.orders import is_paper
from fxbt.gateway.records import Started, Stopped
from fxbt.gateway.runner import Runner
from fxbt.gateway.status import STATUS_FILE, write_status
from fxbt.gateway.subscriber import OrdersSubscriber
from fxbt.gateway.summary import EXECUTIONS_FILE, SUMMARY_FILE, summarise
from fxbt.gateway.switches import Switches, is_gateway

log = logging.getLogger(__name__)


def gateway(
    *,
    orders: str,
    broker: str,
    config: str | Path,
    out: str | Path,
    real_money: bool = False,
    dry_run: bool = False,
    adopt: bool = False,
    insecure: bool = False,
    cancel: CancelEvent | None = None,
) -> dict[str, Any]:
    """Keep a broker's account at a paper session's target, until it is stopped.

    Ctrl-C or SIGTERM cancels the orders that would add risk, and leaves the position and its stops.
    It returns a summary, with the broker's fills against the simulator's.

    Args:
        orders: The endpoint at which the paper session publishes its orders.
        broker: fix or ib.
        config: A TOML file with the broker's address, the contracts and the limits.
        out: A folder for the audit trail. A gateway goes on from what is there.
        real_money: Allow an account that is not a paper or test account.
        dry_run: Connect to no broker, and print what would be sent.
        adopt: Accept the positions and orders that the broker has now, and this paper session.
        insecure: Allow a connection beyond loopback without TLS or keys.
        cancel: A `threading.Event` or the like. Setting it stops the gateway as Ctrl-C does.
    """
    if broker not in get_args(BrokerName):
        raise InputError(f"unknown broker {broker!r}; {suggestion(broker, get_args(BrokerName))}")
    name, folder, path = cast(BrokerName, broker), Path(out).expanduser(), Path(config).expanduser()
    settings = read_config(path, name)
    started = _start_record(name, settings, real_money and not dry_run, dry_run)
    if not dry_run:
        _check_account(name, settings, real_money, path)
    if not insecure:
        _check_links(name, settings, orders, dry_run)
    if name == "fix" or not dry_run:
        require_extra("simplefix" if name == "fix" else "ib_async", name)
    own_keys = settings.orders
    feed = FeedSettings(key=own_keys.key, server_key=(own_keys.server_key,) * bool(own_keys.key))
    (keys,) = ClientKeys.each(feed, 1)
    if folder.is_dir() and not is_gateway(folder) and any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: has other files; give the gateway a folder of its own")
    drafts = [STATUS_FILE, SUMMARY_FILE, EXECUTIONS_FILE, SESSION_FILE]
    with (
        monitored(None, cancel),
        stop_requests() as stopped,
        locked(folder, "trading in", drafts),
    ):
        run = _run(folder, name, settings, started, orders, keys, adopt, stopped)
        # A notebook's thread has an event loop already, and a thread can run only one.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(copy_context().run, asyncio.run, run).result()
        return as_dict(summarise(folder, write=True))


async def _run(
    folder: Path,
    name: BrokerName,
    config: GatewayConfig,
    started: Started,
    endpoint: str,
    keys: ClientKeys,
    adopt: bool,
    stopped: Callable[[], bool],
) -> None:
    book = Book()
    with closing(AuditTrail(folder)) as trail:
        for line in trail.read() if is_gateway(folder) else ():
            book.apply(line.record)
        book.apply(started := _continued(folder, book, started, config))
        broker = _broker(name, config, book, folder)
        engine = Engine(config, book, trail, broker, Switches(folder), adopt)
        with closing(OrdersSubscriber(endpoint, keys, engine, config.orders.stale_s)) as subscriber:
            trail.open()
            trail.append(started)
            trail.sync()
            kind = "REAL MONEY" if started.is_real_money else "a paper account"
            log.info(
                f"Following {endpoint}, {'as a dry run' if started.is_dry_run else f'with {kind}'}."
            )
            runner = Runner(folder, engine, broker, subscriber, config.execution)
            status = await runner.run(stopped)
        trail.append(Stopped())
        trail.sync()
    await asyncio.get_running_loop().shutdown_default_executor()  # a status may be half written
    write_status(folder, status)
    log.info(f"Stopped. The broker has: {status.holding}.")


def _broker(name: BrokerName, config: GatewayConfig, book: Book, folder: Path) -> Broker:
    assert book.started
    if book.started.is_dry_run:
        return DryRunBroker(name, config, book, lambda line: print(line, flush=True))
    if name == "ib":
        from fxbt.gateway.ib.adapter import IbBroker

        return IbBroker(config, book)
    from fxbt.gateway.fix.adapter import FixBroker

    if config.fix and not config.fix.position_requests:
        log.warning("fix.position_requests is off, so a trade by anyone else will go unnoticed")
    return FixBroker(config, book, folder, book.started.is_real_money)


def _start_record(
    name: BrokerName, config: GatewayConfig, is_real_money: bool, is_dry_run: bool
) -> Started:
    fix = config.fix if name == "fix" else None
    return Started(
        broker=name,
        account=config.account,
        session=f"{fix.sender_comp_id}>{fix.target_comp_id}" if fix else str(config.ib.client_id),
        prefix=f"fx{secrets.token_hex(3)}",
        is_real_money=is_real_money,
        is_dry_run=is_dry_run,
        quantities_per_unit={key: own.quantity_per_unit for key, own in config.symbols.items()},
        config=msgspec.to_builtins(config, str_keys=True),
    )


def _continued(folder: Path, book: Book, now: Started, config: GatewayConfig) -> Started:
    """The record of a start in a folder that may have an earlier one, whose ids it goes on with."""
    if not (earlier := book.started):
        return now
    if earlier.is_dry_run != now.is_dry_run:
        was = "a dry run" if earlier.is_dry_run else "a broker's orders"
        raise InputError(f"{folder}: holds {was}; choose another --out")
    for what in ("broker", "account", "session"):
        if (was := getattr(earlier, what)) != getattr(now, what):
            raise InputError(f"{folder}: belongs to the {what} {was!r}; choose another --out")
    for contract in [*book.held(), *(order.contract for order in book.open_orders())]:
        if contract.symbol and contract.symbol not in config.symbols:
            raise InputError(
                f"{folder}: still trades {contract}, so [symbols.{contract.symbol}] must stay"
            )
    return msgspec.structs.replace(now, prefix=earlier.prefix)


def _check_account(name: BrokerName, config: GatewayConfig, real_money: bool, path: Path) -> None:
    if real_money:
        if missing := config.missing_limits():
            raise InputError(f"{path}: real money needs these limits: {', '.join(missing)}")
    elif name == "ib" and not is_paper(config):
        raise InputError(
            f"{config.account} at port {config.ib.port} is not a paper account; "
            "pass --real-money to trade it"
        )
    elif name == "fix" and config.fix and not config.fix.test:
        raise InputError(
            f"{path}: a FIX session counts as real unless it has test = true; "
            "pass --real-money to trade it"
        )


def _check_links(name: BrokerName, config: GatewayConfig, orders: str, is_dry_run: bool) -> None:
    host = orders.removeprefix("tcp://").rpartition(":")[0]
    if orders.startswith("tcp://") and host and not (is_loopback(host) or config.orders.key):
        raise InputError(
            f"{orders}: whoever answers there could trade the account; "
            "set orders.key and orders.server_key (see fxbt keygen), or pass --insecure"
        )
    fix = config.fix if name == "fix" else None
    host = fix.host if fix else config.ib.host
    if not (is_dry_run or is_loopback(host) or (fix and fix.tls)):
        remedy = "set fix.tls = true" if fix else "reach it through a tunnel"
        raise InputError(f"{host}: the link would not be encrypted; {remedy}, or pass --insecure")
