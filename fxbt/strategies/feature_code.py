"""Finds a user's feature functions, and gives each the name and hash that a model records."""

import ast
import hashlib
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any

from fxbt.configs.layers import Layer
from fxbt.configs.settings import FeatureSettings
from fxbt.core.errors import InputError
from fxbt.strategies.user_code import adopted, load_module

_NEEDS = "_fxbt_needs"
_PLAIN = (bool, int, float, str, bytes, type(None))


def feature(
    function: Callable[..., Any] | None = None,
    *,
    columns: Sequence[str] = (),
    instruments: Sequence[str] = (),
) -> Any:
    """Marks a function of `ctx` as a feature, which gives a number at each close.

    Args:
        function: The function, when this is used without brackets.
        columns: The columns of the data that it reads, beyond prices and volume.
        instruments: The symbols that it reads by `ctx[symbol]`. They need not be traded.
    """
    needs = [(own,) if isinstance(own, str) else tuple(own) for own in (columns, instruments)]

    def marked(own: Callable[..., Any]) -> Callable[..., Any]:
        setattr(own, _NEEDS, needs)
        return own

    return marked if function is None else marked(function)


@dataclass(frozen=True)
class CodedFeature:
    function: Callable[[Any], Any]
    name: str
    digest: str
    columns: tuple[str, ...]
    instruments: tuple[str, ...]

    @property
    def entry(self) -> str:
        """As features.code has it."""
        return f"{self.name}@{self.digest}"


class FeatureCode:
    """The features that a call was given, by name."""

    def __init__(self, given: Sequence[Any] = ()) -> None:
        self.features: dict[str, CodedFeature] = {}
        self.paths: list[Path] = []
        for function in (own for each in given for own in self._functions(each)):
            if not inspect.isfunction(function) or not function.__name__.isidentifier():
                raise InputError(f"a feature is a function with a name, not {function!r}")
            name, needs = function.__name__, getattr(function, _NEEDS, [(), ()])
            if name in self.features:
                raise InputError(f"two features have the name {name}")
            self.features[name] = CodedFeature(function, name, _digest(function, needs), *needs)

    def layer(self) -> Layer:
        """The settings of a model that is trained with them."""
        own = self.features.values()
        values = {
            "features.code": [each.entry for each in own],
            "features.code_columns": [name for each in own for name in each.columns],
            "features.code_instruments": [name for each in own for name in each.instruments],
        }
        return {key: tuple(dict.fromkeys(names)) for key, names in values.items()} if own else {}

    def of(self, features: FeatureSettings) -> list[CodedFeature]:
        """Those that a model reads. Raises unless each was given, and is the very same."""
        for entry in features.code:
            name, _, digest = entry.partition("@")
            if name not in self.features:
                raise InputError(
                    f"the model reads your feature {name}, and holds no code; "
                    "give its file with --features"
                )
            if (given := self.features[name].digest) != digest:
                raise InputError(
                    f"the feature {name} has changed: the model was trained with the hash "
                    f"{digest}, and this one has {given}; give the earlier code, or train again"
                )
        return [self.features[entry.partition("@")[0]] for entry in features.code]

    def _functions(self, given: Any) -> list[Any]:
        if not isinstance(given, str | PathLike):
            return [given]
        if not (found := re.fullmatch(r"(.+?\.(?i:py))(?::(\w+))?", str(given))):
            raise InputError(f"{given}: give features as file.py, or as file.py:function")
        self.paths.append(path := Path(found[1]).expanduser())
        named = {n: v for n, v in vars(load_module(path)).items() if inspect.isfunction(v)}
        chosen = [
            v for n, v in named.items() if n == found[2] or (not found[2] and hasattr(v, _NEEDS))
        ]
        if not chosen:
            wanted = f"function {found[2]}" if found[2] else "function marked with @fxbt.feature"
            raise InputError(f"{path}: has no {wanted}")
        return [adopted(function, path) for function in chosen]


def _digest(function: Any, needs: Sequence[Sequence[str]]) -> str:
    """Hashes a function with the helpers and constants that it names. Layout does not count."""
    home = Path(function.__code__.co_filename).parent
    parts = [repr(list(needs)), *_described(function, home, set())]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _described(value: Any, home: Path, seen: set[int]) -> Iterator[str]:
    """The text of a constant, or of the user's own code from under `home`."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif id(value) in seen:
        return
    elif isinstance(value, tuple | list | dict):
        seen.add(id(value))
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _described(item, home, seen)
    elif isinstance(value, set | frozenset):
        yield repr(sorted(map(repr, value)))
    elif inspect.ismodule(value) or isinstance(value, type):
        with suppress(TypeError, OSError):
            if _is_own(inspect.getfile(value), home):
                yield _syntax(value)
    elif inspect.isfunction(value) and _is_own(value.__code__.co_filename, home):
        seen.add(id(value))
        yield _syntax(value)
        names = [name for name in _names(value.__code__) if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        for item in (
            *map(value.__globals__.get, names),
            *cells,
            value.__defaults__,
            value.__kwdefaults__,
        ):
            yield from _described(item, home, seen)


def _is_own(file: str, home: Path) -> bool:
    path = Path(file)
    is_installed = "site-packages" in path.parts or path.is_relative_to(Path(__file__).parents[1])
    return path.is_relative_to(home) and not (is_installed or path.is_relative_to(sys.base_prefix))


def _names(code: CodeType) -> list[str]:
    inner = (name for own in code.co_consts if isinstance(own, CodeType) for name in _names(own))
    return sorted({*code.co_names, *inner})


def _syntax(value: Any) -> str:
    """Its source as a list of the parser's nodes, which leaves out comments and spacing."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(value)))
    except (OSError, SyntaxError):
        raise InputError(
            f"the source of {value.__name__} cannot be read, so it has no hash; "
            "define it with def, in a file"
        ) from None
    return " ".join(_nodes(tree))


def _nodes(value: Any) -> Iterator[str]:
    """Empty fields are left out, since each Python adds some."""
    if isinstance(value, ast.AST):
        yield f"{type(value).__name__}("
        for name, own in ast.iter_fields(value):
            if own is not None and own != []:
                yield name
                yield from _nodes(own)
        yield ")"
    elif isinstance(value, list):
        for item in value:
            yield from _nodes(item)
    else:
        yield repr(value)
