"""Host memory: how much this process can still take, and arrays that start on a cache line."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import DTypeLike

CACHE_LINE = 64
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# For versions 2 and 1: the controller's name, the files with limits, and the lines of memory.stat
# that count what can't be dropped, unlike cached files.
_CGROUP_VERSIONS = {
    "": (("memory.max", "memory.high"), ("anon", "shmem")),
    "memory": (("memory.limit_in_bytes",), ("total_rss", "total_shmem")),
}


def free_host_bytes() -> int:
    """The least of free memory and the room under any cgroup's or a `ulimit -v` cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *_cgroup_room(used.rss - getattr(used, "shared", 0))]
    if hasattr(psutil, "RLIMIT_AS"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    return max(0, min(room))


def _cgroup_room(own_bytes: int) -> Iterator[int]:
    """What is left under the limits of this process's cgroup, and of each one above it."""
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        for name in _CGROUP_VERSIONS.keys() & controllers.split(","):
            limit_files, held = _CGROUP_VERSIONS[name]
            group = Path(path.lstrip("/"))
            for folder in (_CGROUP_ROOT / name / each for each in (group, *group.parents)):
                limits = [_read(folder / file).strip() for file in limit_files]
                if limits := [text for text in limits if text.isdigit()]:
                    counts = dict(map(str.split, _read(folder / "memory.stat").splitlines()))
                    used = sum(int(counts.get(key, 0)) for key in held)
                    yield min(map(int, limits)) - max(used, own_bytes)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def aligned(
    shape: tuple[int, ...], dtype: DTypeLike, allocate: Callable[..., np.ndarray] = np.empty
) -> np.ndarray:
    """An empty array in which no vector load straddles two cache lines needlessly."""
    raw = allocate(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return aligned(shape, dtype, np.zeros)
