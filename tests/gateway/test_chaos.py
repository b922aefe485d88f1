"""Random kills and cut links, at the moments when an order is on its way."""

import random
import time

import pytest

from fxbt.gateway.slippage import Comparison
from tests.gateway.desk import SIZE

pytestmark = pytest.mark.broker

MISHAPS = 200


def shake(desk, dice, cut):
    """Returns the last target. A mishap is either a kill or a cut, just after a new target."""
    want = 0
    for _ in range(MISHAPS):
        desk.wait(lambda: desk.status["reconciled"] and "Reconciled" in desk.process.text)
        want = dice.choice([each for each in range(-SIZE, SIZE + 1) if each != want])
        is_kill, links = dice.random() < 0.35, desk.process.text.count("Reconciled")
        finish = cut(is_kill)
        desk.close_bar(want)
        time.sleep(dice.choice([0, 0, 0.001, 0.003, 0.02]))
        if is_kill:
            desk.process.kill()
        finish()
        if is_kill:
            desk.start()
        else:
            desk.wait(lambda links=links: desk.process.text.count("Reconciled") > links)
    desk.trade(want)
    return want


def check_books(desk, taken, want):
    """`taken` has the id and quantity of each order at the broker, and the position before."""
    desk.stop()
    book, ids = Comparison(desk.folder).book, [own[0] for own in taken]
    assert len(ids) == len(set(ids))
    assert set(ids) == {order.id for order in book.orders.values() if order.state != "lost"}
    for order_id, quantity, before in taken:
        if (order := book.orders[order_id]).sent.purpose == "target":
            assert before + quantity == order.sent.basis.target, order
    assert sum(book.held().values()) == desk.broker.position == want
    assert len(taken) > MISHAPS / 2
    assert sum(order.state == "lost" for order in book.orders.values()) > 5


def test_no_order_is_lost_or_doubled_at_quickfix(quickfix):
    dice, relay = random.Random(1), quickfix.broker.relay

    def cut(_):
        # A link may die before either side notices, with the order or its answer on the way.
        if (way := dice.randrange(3)) < 2:
            relay.is_swallowing[way] = True
        return relay.cut

    quickfix.open()
    want = shake(quickfix, dice, cut)
    quickfix.wait(lambda: quickfix.broker.position == want)
    taken, position = [], 0
    for fill in quickfix.broker.fills():
        taken.append((fill[11], float(fill[32]) * (1 if fill[54] == "1" else -1), position))
        position += taken[-1][1]
    check_books(quickfix, taken, want)
    assert not [own for own in quickfix.broker.messages("outgoing") if own[35] in ("3", "j")]


def test_no_order_is_lost_or_doubled_and_the_stop_survives(desk):
    dice, broker = random.Random(2), desk.broker

    def cut(_):
        broker.cut_at_order = dice.choice(["before", "after", None])
        broker.resends = dice.random() < 0.7

        def finish():
            with broker.lock:
                # The order may have cut the link already, and the gateway be back.
                broker.cut_at_order = None
                broker.cut()

        return finish

    desk.open(risk__stop_ticks=20)
    want = shake(desk, dice, cut)
    desk.holds(want, *[(-want, None, 100 - 20 * (1 if want > 0 else -1))] * bool(want))
    check_books(desk, [(o.ref, o.quantity, o.position_before) for o in broker.orders], want)
    assert not [own for own in desk.records("blocked") if "difference" in own["causes"]]
