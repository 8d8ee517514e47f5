"""Launches the kernels of `kernels.cu`, and the small ones that go with them."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import cupy
import numpy as np

from xpca._backend.base import SLAB_ROWS
from xpca._types import Array, Float

LINES, STEPS, WIDTH = 128, 32, 32
"""A block's threads, the entries that each takes at a time, and its columns of a thin matrix."""

# Each run writes a partial result, and adds up one term for each of its tiles.
_FEWEST_TILES = 8
_MOST_TILES_OF_SHORT_SUMS = 32
_ENOUGH_BLOCKS = 512
_NULL = np.intp(0)
_C_TYPES = {
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    **{
        f"{prefix}int{bits}": f"{prefix and 'un'}signed {name}"
        for prefix in ("", "u")
        for bits, name in {8: "char", 16: "short", 32: "int", 64: "long long"}.items()
    },
}
# CuPy compiles with -ftz=true, under which a plain cast turns a float32 denormal into zero.
_CASTS = """
template <class To, class From> __device__ To converted(From x) { return To(x); }
constexpr double LEAST_FLOAT = 1.401298464324817e-45, LEAST_NORMAL_FLOAT = 1.1754943508222875e-38;

template <> __device__ inline double converted<double, float>(float x) {
    unsigned bits = __float_as_uint(x);
    if (bits & 0x7f800000u) return x;
    return (bits >> 31 ? -LEAST_FLOAT : LEAST_FLOAT) * (bits & 0x7fffffu);
}

template <> __device__ inline float converted<float, double>(double x) {
    if (!(fabs(x) < LEAST_NORMAL_FLOAT)) return x;
    return __uint_as_float(unsigned(x < 0) << 31 | unsigned(rint(fabs(x) / LEAST_FLOAT)));
}
"""

convert = cupy.ElementwiseKernel(
    "T x", "U y", "y = converted<U>(x)", "xpca_convert", preamble=_CASTS
)
subtract = cupy.ElementwiseKernel(
    "T x, S shift",
    "U y",
    "y = converted<U>(converted<S>(x) - shift)",
    "xpca_shift",
    preamble=_CASTS,
)
_add_runs = cupy.ElementwiseKernel(
    "raw T parts, int64 runs",
    "U total",
    """
    double sum = 0, lost = 0;  // Kahan's compensated sum.
    for (long long run = 0; run < runs; ++run) {
        double term = parts[run * _ind.size() + i] - lost, next = sum + term;
        if (sizeof(T) == 8) lost = (next - sum) - term;
        sum = next;
    }
    total = sum;
    """,
    "xpca_add_runs",
)
_add_slabs = cupy.ElementwiseKernel(
    "raw float32 parts, int64 slabs, int64 rows, int64 columns, int64 used, "
    "float64 row_unit, float64 column_unit, float64 before",
    "float64 total",
    """
    double sum = 0;
    for (long long slab = 0; slab < slabs; ++slab)
        sum += parts[(slab * rows + i / used) * columns + i % used];
    total = before + sum * row_unit * column_unit;
    """,
    "xpca_add_slabs",
)


def add_runs(parts: Array, dtype: Float = "float64") -> Array:
    """The sum over the first axis, formed in float64."""
    if len(parts) == 1 and parts.dtype == dtype:
        return parts[0]
    return _add_runs(parts, len(parts), cupy.empty(parts.shape[1:], dtype))


def add_slabs(total: Array, parts: Array, row_units: Array, column_units: Array) -> None:
    """Add a stack's sum to `total`, less its padding, with each row and column in its unit."""
    used = total.shape[1]
    _add_slabs(parts, *parts.shape, used, row_units[:, None], column_units, total, total)


class Rounded(NamedTuple):
    values: Array
    """In float16, padded with zeros."""
    units: Array
    """What each column must be multiplied by, to undo its scaling."""
    sums: Array
    squares: Array
    sketch: Array


