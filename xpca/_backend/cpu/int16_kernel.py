"""The kernel that adds TᵀT to a float64 matrix, by way of 16-bit integers.

It takes `TILE_ROWS` rows at a time. Each strip of the tile, one vector wide, is

1. staged: converted, shifted and weighted into a buffer that stays in the first-level cache;
2. measured: its column sums and squares are taken in float64;
3. rounded: each column is scaled to a length just under 2¹⁵, and rounded with dither.

Then the tile's strips are multiplied with each other. By the Cauchy–Schwarz inequality no sum
passes 2³⁰, so the int32 sums are exact. An outlier coarsens only its own column of its own tile.
"""

from dataclasses import dataclass
from typing import NamedTuple

from xpca._backend.cpu.jit import Code, Pointer, Value, kernel
from xpca._backend.cpu.memory import CACHE_LINE

TILE_ROWS = 256
PAIRS = TILE_ROWS // 2
"""The instructions multiply two rows at once, so a 32-bit word holds a pair of them."""
STRIP_VECTORS = PAIRS + 1
"""The spare vector keeps strips from falling into the same sets of the cache."""
PACE_BITS = 8

# Rounding adds less than √TILE_ROWS to a column's length, which must stay under 2¹⁵.
_LENGTH = 32750.0
# Values are first scaled to fixed point, with this many bits for the dither to act on.
_FRACTION_BITS = 16
# Strips of this many columns stay in the second-level cache while all others pass by.
_BAND = 512
# Independent sums, so that an addition need not wait for the one before.
_CHAINS = 2


class Instructions(NamedTuple):
    """One way of multiplying pairs of 16-bit integers."""

    needs: frozenset[str]
    lanes: int
    intrinsic: str
    adds: bool
    """Whether the instruction also adds its products to a total."""


_AVX2 = frozenset({"avx2", "fma", "f16c"})
INSTRUCTIONS = {
    "AVX-512 VNNI": Instructions(
        _AVX2 | {"avx512vnni", "avx512bw"}, 16, "llvm.x86.avx512.vpdpwssd.512", adds=True
    ),
    "AVX-VNNI": Instructions(_AVX2 | {"avxvnni"}, 8, "llvm.x86.avx512.vpdpwssd.256", adds=True),
    "AVX2": Instructions(_AVX2, 8, "llvm.x86.avx2.pmadd.wd", adds=False),
}
"""The fastest comes first."""


def dither_words(width: int) -> int:
    """Random words for one tile: one for each pair of rows, and two for each column."""
    return PAIRS + 2 * width


@kernel
def add_scatter(
    code: Code,
    n_rows: Value,
    size: Value,
    values: Pointer,
    stride: Value,
    shift: Pointer,
    roots: Pointer | None,
    dither: Pointer,
    pace: Value,
    staged: Pointer,
    packed: Pointer,
    tile_steps: Pointer,
    sums: Pointer,
    squares: Pointer,
    steps: Pointer,
    scatter: Pointer,
    *,
    instructions: Instructions,
    column_ordered: bool,
    shift_by_row: bool,
    whole: bool,
) -> None:
    """Add the rows of `values` to `sums`, `squares` and `scatter`, and raise `steps`.

    `stride` leads from one row to the next, or from one column to the next if `column_ordered`.
    Arrays with an entry for each column are padded to whole vectors, and `scatter` is followed
    by spare rows. `whole` says that T holds whole numbers, which need no rounding if they fit.
    """
    lanes = instructions.lanes
    width = (size + lanes - 1) & -lanes
    with code.loop(0, n_rows, TILE_ROWS) as top:
        count = (n_rows - top).at_most(TILE_ROWS)
        random = dither + top // TILE_ROWS * (2 * width + PAIRS)
        with code.loop(0, size, lanes) as column:
            strip = _Strip(code, staged, lanes, count, size - column)
            source, row_stride = values + top * stride + column, stride
            if column_ordered:
                strip.transpose(values + column * stride + top, stride)
                source, row_stride = staged, code.integer(lanes)
            row_roots = roots and roots + top
            offsets = shift + top if shift_by_row else shift.load(column, lanes)
            strip.stage(source, row_stride, offsets, row_roots)

            strip_sums, strip_squares = strip.measure(row_roots)
            sums.increase(column, strip_sums)
            squares.increase(column, strip_squares)

            scale, step, rounded = strip.grid(strip_squares, whole)
            tile_steps.store(column, step)
            steps.store(column, steps.load(column, lanes).at_least(code.where(rounded, step, 0)))
            strip.round(scale, random, random + PAIRS + 2 * column, packed + column * STRIP_VECTORS)
        tile = _Tile(code, instructions, packed, (count + 1) >> 1, tile_steps)
        tile.multiply(scatter, size, values + (top + TILE_ROWS) * stride, pace)


