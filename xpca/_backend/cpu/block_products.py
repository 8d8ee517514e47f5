"""Products with a solver's basis, which is a list of tall float64 blocks.

BLAS packs its operands first, and each block's product would be a new array. For blocks this
narrow, those copies take about as long as the arithmetic. The kernel adds to the result in place.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import accumulate
from operator import iadd

import numpy as np

from xpca._backend.cpu import jit
from xpca._backend.cpu.jit import Code, Pointer, Value, kernel
from xpca._backend.cpu.memory import CACHE_LINE, aligned, aligned_zeros
from xpca._backend.cpu.shifted_rows import is_readable, padded
from xpca._backend.cpu.threads import run_in_order

# A run's part of the result stays in the second-level cache while the blocks pass by.
_RUN_ROWS = 1536
_LONGEST_SUM = 128


def combine(blocks: list[np.ndarray], coefficients: np.ndarray, threads: int) -> np.ndarray:
    """The blocks, side by side, times `coefficients`."""
    out = aligned((len(blocks[0]), padded(coefficients.shape[1])), np.float64)
    blocks, coefficients = list(map(_readable, blocks)), _readable(coefficients)

    def fill(run: slice) -> np.ndarray:
        out[run] = 0
        for block, columns in zip(blocks, _spans(blocks), strict=True):
            _add_product(out[run], block[run], coefficients[columns])
        return out[run]

    list(_over_runs(fill, len(out), threads))
    return out[:, : coefficients.shape[1]]


def inner_products(blocks: list[np.ndarray], vectors: np.ndarray, threads: int) -> np.ndarray:
    """The transpose of the blocks, side by side, times `vectors`."""
    blocks, vectors = list(map(_readable, blocks)), _readable(vectors)
    spans = _spans(blocks)

    def part(run: slice) -> np.ndarray:
        out = aligned_zeros((spans[-1].stop, padded(vectors.shape[1])), np.float64)
        for block, columns in zip(blocks, spans, strict=True):
            _add_product(out[columns], block[run].T, vectors[run])
        return out

    return reduce(iadd, _over_runs(part, len(vectors), threads))[:, : vectors.shape[1]]


def _readable(matrix: np.ndarray) -> np.ndarray:
    suits = matrix.dtype == np.float64 and is_readable(matrix)
    return matrix if suits else np.array(matrix, np.float64, order="C")


def _spans(blocks: list[np.ndarray]) -> list[slice]:
    stops = accumulate(block.shape[1] for block in blocks)
    return [slice(stop - b.shape[1], stop) for b, stop in zip(blocks, stops, strict=True)]


def _over_runs(f: Callable[[slice], np.ndarray], size: int, threads: int) -> Iterator[np.ndarray]:
    # The runs don't depend on the threads, so neither do the sums.
    tasks = [partial(f, slice(start, start + _RUN_ROWS)) for start in range(0, size, _RUN_ROWS)]
    return run_in_order(tasks, threads) if threads > 1 else (task() for task in tasks)


def _add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    if (len(out), len(right)) != left.shape:
        raise ValueError(f"Can't multiply shapes {left.shape} and {right.shape}.")
    down, across, right_stride = (stride // 8 for stride in (*left.strides, right.strides[0]))
    lanes = jit.vector_bytes() // 8
    # Rows of `left` are read in order. Of a transposed one, the next terms' rows are wanted next.
    ahead = (2 * lanes * down, CACHE_LINE // 8) if across == 1 else (_LONGEST_SUM * across, across)
    arrays = out, out.shape[1], left, down, across, right, right_stride
    add_product(*left.shape, right.shape[1], *arrays, *ahead, lanes=lanes)


@kernel
def add_product(
    code: Code,
    height: Value,
    depth: Value,
    width: Value,
    out: Pointer,
    out_stride: Value,
    left: Pointer,
    down: Value,
    across: Value,
    right: Pointer,
    right_stride: Value,
    ahead: Value,
    pace: Value,
    *,
    lanes: int,
) -> None:
    """Add left·right to the padded `out`, by patches of `lanes` rows and two vectors.

    The term t of a patch fetches the part of `left` that is `ahead + t·pace` further on.
    """
    with code.loop(0, depth, _LONGEST_SUM) as first, code.loop(0, height, lanes) as top:
        corner = left + first * across
        lines = [corner + (top + i).at_most(height - 1) * down for i in range(lanes)]
        with code.loop(0, width, 2 * lanes) as k:
            masks = {v: code.first_lanes(width - k - v, lanes) for v in (0, lanes)}
            totals = [code.zeros("f8", lanes)] * (2 * lanes)
            with code.loop(0, (depth - first).at_most(_LONGEST_SUM), carry=totals) as term:
                lines[0].prefetch(ahead + term * pace)
                rights = right + ((first + term) * right_stride + k)
                vectors = [rights.load(v, lanes, mask) for v, mask in masks.items()]
                for i, line in enumerate(lines):
                    factor = line[term * across].broadcast(lanes)
                    for v, vector in enumerate(vectors, 2 * i):
                        totals[v] += factor * vector
            for i in range(lanes):
                with code.when(top + i < height):
                    for v in (0, 1):
                        out.increase((top + i) * out_stride + k + v * lanes, totals[2 * i + v])