class Shifted:
    """A dense matrix less a row or a column, which is never formed."""

    def __init__(self, values: Array, shift: Array) -> None:
        self._values = values
        self._shift = cupy.broadcast_to(shift, values.shape)
        self._stored_shift = shift

    def times(self, thin: Array) -> Array:
        return add_runs(self._products(0, thin, SLAB_ROWS), "float32")

    def transposed_times(self, other: Array) -> Array:
        return add_runs(self._products(1, other, SLAB_ROWS), "float32")

    def short_transposed_times(self, other: Array) -> Array:
        return add_runs(self._products(1, other, _MOST_TILES_OF_SHORT_SUMS))

    def column_sums(self, weights: Array | None) -> tuple[Array, Array]:
        """Weighted sums of the entries and of their squares, in float64."""
        (n_rows, n_columns), run = self._values.shape, self._run(_MOST_TILES_OF_SHORT_SUMS)
        parts = cupy.empty((-(-n_rows // run), 2, n_columns))
        self._launch("sum_lines", 1, weights, run, (len(parts), 1), parts)
        sums, squares = add_runs(parts)
        return sums, squares

    def rounded(
        self, roots: Array | None, probes: Array, seed: int, shape: tuple[int, int], run: int
    ) -> Rounded:
        """Reads the matrix twice: for its product with `probes` and its range, and to round it."""
        size, runs = self._values.shape[1], shape[0] // run
        exponents = cupy.zeros(size, "int32")
        parts = self._products(0, probes, SLAB_ROWS, roots, exponents)
        scores = add_runs(parts, "float32")
        values, units = cupy.empty(shape, "float16"), cupy.empty(size)
        sums, sketch = cupy.empty((runs, 2, size)), cupy.empty((runs, size, WIDTH), "float32")
        arguments = scores, exponents, np.uint32(seed), shape[1], values, units, sums, sketch
        self._launch("round_columns", 1, roots, run, (runs, 1), *arguments)
        sums = add_runs(sums)
        return Rounded(values, units, sums[0], sums[1], add_runs(sketch))

    def _products(
        self,
        axis: int,
        thin: Array,
        most_tiles: int,
        factors: Array | None = None,
        exponents: Array = _NULL,
    ) -> Array:
        """For each run, the products with `thin` of the rows (axis 0) or the columns (axis 1)."""
        thin, run = cupy.ascontiguousarray(thin, "float32"), self._run(most_tiles)
        steps, width = thin.shape
        parts = cupy.empty((-(-steps // run), self._values.shape[axis], width), "float32")
        grid = len(parts), -(-width // WIDTH)
        self._launch("multiply_lines", axis, factors, run, grid, thin, width, exponents, parts)
        return parts

    def _run(self, most_tiles: int) -> int:
        """The longest run that leaves enough blocks to fill the card."""
        tiles = self._values.size // (LINES * STEPS * _ENOUGH_BLOCKS)
        return STEPS * min(most_tiles, max(_FEWEST_TILES, tiles))

    def _launch(
        self,
        name: str,
        axis: int,
        factors: Array | None,
        run: int,
        grid: tuple[int, int],
        *arguments: object,
    ) -> None:
        """`grid` counts the runs, and the groups of a thin matrix's columns."""
        values, shift = (matrix.T if axis else matrix for matrix in (self._values, self._shift))
        strides = [stride // m.itemsize for m in (values, shift) for stride in m.strides]
        layout = np.array([*values.shape, run, *strides], np.int64).view("V56")
        factors = _NULL if factors is None else cupy.ascontiguousarray(factors, shift.dtype)
        _kernel(name, values.dtype.name, shift.dtype.name)(
            (-(-len(values) // LINES) * grid[0], grid[1]),
            (LINES,),
            (values, self._stored_shift, factors, layout, *arguments),
        )


@cache
def _kernel(name: str, value: str, real: str) -> cupy.RawKernel:
    source = [
        "#include <cuda_fp16.h>",
        "#include <cuda_bf16.h>" * (value == "bfloat16"),
        f"typedef {_C_TYPES[value]} Value; typedef {_C_TYPES[real]} Real;",
        f"typedef {'float' if value.endswith('float16') else 'Value'} Number;",
        f"constexpr int LINES = {LINES}, STEPS = {STEPS}, WIDTH = {WIDTH};",
        _CASTS,
        (files(__package__) / "kernels.cu").read_text("utf-8"),
    ]
    return cupy.RawKernel("\n".join(source), name)
