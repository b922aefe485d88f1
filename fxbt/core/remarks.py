"""Sums up what is said of many instruments, so that nothing is said 78 times."""

import re
from collections.abc import Iterable, Sequence

# Up to this many are each spelled out.
FEW = 4


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - FEW:,} more" if len(names) > FEW else ""
    return ", ".join(names[:FEW]) + more


def summed_up(
    by_symbol: Iterable[tuple[str, Sequence[str]]], is_prefixed: bool = True
) -> list[str]:
    """Each instrument's warnings. Of many that differ only in figures, the first stands for all."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for symbol, texts in by_symbol:
        for text in texts:
            bare = re.sub(rf"\b{re.escape(symbol)}\b|\(.*", "", text)
            kind = re.sub(r"[-+]?\d[-+\d.,:TZe]*|s\b", "", bare).strip()
            kinds.setdefault(kind, {}).setdefault(symbol, []).append(text)
    found = []
    for own in kinds.values():
        lines = [f"{s}: {t}" if is_prefixed else t for s, texts in own.items() for t in texts]
        if len(own) <= FEW:
            found += lines
        elif len(distinct := {text for each in own.values() for text in each}) == 1:
            found.append(f"{some_of(list(own))}: {distinct.pop()}")
        else:
            found.append(f"{lines[0]}; likewise {some_of(list(own)[1:])}")
    return found


def one_line(text: str) -> str:
    """Replaces control codes with spaces, since a message may quote a file or a broker."""
    return "".join(char if char.isprintable() else " " for char in text)
