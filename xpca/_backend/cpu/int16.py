"""The CPU's low-precision product: 16-bit integers, which x86 multiplies twice as fast."""

import numpy as np
from scipy.linalg.blas import dgemm

from xpca._backend.cpu import int16_kernel, jit
from xpca._backend.cpu.column_sums import Totals
from xpca._backend.cpu.int16_kernel import BYTE_OFFSET, DEPTH, INSTRUCTIONS, Instructions
from xpca._backend.cpu.memory import aligned, aligned_zeros
from xpca._backend.cpu.shifted_rows import Part, padded, parts
from xpca._backend.low_precision import BlockSums, LowPrecision

# About a shift up to this size, the squares of eight bytes add up exactly in float32.
_LARGEST_BYTE_SHIFT = 1024
# Each block pays for shifting the product of bytes afterwards, which this many rows repay.
_BYTES_FROM_ROWS = 1024


def int16_product(float32_flops: float, threads: int) -> "Int16Product | None":
    """The product for this CPU, whose BLAS does `float32_flops` on that many threads."""
    for instructions in INSTRUCTIONS.values():
        if jit.has(instructions.needs):
            # Twice the products in a vector, less AVX2's separate additions. BLAS's vectors are
            # wider than ours on a CPU that has AVX-512 without VNNI.
            gain = 2.0 if instructions.quads else 1.4
            gain *= 4 * instructions.lanes / jit.vector_bytes()
            return Int16Product(instructions, gain * float32_flops, threads)
    return None


class Int16Product(LowPrecision):
    name = "int16"
    n_probes = 0
    # Loading LLVM and compiling take about ten times this, but only once in a process.
    least_gain_seconds = 0.005
    # A tile adds at most 2³¹·stepsᵢ·stepsⱼ to entry ij, so adding the k-th in float64 errs by at
    # most k·2⁻²² of those units. Over m tiles, with n = 256·m, such errors have a standard
    # deviation under m^1.5·2⁻²²/3 = √n·m·2⁻²²/48. This covers blocks of up to 2³² rows.
    entry_noise = 1 / 12

    def __init__(self, instructions: Instructions, flops: float, threads: int) -> None:
        self.instructions = instructions
        self.flops = flops
        self.entry_seconds = 3.5e-9 / instructions.lanes / threads

    def is_exact_for(self, itemsize: int) -> bool:
        return itemsize == 1

    def scratch_bytes(self, size: int) -> float:
        # The packed tile, a copied one, and a few dozen vectors of sums, steps and spare rows.
        return (4 * DEPTH + 16 * DEPTH + 512) * padded(size) + (1 << 20)

    def block_sums(
        self,
        values: np.ndarray,
        shift: np.ndarray,
        roots: np.ndarray | None,
        probes: np.ndarray | None,
        seed: int,
    ) -> BlockSums:
        (n_rows, size), width = values.shape, padded(values.shape[1])
        whole = values.dtype.kind in "biu" and roots is None and bool(np.all(shift % 1 == 0))
        real = _working_type(values, shift, roots, whole)
        is_unsigned_bytes = whole and real is np.float32 and values.dtype.kind != "i"
        can_shift_afterwards = shift.ndim == 1 and n_rows >= _BYTES_FROM_ROWS
        as_bytes = is_unsigned_bytes and can_shift_afterwards and bool(self.instructions.quads)
        rows_per_word = 4 if as_bytes else 2
        tile_rows = DEPTH * rows_per_word

        scatter, totals = aligned_zeros((width * size + width,), np.float64), Totals.allocate(size)
        steps, widest_steps = aligned_zeros((2, width), np.float64)
        steps[:size] = 1
        peaks, scales = aligned_zeros((2, width), real)
        packed = aligned((width, int16_kernel.STRIP_VECTORS), np.int32)
        arrays = scatter, totals, widest_steps, packed, steps, peaks, scales
        random = np.random.SFC64(seed)
        for part in parts(values, shift, roots, real, tile_rows):
            n_words = -(-part.n_rows // tile_rows) * (DEPTH + 2 * width)
            int16_kernel.add_scatter(
                *arrays,
                random.random_raw(0 if as_bytes else n_words // 2).view(np.uint32),
                self._pace(part, tile_rows) if np.may_share_memory(part.values, values) else 0,
                *part,
                instructions=self.instructions,
                whole=whole,
                rows_per_word=rows_per_word,
            )
        sums, squares = Totals.results(totals, size)
        scatter = scatter[: size * size].reshape(size, size)
        if as_bytes:
            _shift_afterwards(scatter, sums, shift.astype(np.float64), n_rows)
        return BlockSums(sums, squares, scatter, steps=widest_steps[:size])

    def _pace(self, part: Part, tile_rows: int) -> int:
        """How fast to fetch the next tile, so that it has arrived when this one is multiplied."""
        if not 0 < part.stride <= 2 * part.size:
            return 0
        lanes = self.instructions.lanes
        n_patches = sum(-(-rest // (lanes // 2)) for rest in range(part.size, 0, -2 * lanes))
        return (tile_rows * part.stride << int16_kernel.PACE_BITS) // (n_patches * DEPTH)


def _working_type(
    values: np.ndarray, shift: np.ndarray, roots: np.ndarray | None, whole: bool
) -> type:
    """float32 where that loses nothing. Weights could take values out of its range."""
    if whole:
        narrow = values.itemsize == 1 and np.abs(shift).max() <= _LARGEST_BYTE_SHIFT
    else:
        narrow = roots is None and np.result_type(values, shift, np.float32) == np.float32
    return np.float32 if narrow else np.float64


def _shift_afterwards(scatter: np.ndarray, sums: np.ndarray, shift: np.ndarray, n: int) -> None:
    """Turn Xᵀ(X − 128) into TᵀT. All terms are whole numbers under 2⁵³, so nothing rounds."""
    left = np.stack([sums + n * shift, -shift], axis=1)
    right = np.stack([BYTE_OFFSET - shift, sums], axis=1)
    dgemm(1.0, right, left, 1.0, scatter.T, trans_b=True, overwrite_c=True)
