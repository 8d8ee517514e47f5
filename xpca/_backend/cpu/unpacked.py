"""Products cut into pieces that OpenBLAS multiplies where they lie.

BLAS first copies its operands into packed panels, which takes a third of the time or more when one
side is thin. With AVX-512, OpenBLAS skips that copy for small products, and one call to `matmul`
runs a whole stack of them.
"""

from functools import cache

import numpy as np

from xpca._backend.cpu.memory import aligned
from xpca._backend.cpu.threads import blas_libraries

WIDEST_THIN = 96
"""Past this many columns, packing pays."""
WIDEST_SCATTER = 160

# The largest m·n·k that OpenBLAS leaves unpacked, and the CPUs for which it does.
_LARGEST = 100**3
_ARCHITECTURES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
# Its kernels take the rows of a result six at a time.
_KERNEL_ROWS = 6
# Rows of a tile that stay in cache. From memory, walking across twice as many is fastest.
STRIDED_DEPTH = 96
_SCATTER_DEPTH = 512
_STRIP = 16


@cache
def is_available() -> bool:
    libraries = blas_libraries().lib_controllers
    return {getattr(each, "architecture", None) for each in libraries} & _ARCHITECTURES != set()


def product(left: np.ndarray, thin: np.ndarray) -> np.ndarray:
    """`left @ thin`."""
    (height, depth), width = left.shape, thin.shape[1]
    thin = np.ascontiguousarray(thin)
    if height * depth * width <= _LARGEST:
        return left @ thin
    if left.strides[1] == left.itemsize:
        deepest = _LARGEST // (2 * _KERNEL_ROWS * width)
    else:
        deepest = max(2 * STRIDED_DEPTH, _LARGEST // (height * width))
    step = -(-depth // -(-depth // deepest))
    rows = min(height, _LARGEST // (step * width))
    rows -= rows % _KERNEL_ROWS if rows < height else 0
    total = _by_rows(left[:, :step], thin[:step], rows)
    for start in range(step, depth, step):
        total += _by_rows(left[:, start : start + step], thin[start : start + step], rows)
    return total


def _by_rows(left: np.ndarray, thin: np.ndarray, rows: int) -> np.ndarray:
    out = aligned((len(left), thin.shape[1]), thin.dtype)
    np.matmul(_stack(left, rows), thin, out=_stack(out, rows))
    if rest := len(left) % rows:
        np.matmul(left[-rest:], thin, out=out[-rest:])
    return out


def add_scatter(total: np.ndarray, tile: np.ndarray) -> None:
    """Add `tile.T @ tile` to the lower triangle of `total`, in strips."""
    count, size = tile.shape
    depth = min(count, _SCATTER_DEPTH, _LARGEST // (_STRIP * size))
    depth = count // -(-count // depth)
    pieces = _stack(tile, depth)
    terms = np.zeros((len(pieces), size, size), tile.dtype)
    for start in range(0, size, _STRIP):
        stop = start + _STRIP
        np.matmul(pieces[..., start:stop].mT, pieces[..., :stop], out=terms[:, start:stop, :stop])
    total += terms.sum(axis=0)
    if rest := count % depth:
        total += tile[-rest:].T @ tile[-rest:]


def _stack(matrix: np.ndarray, rows: int) -> np.ndarray:
    """A view of the whole runs of `rows` rows."""
    return matrix[: len(matrix) // rows * rows].reshape(-1, rows, matrix.shape[1])
