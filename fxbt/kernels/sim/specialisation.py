"""Which build of the scan an account needs. See specialisation.h."""

from enum import IntFlag, auto

import numpy as np

from fxbt.kernels import _cpu
from fxbt.kernels.device import Device
from fxbt.kernels.records import Records
from fxbt.kernels.sim.decisions import RULE_SOURCE
from fxbt.kernels.sim.params import LIMIT_RULES


class ScanFlag(IntFlag):
    SEVERAL_LEGS = auto()
    BOOKS = auto()
    STOPS = auto()
    FUNDING_OR_VOLUME = auto()
    LIMITS = auto()
    BY_EXPOSURES = auto()
    BY_TABLE = auto()
    BY_SMA = auto()
    BY_BREAKOUT = auto()
    BY_MEAN_REVERSION = auto()


def account_flags(terms: Records, limits: Records, has_books: bool) -> int:
    """Of any of the accounts in `terms` and `limits`, which are [..., legs]."""
    found = {
        ScanFlag.SEVERAL_LEGS: terms.shape[-1] > 1,
        ScanFlag.BOOKS: has_books,
        ScanFlag.STOPS: terms["stop_ticks"].any() or terms["target_ticks"].any(),
        ScanFlag.FUNDING_OR_VOLUME: terms["funding_per_ns"].any() or terms["lots_per_volume"].any(),
        ScanFlag.LIMITS: any(limits[name].any() for name in LIMIT_RULES),
    }
    return sum(use for use, is_used in found.items() if is_used)


def compiled_flags(device: Device, of_account: int, sources: Records) -> int:
    """What the account and its plans use, or on the CPU the narrowest build that covers that."""
    arrays = sources["kind"] + (sources["kind"] == RULE_SOURCE) * sources["rule.kind"]
    flags = int(of_account) | int(np.bitwise_or.reduce(int(ScanFlag.BY_EXPOSURES) << arrays, None))
    if device.name == "cuda":
        return flags
    # These two must match exactly, since a batch leaves out the fields that it has no use for.
    spare = int(~(ScanFlag.SEVERAL_LEGS | ScanFlag.BOOKS))
    return next(
        compiled
        for compiled in _cpu.COMPILED_FLAGS
        if compiled & (flags | spare) == compiled and compiled & flags == flags
    )
