"""The float16 product in CuPy: two fused kernels read the data, and cuBLAS multiplies it."""

import cupy
import numpy as np

from xpca._backend.cuda.kernels import Shifted, add_slabs
from xpca._backend.float16 import RUNS_PER_SLAB, Float16Product, slab_shape
from xpca._backend.gpu import panels
from xpca._backend.low_precision import BlockSums
from xpca._types import Array

# Tensor cores want rows that start at multiples of 16 bytes.
_ALIGNED_COLUMNS = 8
# They wait for memory on narrower panels than this.
_NARROWEST_PANEL = 512


class FusedFloat16Product(Float16Product):
    bytes_moved_per_entry = 18
    scratch_tiles = 2

    def _add_tile(
        self,
        total: BlockSums | None,
        values: Array,
        shift: Array,
        roots: Array | None,
        probes: Array,
        rng: np.random.Generator,
    ) -> BlockSums:
        n_rows, size = values.shape
        slabs, slab_rows = slab_shape(n_rows, size)
        shape = slabs * slab_rows, size + -size % _ALIGNED_COLUMNS
        seed, run = int(rng.integers(2**32)), slab_rows // RUNS_PER_SLAB
        rounded, units, sums, squares, sketch = Shifted(values, shift).rounded(
            roots, probes, seed, shape, run
        )
        stack = rounded.reshape(slabs, slab_rows, -1)
        scatter: Array = cupy.zeros((size, size)) if total is None else total.scatter
        for start, stop in panels(shape[1], _NARROWEST_PANEL):
            parts = self.backend.float16_matmul(stack[..., start:stop].mT, stack[..., :stop])
            add_slabs(scatter[start:stop, :stop], parts, units[start:stop], units[:stop])
        if total is None:
            return BlockSums(sums, squares, scatter, sketch)
        return BlockSums(total.sums + sums, total.squares + squares, scatter, total.sketch + sketch)
