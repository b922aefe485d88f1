"""The networks other than the default. docs/reference/networks.md describes them."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING

from fxbt.configs.settings import Settings

if TYPE_CHECKING:
    from fxbt.model.architectures.base import Architecture

_SEEDING = Lock()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds torch's global generator for a block, and restores it afterwards.

    torch's layers draw their first weights from that one generator, so threads take turns.
    """
    import torch

    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def build(settings: Settings) -> "Architecture":
    """Returns an untrained network of the class that configs/architectures.py names."""
    assert settings.architecture.network, "the default network is not one of these"
    network_class = pkgutil.resolve_name(f"{__name__}.{settings.architecture.network}")
    with seeded(settings.train.seed):
        return network_class(settings)
