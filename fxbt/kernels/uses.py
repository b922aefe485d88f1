"""Which build of the scan an account needs. See uses.h."""

from enum import IntFlag, auto

import numpy as np

from fxbt.kernels import _cpu
from fxbt.kernels.decisions import RULE_PLAN
from fxbt.kernels.device import Device
from fxbt.kernels.records import Records
from fxbt.kernels.terms import LIMIT_RULES


class Use(IntFlag):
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


def account_uses(terms: Records, limits: Records, has_books: bool) -> int:
    """Of any of the accounts in `terms` and `limits`, which are [..., legs]."""
    found = {
        Use.SEVERAL_LEGS: terms.shape[-1] > 1,
        Use.BOOKS: has_books,
        Use.STOPS: terms["stop_ticks"].any() or terms["target_ticks"].any(),
        Use.FUNDING_OR_VOLUME: terms["funding_per_ns"].any() or terms["lots_per_volume"].any(),
        Use.LIMITS: any(limits[name].any() for name in LIMIT_RULES),
    }
    return sum(use for use, is_used in found.items() if is_used)


def compiled_uses(device: Device, of_account: int, plans: Records) -> int:
    """What the account and its plans use, or on the CPU the narrowest build that covers that."""
    sources = plans["kind"] + (plans["kind"] == RULE_PLAN) * plans["rule.kind"]
    uses = int(of_account) | int(np.bitwise_or.reduce(int(Use.BY_EXPOSURES) << sources, None))
    if device.name == "cuda":
        return uses
    # These two must match exactly, since a batch leaves out the fields that it has no use for.
    spare = int(~(Use.SEVERAL_LEGS | Use.BOOKS))
    return next(
        compiled
        for compiled in _cpu.COMPILED_USES
        if compiled & (uses | spare) == compiled and compiled & uses == uses
    )