@dataclass
class _Strip:
    """`count` rows of one vector each, in `staged`. Lanes from `n_columns` on are zero."""

    code: Code
    staged: Pointer
    lanes: int
    count: Value
    n_columns: Value

    def transpose(self, source: Pointer, stride: Value) -> None:
        """Copy column-ordered values to `staged`, a square at a time."""
        code, lanes = self.code, self.lanes
        # Interleaving the two halves of a list of vectors, log₂(lanes) times, transposes it.
        zipped = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        with code.loop(0, self.count, lanes) as row:
            present = code.first_lanes(self.count - row, lanes)
            vectors = []
            for k in range(lanes):
                column = source + (self.n_columns - 1).at_most(k) * stride
                column.prefetch(lanes * stride + row, level=2)
                vectors.append(column.load(row, lanes, present).astype(self.staged.dtype))
            for _ in range(lanes.bit_length() - 1):
                pairs = zip(vectors[: lanes // 2], vectors[lanes // 2 :], strict=True)
                vectors = [a.take(h, b) for a, b in pairs for h in (zipped[:lanes], zipped[lanes:])]
            for k, vector in enumerate(vectors):
                self.staged.store((row + k) * lanes, vector)

    def stage(
        self, source: Pointer, stride: Value, shift: Pointer | Value, roots: Pointer | None
    ) -> None:
        """Write roots·(source − shift) to `staged`, and then zeros to fill the last pair."""
        code, lanes = self.code, self.lanes
        present = code.first_lanes(self.n_columns, lanes)
        with code.loop(0, self.count) as row:
            vector = source.load(row * stride, lanes, present).astype(self.staged.dtype)
            vector -= shift[row] if isinstance(shift, Pointer) else shift
            if roots:
                vector *= roots[row]
            self.staged.store(row * lanes, code.where(present, vector, 0))
        self.staged.store(self.count * lanes, code.zeros(self.staged.dtype, lanes))

    def measure(self, roots: Pointer | None) -> tuple[Value, Value]:
        """Column sums and squares. In float64, even the squares of tiny columns are right."""
        code, lanes = self.code, self.lanes
        totals = [code.zeros("f8", lanes)] * (2 * _CHAINS)
        with code.loop(0, self.count, _CHAINS, carry=totals) as row:
            for k in range(_CHAINS):
                vector = self.staged.load((row + k) * lanes, lanes).astype("f8")
                totals[k] += vector * roots[(row + k).at_most(self.count - 1)] if roots else vector
                totals[_CHAINS + k] += vector * vector
        return totals[0] + totals[1], totals[2] + totals[3]

    def grid(self, squares: Value, whole: bool) -> tuple[Value, Value, Value]:
        """For each column: the factor to fixed point, the step, and whether it gets rounded."""
        one = self.code.constant([2.0**_FRACTION_BITS] * self.lanes, "f8")
        largest = 2.0 ** (127 if self.staged.dtype == "f4" else 500)
        scale = (one * _LENGTH / squares.sqrt()).at_most(largest)
        rounded = squares > (_LENGTH**2 if whole else 0)
        scale = self.code.where(rounded, scale, one).astype(self.staged.dtype)
        return scale, one / scale.astype("f8"), rounded

    def round(self, scale: Value, by_row: Pointer, by_column: Pointer, packed: Pointer) -> None:
        """Write ⌊value/step + u⌋ to `packed`, with u uniform in [0, 1), so the mean error is 0.

        The 16 bits of u are a·b + c modulo 2¹⁶, where a is drawn for the row, and an odd b and
        any c for the column. Then the u of a row are independent, and so are those of a column.
        """
        code, lanes = self.code, self.lanes
        b = by_column.load(0, lanes).view("u2") | 1
        c = by_column.load(lanes, lanes).view("u2")
        high_halves = [lane // 2 * 2 + 1 + lane % 2 * 2 * lanes for lane in range(2 * lanes)]
        with code.loop(0, (self.count + 1) >> 1) as pair:
            u = (by_row[pair].broadcast(lanes).view("u2") * b + c).view("u4")
            even, odd = (
                (self.staged.load((2 * pair + k) * lanes, lanes) * scale).astype("i4") + dither
                for k, dither in enumerate([u & 0xFFFF, u >> 16])
            )
            packed.store(pair * lanes, even.view("i2").take(high_halves, odd.view("i2")))


@dataclass
class _Tile:
    """Rounded strips of `n_pairs` vectors each, and the steps of their columns."""

    code: Code
    instructions: Instructions
    packed: Pointer
    n_pairs: Value
    steps: Pointer

    def multiply(self, scatter: Pointer, size: Value, upcoming: Pointer, pace: Value) -> None:
        """Add the tile's product to the lower triangle of `scatter`, a patch at a time.

        Meanwhile the next tile comes in from memory: each round of the inner loop asks for
        `pace` / 2^PACE_BITS more values from `upcoming`.
        """
        code, lanes = self.code, self.instructions.lanes
        fetched = [code.integer(0)]
        with code.loop(0, size, _BAND, carry=fetched) as band:
            end = (band + _BAND).at_most(size)
            with code.loop(0, end, 2 * lanes, carry=fetched) as column:
                # Beside the diagonal, the second strip would lie above it.
                below = (column + lanes).at_least(band)
                spans = {1: (column.at_least(band), below.at_most(end)), 2: (below, end)}
                for n_strips, span in spans.items():
                    with code.loop(*span, lanes // 2, carry=fetched) as row:
                        ahead = upcoming + (fetched[0] >> PACE_BITS)
                        self._patch(row, column, n_strips, scatter, size, ahead, pace)
                        fetched[0] += pace * PAIRS

    def _patch(
        self,
        row: Value,
        column: Value,
        n_strips: int,
        scatter: Pointer,
        size: Value,
        upcoming: Pointer,
        pace: Value,
    ) -> None:
        """Half a strip times `n_strips` strips, with every sum in a register."""
        code, lanes = self.code, self.instructions.lanes
        left = self.packed + (row & -lanes) * STRIP_VECTORS + (row & (lanes - 1))
        right = self.packed + column * STRIP_VECTORS
        out = [scatter + (row + i) * size + column for i in range(lanes // 2)]
        for line in out:
            for position in range(0, n_strips * lanes, CACHE_LINE // 8):
                line.prefetch(position)

        totals = [code.zeros("i4", lanes)] * (len(out) * n_strips)
        with code.loop(0, self.n_pairs, carry=totals) as pair:
            upcoming.prefetch(pair * pace >> PACE_BITS, level=2)
            lefts, rights = left + pair * lanes, right + pair * lanes
            strips = [rights.load(s * STRIP_VECTORS * lanes, lanes) for s in range(n_strips)]
            for i in range(len(out)):
                word = lefts[i].broadcast(lanes)
                for k, strip in enumerate(strips, i * n_strips):
                    totals[k] = self._add_products(totals[k], word, strip)

        # Lanes past the last column spill into the next row, to which they add zero.
        column_steps = [self.steps.load(column + s * lanes, lanes) for s in range(n_strips)]
        for i, line in enumerate(out):
            row_step = self.steps[row + i]
            for s, step in enumerate(column_steps):
                line.increase(s * lanes, totals[i * n_strips + s].astype("f8") * step * row_step)

    def _add_products(self, total: Value, left: Value, right: Value) -> Value:
        name = self.instructions.intrinsic
        if self.instructions.adds:
            return self.code.call(name, total, total, left, right)
        return total + self.code.call(name, total, left.view("i2"), right.view("i2"))
