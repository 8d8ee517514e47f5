"""Arrays beside memory that can't be touched, so that a kernel that strays kills the test run."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds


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
