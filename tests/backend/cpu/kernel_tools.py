"""Layouts, masked CPU features, and guard pages, on which a kernel that strays kills the run."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from xpca._backend.cpu import jit

LAYOUTS = {
    "rows": lambda X: X,
    "columns": np.asfortranarray,
    "some columns": lambda X: np.pad(X, ((0, 0), (2, 3)))[:, 2:-3],
    "some rows of columns": lambda X: np.asfortranarray(np.pad(X, ((1, 2), (0, 0))))[1:-2],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "reversed columns": lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1],
    "every other column": lambda X: X.repeat(2, axis=1)[:, ::2],
}


def mask_features(monkeypatch, prefixes):
    kept = frozenset(name for name in jit.cpu_features() or () if not name.startswith(prefixes))
    monkeypatch.setattr(jit, "cpu_features", lambda: kept)


def beside_a_guard(array, at_end):
    """A copy with the same strides, whose last or first byte borders on a forbidden page."""
    if sys.platform == "win32":
        pytest.skip("needs mprotect")
    low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    page = mmap.PAGESIZE
    inner = -(-(high - low) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in (memory, memory[page + inner :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    start = page + (inner - (high - low) if at_end else 0) + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    return copy


def guard(monkeypatch, module, name, at_end):
    """Make the kernel `module.name` work on guarded copies of all its arrays."""
    kernel = getattr(module, name)
    kernel = getattr(kernel, "unguarded", kernel)

    def guarded(*arguments, **constants):
        copies = [beside_a_guard(a, at_end) if isinstance(a, np.ndarray) else a for a in arguments]
        kernel(*copies, **constants)
        for array, copy in zip(arguments, copies, strict=True):
            if isinstance(array, np.ndarray) and array.tobytes() != copy.tobytes():
                array[...] = copy

    guarded.unguarded = kernel
    monkeypatch.setattr(module, name, guarded)
