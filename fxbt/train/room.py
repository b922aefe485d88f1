"""How much more memory this process may take, on the machine and on its GPU."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# The files of a control group's limit and usage, in version 2 and in version 1.
_LIMIT_FILES = (
    ("memory.max", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def host_total_bytes() -> int:
    """The machine's memory, or a container's limit if that is lower."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *(limit_bytes for limit_bytes, _ in _group_limits())])


def host_room_bytes() -> int:
    """What can still be had before the process is killed, counting file cache and swap as free."""
    figures_kib = _figures(PROC / "meminfo")
    if "MemAvailable" not in figures_kib:  # not Linux
        return host_total_bytes()
    rooms = [limit_bytes - used_bytes for limit_bytes, used_bytes in _group_limits()]
    swaps = [
        limit_bytes - (_number(group / "memory.swap.current") or 0)
        for group in _groups()
        if (limit_bytes := _number(group / "memory.swap.max")) is not None
    ]
    room_bytes = min([figures_kib["MemAvailable"] << 10, *rooms])
    return max(0, room_bytes + min([figures_kib.get("SwapFree", 0) << 10, *swaps]))


def gpu_room_bytes() -> int:
    """The current GPU's free memory, with what torch holds for use again."""
    import torch

    spare_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + spare_bytes


def _groups() -> Iterator[Path]:
    """The folders of this process's memory control groups and of all above them."""
    for line in _text(PROC / "self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            # A container may see only its own group, as the root.
            own = PurePosixPath(name.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (own, *own.parents))


def _group_limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process in bytes, with how much of it is used and cannot be reclaimed."""
    for group in _groups():
        for limit_file, usage_file in _LIMIT_FILES:
            if (limit_bytes := _number(group / limit_file)) is not None:
                stats = _figures(group / "memory.stat")
                cache_bytes = sum(
                    stats.get(f"total_{name}", stats.get(name, 0))
                    for name in ("active_file", "inactive_file")
                )
                yield limit_bytes, (_number(group / usage_file) or 0) - cache_bytes


def _figures(path: Path) -> dict[str, int]:
    rows = map(str.split, _text(path).splitlines())
    return {name.rstrip(":"): int(value) for name, value, *_ in rows}


def _number(path: Path) -> int | None:
    """The number in a file, or None if there is no such file or it says "max"."""
    return int(text) if (text := _text(path).strip()).isdigit() else None


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
