"""Compares the broker's positions and orders with our own."""

from decimal import Decimal

from fxbt.gateway.book import Book
from fxbt.gateway.broker import Snapshot
from fxbt.gateway.contracts import Contract
from fxbt.gateway.records import ZERO, plain


class Reconciler:
    """A fill can cross a snapshot, so a difference counts once two in a row have shown it."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self.differences: dict[Contract, Decimal] = {}  # the broker's position less ours
        self.suspected: dict[Contract, Decimal | None] = {}
        self.other_orders: dict[str, str] = {}
        self._at_halt: dict[Contract, Decimal] | None = None
        self._changes: dict[Contract, int] = {}

    def begin(self) -> None:
        """Notes the state of the book as a snapshot is asked for."""
        self._changes = {contract: own.changes for contract, own in self._book.positions.items()}

    def compare(self, snapshot: Snapshot, is_first: bool) -> None:
        book, others = self._book, snapshot.other_orders
        self.other_orders = {key: others[key] for key in others if key not in book.accepted_orders}
        if snapshot.positions is None:
            return
        for contract in {*snapshot.positions, *book.positions}:
            own = book.position(contract)
            found = snapshot.positions.get(contract, ZERO) - own.quantity
            earlier = self.suspected.pop(contract, ZERO)
            if not found:
                self.differences.pop(contract, None)
            elif own.changes != self._changes.get(contract, 0):
                # It may be from before that fill, so it shows nothing either way.
                if is_first or earlier != ZERO:
                    self.suspected[contract] = None
            elif found in (earlier, self.differences.get(contract)):
                self.differences[contract] = found
            else:
                self.suspected[contract] = found

    def is_in_doubt(self, symbol: str) -> bool:
        return any(contract.symbol == symbol for contract in self.suspected)

    def at_broker(self, contract: Contract) -> Decimal:
        return self._book.position(contract).quantity + self.differences.get(contract, ZERO)

    def agreed(self, contract: Contract) -> Decimal:
        """The part of a position that is both ours and at the broker, and so is safe to close."""
        return _common(self._book.position(contract).quantity, self.at_broker(contract))

    def to_flatten(self, contract: Contract) -> Decimal:
        """The broker's position, but for any difference that has appeared since the halt began.

        A broker whose reports lag would otherwise be sold the same position again and again.
        """
        if self._at_halt is None:
            self._at_halt = dict(self.differences)
        known = self._book.position(contract).quantity + self._at_halt.get(contract, ZERO)
        return _common(known, self.at_broker(contract))

    def end_halt(self) -> None:
        self._at_halt = None

    def explanation(self) -> str:
        found = [
            f"{contract}: the broker has {plain(self.at_broker(contract))}, and our fills make "
            f"{plain(self._book.position(contract).quantity)}"
            for contract in sorted(self.differences)
        ]
        found += [f"order {key} is not ours: {text}" for key, text in self.other_orders.items()]
        return "; ".join(found)


def _common(first: Decimal, second: Decimal) -> Decimal:
    return min(first, second, key=abs) if first * second > 0 else ZERO
