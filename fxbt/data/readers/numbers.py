"""Parses numbers as people and spreadsheets write them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fxbt.core.arrays import Floats, Mask
from fxbt.core.errors import InputError
from fxbt.data.raw_bars import Locate, refuse
from fxbt.data.readers.table_chunk import AmbiguousRowsError, Dialect

MISSING = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")
_MULTIPLES = {"k": 1e3, "m": 1e6, "b": 1e9}


def is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type))


def matches(column: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(column, pattern).to_numpy(zero_copy_only=False)


def decimal_mark(columns: Sequence[pa.Array], dialect: Dialect, locate: Locate) -> str:
    """The file's decimal mark, detected and kept in `dialect` if it was not set.

    There is one for the whole file, so that a price's 1,5 also settles a volume's 1.234.
    """
    if dialect.decimal == "auto":
        dialect.decimal = _shown_mark([column for column in columns if is_text(column)], locate)
    return "," if dialect.decimal == "comma" else "."


def _shown_mark(texts: Sequence[pa.Array], locate: Locate) -> str:
    """The mark that these cells show: point, comma, or auto if they have none."""

    def having(mark: str) -> list[pa.Array]:
        return [text for text in texts if pc.any(pc.match_substring(text, mark)).as_py()]

    if not (with_commas := having(",")):
        return "point" if having(".") else "auto"
    # A mark with other than three digits after it cannot be grouping thousands. The commoner
    # one wins, so that a single garbled cell is the one reported.
    points, commas = (
        sum(
            np.count_nonzero(
                matches(text, rf"[{m}](\d{{1,2}}|\d{{4,}})\D*$|(^\D*0|\d{{4}}|[{o}]\d+)[{m}]\d")
            )
            for text in texts
        )
        for m, o in (".,", ",.")
    )
    unsure = matches(with_commas[0], r"\d,\d{3}\D*$") & ~matches(with_commas[0], ",.*,")
    if points == commas == 0 and unsure.any():
        row = int(unsure.argmax())
        raise AmbiguousRowsError(
            f"{locate(row)}: the comma in {with_commas[0][row].as_py()!r} could mark decimals or "
            "thousands; set data.decimal to comma or point",
            "decimal",
        )
    return "comma" if commas > points else "point"


def parse_numbers(column: pa.Array, name: str, mark: str, locate: Locate) -> Floats:
    """A column as floats, with NaN where a cell is empty.

    Anything else that is not a finite number is an error.
    """
    if is_text(column):
        values = _from_text(column, name, mark, locate)
    elif pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        raise InputError(f"{locate(0)}: {name} holds {column.type} values, not numbers")
    else:
        try:
            values = _floats(column)
        except pa.ArrowException:
            raise InputError(f"{locate(0)}: {name} holds {column.type}, not numbers") from None
    refuse(np.isinf(values), locate, lambda _: f"{name} is infinite")
    return values


def _floats(column: pa.Array) -> Floats:
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _from_text(column: pa.Array, name: str, mark: str, locate: Locate) -> Floats:
    if mark == ".":
        try:
            return _floats(column)
        except pa.ArrowInvalid:
            pass
        try:
            return _floats(pc.if_else(pc.equal(column, ""), None, column))
        except pa.ArrowInvalid:
            pass  # not all plain: take the slower way, which also finds the line
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(column)), "\u2212", "-")
    missing = pc.is_in(text, pa.array(MISSING)).to_numpy(zero_copy_only=False)
    group = "[" + ("," if mark == "." else ".") + " '\u00a0\u202f\u2019]"
    digits = rf"(\d+|\d{{1,3}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+"
    refuse(
        ~missing & ~matches(text, rf"^[-+]?[$€£]?({digits})(e[-+]?\d+|[kmb])?$"),
        locate,
        lambda row: f"{name} is {column[row].as_py()[:40]!r}, which is not a number",
    )
    plain = pc.replace_substring(
        pc.replace_substring_regex(text, f"{group}|[$€£kmb]", ""), mark, "."
    )
    values = _floats(pc.if_else(pa.array(missing), None, plain)).copy()
    for suffix, multiple in _MULTIPLES.items():
        values[matches(text, f"{suffix}$")] *= multiple
    return values
