"""Train, export and backtest a Rainbow DQN trader on one simulator.

The names in `__all__` are public. Every submodule is private.
"""

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fxbt.errors import InputError

if TYPE_CHECKING:
    from fxbt.api import backtest, export, load, paper, sweep, train, tune, walkforward
    from fxbt.live.publisher import Publisher

__all__ = [
    "InputError",
    "Publisher",
    "backtest",
    "export",
    "load",
    "paper",
    "sweep",
    "train",
    "tune",
    "walkforward",
]


class _Package(ModuleType):
    """Loads the API on first use, which keeps `fxbt --help` quick."""

    def __getattr__(self, name: str) -> Any:
        if name == "__version__":
            from importlib.metadata import version

            return version("fxbt")
        if name not in __all__:
            raise AttributeError(f"module 'fxbt' has no attribute {name!r}")
        if name == "Publisher":
            from fxbt.live.publisher import Publisher

            return Publisher
        from fxbt import api

        return getattr(api, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackages `train` and `export` must not hide the functions.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*__all__, "__version__"]


sys.modules[__name__].__class__ = _Package
