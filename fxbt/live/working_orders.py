"""Tells a broker bridge of an event strategy's working orders whenever they change."""

from fxbt.feed.orders import WorkingOrderInfo
from fxbt.kernels.sim.orders import NO_PRICE
from fxbt.strategies.events.dispatcher import Dispatcher
from fxbt.strategies.events.orders import Blotter, Order, roles_of


class WorkingOrderWatcher:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._blotters = {leg: dispatcher.blotters[leg] for leg in dispatcher.traded}
        self.told: dict[int, list[WorkingOrderInfo]] = {leg: [] for leg in self._blotters}
        self.sent = 0  # the orders that it has told of

    def changes(self) -> list[tuple[int, list[WorkingOrderInfo]]]:
        """Each leg whose orders differ from those last told of, with its orders."""
        found = []
        for leg, blotter in self._blotters.items():
            if (now := _described(blotter)) != self.told[leg]:
                self.sent += len({own.id for own in now} - {own.id for own in self.told[leg]})
                self.told[leg] = now
                found.append((leg, now))
        return found


def _described(blotter: Blotter) -> list[WorkingOrderInfo]:
    found = []
    for order in blotter.all():
        # While the account is being flattened, a new order is cancelled before it is live.
        for role in roles_of(order._replace(lots=0) if blotter.orders.is_halted else order):
            view = Order(blotter, order.id, role)
            bracket = order.loss_ticks, order.profit_ticks, order.trail_ticks or NO_PRICE
            stop_loss, take_profit, trail = (
                blotter.price(t) if role == "entry" else None for t in bracket
            )
            found.append(
                WorkingOrderInfo(
                    id=order.id,
                    role=role,
                    quantity=view.quantity,
                    limit=view.limit,
                    stop=view.stop,
                    good=view.good,
                    group=order.group or None,
                    stop_loss=stop_loss,
                    take_profit=take_profit,
                    trail=trail,
                )
            )
    return found
