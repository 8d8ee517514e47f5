"""Memory for large blocks, handed from each block that is freed to the next.

On the threads' heaps, blocks would leave holes that count against the budget. Fresh pages for each
would cost a tenth of a fit to clear.
"""

import math
import mmap
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

_LARGE_BYTES = 4 << 20

# Only living blocks keep the spare pages, so those are given back at the end of a pass.
_spares: weakref.WeakValueDictionary[str, deque[mmap.mmap]] = weakref.WeakValueDictionary()


def empty_block(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if size < _LARGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return np.empty(shape, dtype)
    spare = _spares.setdefault("pages", deque())
    pages = _fitting(spare, size) or _fresh(size)
    values = np.frombuffer(pages, dtype, count)
    weakref.finalize(values, spare.append, pages)  # Every view keeps `values` alive.
    return values.reshape(shape)


def _fitting(spare: deque[mmap.mmap], size: int) -> mmap.mmap | None:
    with suppress(IndexError):
        while True:
            if size <= len(pages := spare.pop()) <= 2 * size:
                return pages
    return None


def _fresh(size: int) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(str(error)) from None
    with suppress(OSError):  # The kernel may be built without huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages
