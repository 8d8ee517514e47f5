"""A library and a device, with portable forms of the few operations worth specialising."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import array_api_compat as compat
import numpy as np

from xpca._backend.cpu.memory import free_host_bytes
from xpca._backend.low_precision import LowPrecision
from xpca._backend.sparse import is_sparse
from xpca._types import BYTES, EPSILON, Array, Float

# Rounding in a float32 sum grows with its length, so products add at most this many rows at once.
SLAB_ROWS = 4096
_SHORT_SLAB_ROWS = 32
# A float32 tree moves to float64 after this many levels, if the device has float64.
_HALVINGS = 3
_ALL_HALVINGS = 26
# A float64 tree adds this many terms at a time, so no term meets more than so many additions.
_RADIX = 8
_FLOAT64_ADDITIONS = 64


@dataclass(frozen=True)
class Rates:
    """Nominal speeds for the planner, which reads no clock. Only their ratios decide a route."""

    flops: dict[Float, float]
    """Matrix-product operations per second."""
    bandwidth: float
    """Bytes per second read from the memory that holds the blocks."""
    eigh_seconds: float
    """Time for all float64 eigenpairs of a matrix, over its size cubed."""
    call_seconds: float
    """Fixed time of one array operation."""


class Operand(Protocol):
    """Shifted rows T, as thin products see them."""

    def times(self, thin: Array) -> Array:
        """T·thin."""

    def transposed_times(self, other: Array) -> Array:
        """Tᵀ·other."""

    def short_transposed_times(self, other: Array) -> Array:
        """The same in float64, from sums that are far shorter or more precise."""


def to_numpy(array: Array) -> np.ndarray:
    """`array` on the host. From a GPU, this waits for the work that produces it."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if compat.is_cupy_array(array):
        # `get` uses the current device's stream.
        with array.device:
            return array.get()
    if compat.is_torch_array(array):
        # NumPy has no bfloat16.
        narrow = array.is_floating_point() and array.element_size() < 4
        return (array.float() if narrow else array).numpy(force=True)
    if compat.is_jax_array(array):
        return np.asarray(array)
    return np.from_dlpack(array, device="cpu")


class Backend:
    """Any Array API namespace on one device. Subclasses override for speed alone."""

    threads = 1
    """How many blocks are worth working on at once."""
    is_host = False
    """Whether looking at a value is free. On an accelerator it stalls the queue."""
    tile_bytes = 32 << 20
    """Size of a shifted copy. These libraries spread one operation over cores themselves."""
    rates = Rates({"float32": 4e11, "float64": 2e11}, 2e10, 1e-10, 1e-5)

    def __init__(self, xp: Any, device: Any, float64_backend: Backend | None = None) -> None:
        self.xp = xp
        self.device = device
        self.float64_backend = float64_backend or self
        """Where float64 sums and solves run: the host, if this device has no float64."""

    @property
    def name(self) -> str:
        return str(self.device)

    @property
    def low_precision(self) -> LowPrecision | None:
        """The product that is faster than float32's, if this backend has one."""
        return None

    def for_dtype(self, dtype: Float) -> Backend:
        """This backend if it has `dtype`, else the host."""
        return self.float64_backend if dtype == "float64" else self

    def active(self) -> AbstractContextManager[object]:
        """The context in which all work on this backend's arrays runs."""
        return nullcontext()

    def serial_work(self, seconds: float) -> AbstractContextManager[object]:
        """The context for about `seconds` of work in the calling thread."""
        return nullcontext()

    def part_of_job(self, n_values: float) -> AbstractContextManager[object]:
        """The context for one block of a pass over `n_values`, which may repay compiling."""
        return nullcontext()

    def free_bytes(self) -> int:
        return free_host_bytes()

    def owns(self, array: Array) -> bool:
        return (
            not isinstance(array, np.ndarray | np.generic)
            and compat.array_namespace(array) is self.xp
            and compat.device(array) == self.device
        )

    def asarray(self, array: Array, dtype: Float | None = None) -> Array:
        """`array`, of any library, on this device. Copies only where it has to."""
        if not self.owns(array):
            # PyTorch takes neither read-only nor reversed arrays.
            host = np.require(to_numpy(array), dtype, ["C", "W"])
            return self.xp.asarray(host, device=self.device)
        if dtype is None:
            return array
        return self.xp.astype(array, getattr(self.xp, dtype), copy=False)

    def contiguous(self, array: Array, dtype: Float) -> Array:
        """As `asarray`, in row order where the library has a choice."""
        return self.asarray(array, dtype)

    def stacked(self, parts: list[Array]) -> Array:
        return parts[0] if len(parts) == 1 else self.xp.concat(parts)

    def stacked_less(
        self, parts: Iterable[tuple[slice, Array]], row: Array, n_rows: int, out: Array | None
    ) -> Array:
        """The `n_rows` rows of `parts`, each less `row`. May overwrite the parts, and `out`."""
        stacked = self.stacked([part for _, part in parts])
        stacked -= row
        return stacked

    def affine(self, rows: Array, matrix: Array, dtype: Float, out: Array | None) -> Array:
        """`rows @ matrix[:-1] + matrix[-1]`, in one sweep over the result. May write to `out`."""
        return self.matmul(self._with_ones(rows, dtype), matrix)

    def _with_ones(self, rows: Array, dtype: Float) -> Array:
        return self.xp.concat([rows, self.ones(rows.shape[0], dtype)[:, None]], axis=1)

    def combine(self, blocks: list[Array], coefficients: Array) -> Array:
        """The tall float64 `blocks`, side by side, times `coefficients`."""
        total, start = None, 0
        for block in blocks:
            term = self.times(block, coefficients[start : start + block.shape[1], :])
            total, start = term if total is None else total + term, start + block.shape[1]
        return total

    def inner_products(self, blocks: list[Array], vectors: Array) -> Array:
        """The transpose of the `blocks`, side by side, times `vectors`."""
        return self.stacked([self.transposed_times(block, vectors) for block in blocks])

    def ones(self, size: int, dtype: Float) -> Array:
        return self.xp.ones(size, dtype=getattr(self.xp, dtype), device=self.device)

    def tile_rows(self, values: Array, dtype: Float, fewest: int = 1) -> int:
        return max(fewest, self.tile_bytes // (values.shape[1] * BYTES[dtype]))

    def product_rows(self, values: Array, dtype: Float, width: int, shifted: bool) -> int:
        """Rows in a tile that is multiplied by `width` columns."""
        return self.tile_rows(values, dtype, width)

    def tiles(
        self, values: Array, shift: Array | None, dtype: Float, rows: int
    ) -> Iterator[tuple[slice, Array]]:
        """Dense runs of `rows` rows of `values - shift`. Each is valid until the next is made.

        `shift` is a row, or a column with an entry for each row. The subtraction is in its type.
        """
        for start in range(0, values.shape[0], rows):
            span = slice(start, min(start + rows, values.shape[0]))
            tile = values[span, :]
            tile = tile.toarray() if is_sparse(tile) else tile
            if shift is not None:
                tile = self._less(tile, shift if shift.ndim == 1 else shift[span, :])
            yield span, self.asarray(tile, dtype)

    def shifted(self, values: Array, shift: Array | None, dtype: Float) -> Operand | None:
        """Dense `values - shift` without a shifted copy, if a kernel here can shift on the fly."""
        return None

    def fused_product(
        self,
        values: Array,
        shift: Array | None,
        thin: Array,
        centre: Array | None,
        weights: Array | None,
    ) -> tuple[Array, Array] | None:
        """TᵀS and the column sums of S in float64, if a kernel here does both products at once.

        T is `values - shift`, and S is diag(weights)·(T·thin − centre). `weights` are float64.
        """
        return None

    def _less(self, tile: Array, shift: Array) -> Array:
        xp, wide = self.xp, self.float64_backend
        if wide is not self and _is_wide_integer(xp, tile.dtype):
            # float32 would round large integers before their offset is gone.
            return wide.asarray(tile, "float64") - wide.asarray(shift)
        is_float64 = shift.dtype == getattr(xp, "float64", None)
        return self.asarray(tile, "float64" if is_float64 else "float32") - shift

    def scale_rows(self, tile: Array, factors: Array) -> Array:
        """`tile` with each row multiplied by its factor. May overwrite a shifted tile."""
        return tile * factors[:, None]

    def column_sums(self, matrix: Array) -> Array:
        # A product, because reductions along the first axis are slow on CPUs and GPUs alike.
        ones = self.xp.ones((1, matrix.shape[0]), dtype=matrix.dtype, device=self.device)
        return self.matmul(ones, matrix)[0, :]

    def column_squares(self, matrix: Array) -> Array:
        return self.column_sums(matrix * matrix)

    def short_sums(
        self, values: Array, shift: Array | None, weights: Array | None, dtype: Float
    ) -> tuple[Array, Array]:
        """Σw(x − shift) and Σw(x − shift)² for each column, in float64, within `sum_error`.

        The values are shifted and multiplied in `dtype`, which is also the type of `weights`.
        """
        sums, squares = [], []
        for span, tile in self.tiles(values, shift, dtype, self.tile_rows(values, dtype, _RADIX)):
            weighted = tile if weights is None else tile * weights[span][:, None]
            sums.append(self.tree_sums(weighted)[None, :])
            squares.append(self.tree_sums(weighted * tile)[None, :])
        wide = self.float64_backend
        return wide.tree_sums(wide.stacked(sums)), wide.tree_sums(wide.stacked(squares))

    def sum_error(self, dtype: Float) -> float:
        """The most that adding up rounds in `short_sums`, over the sum of the terms' sizes."""
        if dtype == "float64":
            return _FLOAT64_ADDITIONS * EPSILON[dtype] / 2
        return (_HALVINGS if self.float64_backend is self else _ALL_HALVINGS) * EPSILON[dtype] / 2

    def tree_sums(self, matrix: Array) -> Array:
        """Float64 column sums, added as a tree: a long running sum of like terms drifts."""
        xp, wide, rests = self.xp, self.float64_backend, []
        if matrix.dtype == xp.float32:
            for _ in range(_HALVINGS if wide is self else _ALL_HALVINGS):
                if not (half := matrix.shape[0] // 2):
                    break
                rests += [matrix[-1:, :]] * (matrix.shape[0] % 2)
                matrix = matrix[:half, :] + matrix[half : 2 * half, :]
            return wide.column_sums(wide.asarray(self.stacked([matrix, *rests]), "float64"))
        while (runs := matrix.shape[0] // _RADIX) > 1:
            rest = matrix[runs * _RADIX :, :]
            folded = xp.sum(xp.reshape(matrix[: runs * _RADIX, :], (_RADIX, runs, -1)), axis=0)
            matrix = xp.concat([folded, rest]) if rest.shape[0] else folded
        return xp.sum(matrix, axis=0)

    def short_transposed_times(self, tile: Array, other: Array) -> Array:
        """`tile.T @ other` in float64, from sums far shorter than `transposed_times` takes."""
        rows = _SHORT_SLAB_ROWS if self.is_host else SLAB_ROWS // 16
        parts = self._slab_products(tile, other, rows)
        flat = [self.xp.reshape(part, (part.shape[0], -1)) for part in parts]
        total = sum(map(self.tree_sums, flat[1:]), self.tree_sums(flat[0]))
        return self.float64_backend.xp.reshape(total, (tile.shape[1], other.shape[1]))

    def _slab_products(self, tile: Array, other: Array, rows: int) -> list[Array]:
        """Stacks of `tile.T @ other` over runs of `rows` rows: the whole runs, and the rest."""
        whole = tile.shape[0] // rows * rows
        runs = [(0, whole, rows), (whole, tile.shape[0], tile.shape[0] - whole)]
        return [
            self.matmul(
                self.xp.reshape(tile[start:stop, :], (-1, length, tile.shape[1])).mT,
                self.xp.reshape(other[start:stop, :], (-1, length, other.shape[1])),
            )
            for start, stop, length in runs
            if start < stop
        ]

    def matmul(self, left: Array, right: Array) -> Array:
        """`left @ right` in the operands' full precision, whatever the library's settings."""
        return left @ right

    def times(self, tile: Array, thin: Array) -> Array:
        """`tile @ thin`, for a `thin` of few columns."""
        return self.matmul(tile, thin)

    def transposed_times(self, tile: Array, other: Array) -> Array:
        """`tile.T @ other`."""
        if tile.shape[0] < 2 * SLAB_ROWS:
            return self.matmul(tile.mT, other)
        return self._sum_of_slabs(tile, other, SLAB_ROWS)

    def _sum_of_slabs(self, tile: Array, other: Array, rows: int) -> Array:
        whole, *rest = self._slab_products(tile, other, rows)
        total = self.xp.sum(whole, axis=0)
        return total + rest[0][0, ...] if rest else total

    def symmetric_times(self, matrix: Array, vectors: Array) -> Array:
        """`matrix @ vectors` in float64, with the operands in BLAS's faster order."""
        return (vectors.mT @ matrix).mT

    def add_scatter(self, total: Array | None, tile: Array, sign: float = 1.0) -> Array:
        """`total + sign * tile.T @ tile`, in the lower triangle at least. May overwrite `total`."""
        scatter = self.transposed_times(tile, tile)
        if total is None:
            return scatter
        return total + scatter if sign > 0 else total - scatter

    def mirrored(self, lower: Array) -> Array:
        """The symmetric matrix with this lower triangle. May overwrite `lower`."""
        return self.xp.tril(lower) + self.xp.tril(lower, k=-1).mT

    def triangular_factor(self, matrix: Array) -> Array:
        """R of the QR factorisation."""
        return self.xp.linalg.qr(matrix)[1]

    def right_singular_pairs(self, matrix: Array, count: int) -> tuple[Array, Array]:
        """Falling singular values and their right vectors as rows, at least `count` of each."""
        missing = count - matrix.shape[0]
        if missing > 0:
            zeros = self.xp.zeros(
                (missing, matrix.shape[1]), dtype=matrix.dtype, device=self.device
            )
            matrix = self.xp.concat([matrix, zeros])
        return tuple(self.xp.linalg.svd(matrix, full_matrices=False))[1:]

    def leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        """Falling eigenvalues (at least `count`, on the host) and the leading `count` vectors.

        A callable `count` chooses from the whole spectrum, which is then returned.
        """
        values, vectors = self.xp.linalg.eigh(matrix)
        spectrum = to_numpy(values)[::-1].astype(np.float64)
        kept = count(spectrum) if callable(count) else count
        return spectrum, self.xp.flip(vectors[:, matrix.shape[0] - kept :], axis=1)

    def compiled_leading_eigh(
        self, matrix: Array, count: int | Callable[[np.ndarray], int]
    ) -> tuple[np.ndarray, Array]:
        """As `leading_eigh`, in a job that is large enough to repay compiling a kernel."""
        return self.leading_eigh(matrix, count)


def _is_wide_integer(xp: ModuleType, dtype: object) -> bool:
    return xp.isdtype(dtype, "integral") and xp.iinfo(dtype).bits > 16


def leading_bits(values: Array, bits: int, dtype: Float) -> Array:
    """`values` rounded to that many significant bits, by Veltkamp's split."""
    spread = values * (2.0 ** (1 - bits) / EPSILON[dtype] + 1)
    return spread - (spread - values)
