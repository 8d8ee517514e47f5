"""The CPU's low-precision product: 16-bit integers, which x86 multiplies twice as fast."""

import numpy as np

from xpca._backend.cpu import int16_kernel, jit
from xpca._backend.cpu.int16_kernel import INSTRUCTIONS, PACE_BITS, PAIRS, TILE_ROWS, Instructions
from xpca._backend.cpu.memory import aligned, aligned_zeros
from xpca._backend.cpu.shifting import is_column_ordered
from xpca._backend.low_precision import BlockSums, LowPrecision

# Values in one call of the kernel. This bounds the random words, and any converted copy.
_CALL_VALUES = 1 << 22
_COPIED_VALUES = 1 << 18
# Whole numbers up to this size subtract exactly in float32.
_FLOAT32_WHOLE = 2**23


def int16_product(float32_flops: float, threads: int) -> "Int16Product | None":
    """The product for this CPU, whose BLAS does `float32_flops` on that many threads."""
    features = jit.cpu_features() or frozenset()
    for instructions in INSTRUCTIONS.values():
        if instructions.needs <= features:
            # Twice the products in a vector, less the separate additions of AVX2.
            gain = (2.0 if instructions.adds else 1.4) * 4 * instructions.lanes / jit.vector_bytes()
            return Int16Product(instructions, gain * float32_flops, threads)
    return None


class Int16Product(LowPrecision):
    name = "int16"
    n_probes = 0
    least_gain_seconds = 0.005
    # A tile adds at most 2³⁰·stepsᵢ·stepsⱼ to entry ij, so adding the k-th in float64 errs by at
    # most k·2⁻²³ of those units. Over m tiles, with n = 256·m, such errors have a standard
    # deviation under m^1.5·2⁻²³/3 = √n·m·2⁻²³/48. This covers blocks of up to 2³² rows.
    entry_noise = 1 / 24

    def __init__(self, instructions: Instructions, flops: float, threads: int) -> None:
        self.instructions = instructions
        self.flops = flops
        self.entry_seconds = 2e-9 / instructions.lanes / threads

    def is_exact_for(self, itemsize: int) -> bool:
        return itemsize == 1

    def scratch_bytes(self, size: int) -> float:
        # The rounded tile, a converted one, and the spare rows of the result.
        return size * (2 * TILE_ROWS + 8 * TILE_ROWS + 8 * 16) + 16 * _COPIED_VALUES

    def block_sums(
        self,
        values: np.ndarray,
        shift: np.ndarray,
        roots: np.ndarray | None,
        probes: np.ndarray | None,
        seed: int,
    ) -> BlockSums:
        (n_rows, size), lanes = values.shape, self.instructions.lanes
        width, by_row = -(-size // lanes) * lanes, shift.ndim == 2
        if shift.size != (n_rows if by_row else size) or (
            roots is not None and len(roots) != n_rows
        ):
            raise ValueError("The shift and the roots must match the block's shape.")
        whole = values.dtype.kind in "biu" and roots is None and bool(np.all(shift % 1 == 0))
        real = _staged_type(values, shift, roots, whole)
        shift = np.ascontiguousarray(shift[:, 0] if by_row else np.pad(shift, (0, lanes)), real)
        roots = None if roots is None else np.ascontiguousarray(roots, np.float64)

        staged = aligned((TILE_ROWS + 1, lanes), real)
        packed = aligned((width, int16_kernel.STRIP_VECTORS), np.int32)
        tile_steps, sums, squares, steps = aligned_zeros((4, width), np.float64)
        scatter = aligned_zeros((width * size + width,), np.float64)

        random = np.random.SFC64(seed)
        in_place = _is_readable(values)
        n_tiles = max(1, (_CALL_VALUES if in_place else _COPIED_VALUES) // (TILE_ROWS * width))
        for start in range(0, n_rows, n_tiles * TILE_ROWS):
            part = values[start : start + n_tiles * TILE_ROWS]
            part = part if in_place else _converted(part, real)
            by_column = is_column_ordered(part)
            stride = part.strides[by_column] // part.itemsize
            n_words = -(-len(part) // TILE_ROWS) * int16_kernel.dither_words(width)
            int16_kernel.add_scatter(
                *part.shape,
                part,
                stride,
                shift[start:] if by_row else shift,
                None if roots is None else roots[start:],
                random.random_raw(n_words // 2).view(np.uint32),
                0 if by_column else _pace(size, stride, lanes),
                *(staged, packed, tile_steps, sums, squares, steps, scatter),
                instructions=self.instructions,
                column_ordered=by_column,
                shift_by_row=by_row,
                whole=whole,
            )
        scatter = scatter[: size * size].reshape(size, size)
        return BlockSums(sums[:size], squares[:size], scatter, steps=steps[:size])


def _staged_type(
    values: np.ndarray, shift: np.ndarray, roots: np.ndarray | None, whole: bool
) -> type:
    """float32 where that loses nothing. Weights may take values out of its range."""
    if whole:
        narrow = values.itemsize <= 2 and np.abs(shift).max(initial=0) < _FLOAT32_WHOLE
    else:
        narrow = roots is None and np.result_type(values, shift, np.float32) == np.float32
    return np.float32 if narrow else np.float64


def _is_plain(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8


def _is_readable(values: np.ndarray) -> bool:
    """Whether the kernel can load vectors straight from `values`."""
    by_column = is_column_ordered(values)
    along, across = values.strides[not by_column], values.strides[by_column]
    return _is_plain(values.dtype) and along == values.itemsize and across % along == 0


def _converted(part: np.ndarray, real: type) -> np.ndarray:
    dtype = part.dtype if _is_plain(part.dtype) else real
    return np.array(part, dtype, order="F" if is_column_ordered(part) else "C")


def _pace(size: int, stride: int, lanes: int) -> int:
    """How fast to fetch the next tile, so that it has arrived when this one is multiplied."""
    if not 0 < stride <= 2 * size:
        return 0
    n_patches = sum(-(-(size - column) // (lanes // 2)) for column in range(0, size, 2 * lanes))
    return (TILE_ROWS * stride << PACE_BITS) // (n_patches * PAIRS)
