"""Loads and runs a user's Python, and reports its errors at the user's own line."""

import copy
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from fxbt.core.errors import InputError, StrategyError
from fxbt.strategies.folders import StrategyFolder, strategy_folder

_PACKAGE = Path(__file__).parents[1]
# Of the classes and functions that came from files.
_FOLDERS: WeakKeyDictionary[Any, StrategyFolder] = WeakKeyDictionary()


class StrategyRaisedError(StrategyError):
    """The user's own code raised, as it may until it has enough history."""


def raised(error: Exception, name: str, when: str = "") -> StrategyRaisedError:
    """An error from the user's code, restated with their line."""
    outside = [
        f"{frame.filename}, line {frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := Path(frame.filename)).is_file()
        and not {"site-packages", "contextlib.py"} & set(path.parts)
        and not path.is_relative_to(_PACKAGE)
    ]
    where = outside[-1] if outside else ""
    return StrategyRaisedError(f"{where}{name} raised {type(error).__name__}{when}: {error}")


@contextmanager
def surroundings_of(given: Any) -> Iterator[None]:
    """Gives a class or a function its folder's imports. Its prints must not spoil --json."""
    is_named = isinstance(given, type) or inspect.isfunction(given)
    folder = _FOLDERS.get(given) if is_named else None
    with folder.imports() if folder else nullcontext(), redirect_stdout(sys.stderr):
        yield


@contextmanager
def users_code(name: str, given: Any = None) -> Iterator[None]:
    """Runs a block as the user's own code."""
    with surroundings_of(given):
        try:
            yield
        except Exception as error:
            raise raised(error, name) from error


def fresh_object(given: Any, values: Mapping[str, Any]) -> Any:
    """A new object of a class, or a copy of an object, so that no run remembers another."""
    return given(**values) if isinstance(given, type) else copy.deepcopy(given)


def load_module(path: Path) -> ModuleType:
    """Runs a user's file."""
    whole = path.parent.resolve() / path.name
    name = _module_name(whole)
    # With its loader named, the file may end in .PY too.
    spec = importlib.util.spec_from_file_location(
        name, whole, loader=SourceFileLoader(name, str(whole))
    )
    if not path.is_file() or spec is None:
        raise InputError(f"{path}: no such file")
    # Dataclasses look their module up by name, and the file may import its neighbours.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    folder = strategy_folder(path.resolve().parent)
    folder.refresh()
    with folder.imports(), users_code(path.name):
        # Cached bytecode can miss an edit made within a second of the last.
        exec(compile(whole.read_bytes(), whole, "exec"), vars(module))
    return module


def adopted(found: Any, path: Path) -> Any:
    """Notes that a class or a function came from this file."""
    folder = strategy_folder(path.resolve().parent)
    if home := folder.modules.get(found.__module__):
        # A neighbour defines it, and a journal finds a class's source by its module's name.
        found.__module__ = _module_name(Path(str(home.__file__)))
        sys.modules[found.__module__] = home
    _FOLDERS[found] = folder
    return found


def load_strategy(path: Path, name: str) -> Any:
    """Runs a strategy file, and returns its class or function of this name."""
    found = getattr(load_module(path), name, None)
    if not (isinstance(found, type) or inspect.isfunction(found)):
        raise InputError(f"{path}: has no class {name!r}; write the strategy as file.py:Class")
    return adopted(found, path)


def _module_name(path: Path) -> str:
    """A name for the file's module that no other file has."""
    name = f"fxbt_user_{path.stem}"
    while name in sys.modules and sys.modules[name].__file__ != str(path):
        name += "_"
    return name
