"""Gives each folder of strategy files its own imports, so that two may each have a helper.py.

A folder's modules keep their plain names, which pickles and worker processes rely on. They are put
into `sys.modules` while one of that folder's strategies runs.
"""

import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from itertools import takewhile
from pathlib import Path
from threading import RLock
from types import ModuleType

# A process has one `sys.modules`, so threads take turns.
_IMPORTS = RLock()
_NEVER_OURS = {"__main__", "fxbt", *sys.stdlib_module_names}


class StrategyFolder:
    """The modules that the strategies of one folder have imported from it.

    They come before the calling program's modules, but after Python's and the installed ones.
    """

    def __init__(self, path: Path) -> None:
        self.modules: dict[str, ModuleType] = {}
        self._path, self._is_running = path, False
        self._stamps: dict[str, tuple[int, int] | None] = {}  # of each module's file, as imported
        # What its code has put at the start of `sys.path`, and at the end.
        self._ahead: list[str] = []
        self._behind: list[str] = []
        self._neighbours: set[str] = set()  # the modules and packages that it holds
        self._rival_paths: list[str] = []  # the entries of `sys.path` that hold a namesake

    def refresh(self) -> None:
        """Looks at the folder again, and forgets its modules if a file of theirs has changed."""
        with _IMPORTS:
            invalidate_caches()
            names = {inspect.getmodulename(file) or "" for file in self._path.glob("*.*")}
            names |= {file.parent.name for file in self._path.glob("*/*.py")}
            names = set(filter(str.isidentifier, names)) - _NEVER_OURS
            self._neighbours = names - _found(names, filter(_is_installed, sys.path))
            self._rival_paths = [path for path in sys.path if _found(self._neighbours, [path])]
            changed = [m for name, m in self.modules.items() if _stamp(m) != self._stamps[name]]
            for module in changed:
                # Bytecode passes for current after an edit that keeps the size and the second.
                with suppress(OSError, AttributeError):
                    Path(module.__cached__).unlink()
            if changed:
                self._withdraw()
                self.modules, self._stamps = {}, {}

    @contextmanager
    def imports(self) -> Iterator[None]:
        """Runs a block with this folder's modules in the place of any others of their names."""
        with _IMPORTS:
            if self._is_running:  # one of its strategies is running another
                yield
                return
            hidden, usual_paths, own = self._hide_namesakes(), sys.path[:], str(self._path)
            sys.modules.update({k: v for k, v in self.modules.items() if k not in sys.modules})
            before = set(sys.modules)
            first = [path for path in usual_paths if path not in self._rival_paths]
            last = [path for path in usual_paths if path in self._rival_paths]
            sys.path[:], self._is_running = [*self._ahead, *first, own, *last, *self._behind], True
            try:
                yield
            finally:
                self._restore_paths(usual_paths)
                self._is_running = False
                self._adopt(set(sys.modules) - before)
                # A program that imports from this folder too shares the modules.
                if hidden or all(Path(path).resolve() != self._path for path in last):
                    self._withdraw()
                sys.modules.update(hidden)

    def _restore_paths(self, usual_paths: list[str]) -> None:
        """Puts `sys.path` back, but for what an installed package has added for itself."""
        added = [path for path in dict.fromkeys(sys.path) if path not in usual_paths]
        own = [path for path in added if path != str(self._path) and not _is_installed(path)]
        leading = set(takewhile(added.__contains__, sys.path))
        self._ahead = [path for path in own if path in leading]
        self._behind = [path for path in own if path not in leading]
        sys.path[:] = usual_paths + list(filter(_is_installed, added))

    def _is_home_of(self, name: str) -> bool:
        """Whether the imported module of this name, or its package, was found here."""
        spec = getattr(sys.modules.get(_top(name)), "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin]) if spec else []
        homes = {Path(path).resolve() for path in (str(self._path), *self._ahead, *self._behind)}
        return any(Path(place).parent.resolve() in homes for place in places if place)

    def _hide_namesakes(self) -> dict[str, ModuleType]:
        """Removes and returns the modules that have the name of one of ours, but another file."""
        names = self._neighbours | set(map(_top, self.modules))
        others = {name for name in names if name in sys.modules and not self._is_home_of(name)}
        found = [name for name in list(sys.modules) if _top(name) in others] if others else []
        return {name: sys.modules.pop(name) for name in found}

    def _adopt(self, names: set[str]) -> None:
        packages = set(filter(self._is_home_of, set(map(_top, names))))
        new = {name: sys.modules[name] for name in names if _top(name) in packages}
        self.modules |= new
        self._stamps |= {name: _stamp(module) for name, module in new.items()}

    def _withdraw(self) -> None:
        for name, module in self.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


@cache
def strategy_folder(path: Path) -> StrategyFolder:
    return StrategyFolder(path)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _found(names: set[str], paths: Iterable[str]) -> set[str]:
    """Those of `names` that can be imported from these entries of `sys.path`."""
    paths = list(paths)
    return {name for name in names if PathFinder.find_spec(name, paths)}


def _stamp(module: ModuleType) -> tuple[int, int] | None:
    """The time and size of the module's file, if it has one."""
    try:
        status = Path(inspect.getfile(module)).stat()
    except (OSError, TypeError):
        return None
    return status.st_mtime_ns, status.st_size


@cache
def _is_installed(path: str) -> bool:
    """Whether this entry of `sys.path` is within Python's own library or its installed packages."""
    roots = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return any(Path(path).resolve().is_relative_to(Path(root).resolve()) for root in roots)
