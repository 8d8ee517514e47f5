"""The slot for a backend's 16-bit product. The backend multiplies, and says how it rounds."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from xpca._types import Array


class BlockSums(NamedTuple):
    """Float64 sums over the rows of T = diag(roots)·(values − shift), on the block's device."""

    sums: Array
    """rootsᵀT, from unrounded values, as accurate as `Backend.short_sums` in the shift's type."""
    squares: Array
    """The diagonal of TᵀT, as accurate as `sums`."""
    scatter: Array | None = None
    """TᵀT in the lower triangle of a row-ordered array, which the caller may overwrite."""
    sketch: Array | None = None
    """Tᵀ(T·probes), from unrounded values, in sums at most an eighth as long as `scatter`'s."""
    steps: Array | None = None
    """For each column of T, the widest grid that its values were rounded to, with dither. Zero
    where no value was rounded and every sum is exact."""


class LowPrecision(ABC):
    """A product that rounds its operands, of one of two kinds.

    If `n_probes` is 0, its error is known by construction: it rounds to fixed point with dither,
    adds integers, and returns `steps`. Otherwise its error is measured, and it returns `sketch`.
    """

    name: str
    """The operands' type, as a report gives it."""
    n_probes: int
    flops: float
    """Nominal operations per second, counting size² of them for each row."""
    entry_seconds: float
    """Nominal time to shift, scale and round one value."""
    least_gain_seconds: float = 0.0
    """What a fit must save to repay preparing the product. It is the same on every call, so that
    the same call takes the same route."""
    entry_noise: float = 0.0
    """With `steps`: adding up the tiles of n rows leaves in entry ij a random error, whose
    standard deviation is at most entry_noise·√n·stepsᵢ·stepsⱼ."""

    def is_exact_for(self, itemsize: int) -> bool:
        """Whether unweighted integers of this size, less a whole shift, always multiply exactly."""
        return False

    def scratch_bytes(self, size: int) -> float:
        """Working memory for one block of `size` columns, besides the result."""
        return 0.0

    @abstractmethod
    def block_sums(
        self, values: Array, shift: Array, roots: Array | None, probes: Array | None, seed: int
    ) -> BlockSums:
        """The sums of a dense block of any real type, shape and strides.

        `shift` is a row, or a column with an entry for each row, and whole for integer data. The
        subtraction is done in its type: float32 only if `values` are floats no wider than that.
        `roots` has a float64 factor for each row, and `probes` is size × `n_probes` in float32.
        `seed` fixes the dither. NaN or infinity shows in `sums`, and any overflow in `squares`.
        """
