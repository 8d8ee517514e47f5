"""The current GPU, as a place to time calls."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np

from xpca._bench.machine import Host


class Gpu(Host):
    name = "cuda"
    product_side = 8192
    product_types = ("float16", "float32", "float64")  # The first shows the tensor cores' rate.

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self._pool = cupy.get_default_memory_pool()

    def finish(self) -> None:
        self.xp.cuda.Device().synchronize()  # Every stream, PyTorch's too.

    def free_bytes(self) -> int:
        self._empty_pools()
        return self.xp.cuda.Device().mem_info[0]

    def upload(self, data: np.ndarray) -> Any:
        resident = self.xp.empty(data.shape, data.dtype)
        resident.set(data)  # `asarray` would pin a whole copy first.
        return resident

    def uploader(self, nbytes: int) -> Callable[[], object]:
        import cupyx

        return partial(self.xp.empty(nbytes, np.uint8).set, cupyx.zeros_pinned(nbytes, np.uint8))

    def watch_memory(self) -> Callable[[], int | None]:
        """The pools keep what they take, so their growth is the peak. cuML's has no pool."""
        before = self.free_bytes()
        return lambda: before - self.xp.cuda.Device().mem_info[0]

    def _empty_pools(self) -> None:
        self._pool.free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


current = cache(Gpu)


def describe() -> dict[str, Any] | None:
    """The card and its ceilings, if this run has used it."""
    if not current.cache_info().currsize:
        return None
    card = current()
    properties = card.xp.cuda.runtime.getDeviceProperties(card.xp.cuda.Device().id)
    return {
        "name": properties["name"].decode(),
        "cupy": card.xp.__version__,
        "ceilings": asdict(card.ceilings),
    }
