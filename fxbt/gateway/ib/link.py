"""One connection to TWS or IB Gateway, with its queries.

It uses ib_async's client and decoder, and not its `IB` class. That class keeps order states of its
own, which call a live order cancelled after some notices, and it hides fills that are replayed.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from functools import partial
from types import SimpleNamespace
from typing import Any, Protocol

import ib_async
from ib_async.client import Client

from fxbt.core.remarks import one_line
from fxbt.gateway.broker import LinkError, LogonError
from fxbt.gateway.config import IbConfig

_CONNECT_WAIT_S = 10.0
_LINK_LOST, _LINK_RESTORED, _CLIENT_ID_IN_USE = (1100, 1300, 2110), (1101, 1102), 326
_VITAL = {5: "an order", 11: "an execution", 61: "a position"}  # by the type of the message


class Handler(Protocol):
    def open_order(
        self, contract: ib_async.Contract, order: ib_async.Order, status: str
    ) -> None: ...

    def order_status(self, number: int, status: str, filled: float, price: float) -> None: ...

    def execution(self, execution: ib_async.Execution) -> None: ...

    def commission(self, report: ib_async.CommissionReport) -> None: ...

    def notice(self, number: int, code: int, text: str) -> None: ...

    def restored(self) -> None: ...


class Link:
    """Its methods in camel case are those that ib_async's decoder calls."""

    defaultTimezone = UTC
    ib = SimpleNamespace(TimezoneTWS="")

    def __init__(self, config: IbConfig, handler: Handler, answer_s: float) -> None:
        self._config, self._handler, self._answer_s = config, handler, answer_s
        self.client = Client(self)
        self._failed: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._replies: dict[int | str, tuple[list[Any], asyncio.Future[str]]] = {}
        handlers = self.client.decoder.handlers
        for number, what in _VITAL.items():
            handlers[number] = partial(self._decode, handlers[number], what)
        # Its own messages would repeat ours, at each try of a reconnection.
        logging.getLogger("ib_async.client").setLevel(logging.CRITICAL)

    @property
    def is_up(self) -> bool:
        return not self._failed.done()

    async def connect(self) -> list[str]:
        """Returns the accounts that this login may trade."""
        config = self._config
        attempt = asyncio.ensure_future(
            self.client.connectAsync(config.host, config.port, config.client_id, _CONNECT_WAIT_S)
        )
        try:
            await self._race(attempt, None)
        except OSError as error:
            cause = "is the API enabled on this port?" if error.errno else "it did not answer"
            raise LinkError(f"cannot connect; {cause}") from None
        # If TWS is cut off from IB, it has said so by the time that it answers this.
        await self.ask("time", self.client.reqCurrentTime)
        return list(self.client.getAccounts())

    async def watch(self) -> None:
        raise await asyncio.shield(self._failed)

    def close(self) -> None:
        self.fail(LinkError("the link is closed"))
        with suppress(OSError):
            self.client.disconnect()

    def fail(self, error: BaseException) -> None:
        if not self._failed.done():
            self._failed.set_result(error)

    def request(self, send: Callable[..., object], *arguments: object) -> None:
        """What cannot be sent is found missing by the reconciliation after the reconnect."""
        try:
            send(*arguments)
        except ConnectionError:
            self.fail(LinkError("TWS closed the connection"))

    def next_id(self) -> int:
        if not self.client.isReady():
            raise LinkError("TWS closed the connection")
        return int(self.client.getReqId())

    async def ask(
        self, key: int | str, send: Callable[..., object], *arguments: object
    ) -> tuple[list[Any], str]:
        """The items of an answer, and the error if TWS gave one."""
        try:
            return await self._answer(key, send, *arguments)
        except TimeoutError:
            # A late answer would be taken for that of the next query, so the link must go.
            self.fail(error := LinkError(f"TWS did not answer {send.__name__}"))
            raise error from None

    async def completed_orders(self) -> list[tuple[str, str]] | None:
        """The reference and status of the orders that ended today, or None if TWS did not answer.

        Some installations never do. A late answer is harmless, since an ended order stays so.
        """
        with suppress(TimeoutError):
            return (await self._answer("completed", self.client.reqCompletedOrders, True))[0]
        return None

    async def _answer(
        self, key: int | str, send: Callable[..., object], *arguments: object
    ) -> tuple[list[Any], str]:
        items, done = self._replies[key] = [], asyncio.get_running_loop().create_future()
        try:
            self.request(send, *arguments)
            await self._race(done, self._answer_s)
        finally:
            del self._replies[key]
        return items, done.result()

    async def _race(self, work: "asyncio.Future[Any]", timeout_s: float | None) -> None:
        try:
            await asyncio.wait(
                [work, self._failed], timeout=timeout_s, return_when="FIRST_COMPLETED"
            )
            if self._failed.done():
                raise self._failed.result()
            if not work.done():
                raise TimeoutError
            work.result()
        finally:
            work.cancel()

    def _add(self, key: int | str, item: object) -> None:
        if key in self._replies:
            self._replies[key][0].append(item)

    def _end(self, key: int | str, error: str = "") -> None:
        if key in self._replies and not self._replies[key][1].done():
            self._replies[key][1].set_result(error)

    def _tell(self, call: Callable[..., None], *arguments: object) -> None:
        try:
            call(*arguments)
        except Exception as error:  # the decoder would log it and go on
            self.fail(error)

    def _decode(self, handler: Callable[[list[str]], None], what: str, fields: list[str]) -> None:
        """The decoder would skip what it cannot read, and a skipped order looks like no order."""
        try:
            handler(fields)
        except Exception as error:
            self.fail(LinkError(f"ib_async cannot read {what} from TWS: {error}"))

    def connectAck(self) -> None:
        pass

    def connectionClosed(self) -> None:
        pass

    def setEventsDone(self) -> None:
        self.fail(LinkError("TWS closed the connection"))

    def currentTime(self, _: int) -> None:
        self._end("time")

    def openOrder(
        self, _: int, contract: ib_async.Contract, order: ib_async.Order, state: ib_async.OrderState
    ) -> None:
        self._add("orders", (contract, order, state.status))
        self._tell(self._handler.open_order, contract, order, state.status)

    def openOrderEnd(self) -> None:
        self._end("orders")

    def completedOrder(
        self, _: ib_async.Contract, order: ib_async.Order, state: ib_async.OrderState
    ) -> None:
        self._add("completed", (order.orderRef, state.status))

    def completedOrdersEnd(self) -> None:
        self._end("completed")

    def orderStatus(self, number: int, status: str, filled: float, *rest: Any) -> None:
        _, average_price, _, _, _, client_id, *_ = rest
        if client_id == self._config.client_id:
            self._tell(self._handler.order_status, number, status, filled, average_price)

    def execDetails(self, _: int, __: ib_async.Contract, execution: ib_async.Execution) -> None:
        self._tell(self._handler.execution, execution)

    def execDetailsEnd(self, number: int) -> None:
        self._end(number)

    def commissionReport(self, report: ib_async.CommissionReport) -> None:
        self._tell(self._handler.commission, report)

    def position(self, account: str, contract: ib_async.Contract, size: float, _: float) -> None:
        self._add("positions", (account, contract, size))

    def positionEnd(self) -> None:
        self._end("positions")

    def contractDetails(self, number: int, details: ib_async.ContractDetails) -> None:
        self._add(number, details)

    def contractDetailsEnd(self, number: int) -> None:
        self._end(number)

    def error(self, number: int, code: int, text: str, _: str) -> None:
        text = f"{one_line(text[:500])} ({code})"
        if code in _LINK_LOST:
            self.fail(LinkError(text))
        elif code == _CLIENT_ID_IN_USE:
            self.fail(LogonError(f"TWS refused ib.client_id: {text}"))
        elif code in _LINK_RESTORED:
            self._tell(self._handler.restored)
        elif number in self._replies and not 2100 <= code < 2200:
            self._end(number, text)
        else:
            self._tell(self._handler.notice, number, code, text)
