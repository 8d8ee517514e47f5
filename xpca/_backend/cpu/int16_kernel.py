"""The kernel that adds TᵀT to a float64 matrix, by way of 16-bit integers.

It takes a tile of 256 rows at a time, and

1. measures it: the sums and squares of its columns;
2. rounds it: each column is scaled until its length nears √2³¹ or a value nears 2¹⁵, and is
   rounded with dither;
3. multiplies it by itself. By the Cauchy–Schwarz inequality no sum reaches 2³¹, so the int32 sums
   are exact. An outlier coarsens only its own column of its own tile.

The instructions multiply two rows at once, so the rounded tile is packed with a pair of rows in
each 32-bit word. It lies in strips, each one vector wide and `DEPTH` vectors deep. Unsigned bytes
need no rounding, and with VNNI they are packed four rows to a word, in tiles twice as tall.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from xpca._backend.cpu.column_sums import GROUP, Totals
from xpca._backend.cpu.jit import AVX2, Code, Pointer, Symbol, Value, kernel
from xpca._backend.cpu.memory import CACHE_LINE
from xpca._backend.cpu.shifted_rows import Rows

DEPTH = 128
STRIP_VECTORS = DEPTH + 1
"""The spare vector keeps strips from falling into the same sets of the cache."""
PACE_BITS = 8
BYTE_OFFSET = 128
"""VNNI multiplies unsigned bytes by signed ones, so the right operand is less this much."""

# These leave room for rounding, which adds under 1 to a value and under √256 to a length.
_LARGEST, _LONGEST = 32750.0, 46300.0
# A tile's float32 squares have lost nothing to underflow or overflow if their sum is in this range.
_SAFE_SQUARES = 2.0**-90, 2.0**127
# Values are first scaled to fixed point, with 16 bits of fraction for the dither to act on.
_ONE = 2.0**16
# Strips of this many columns stay in the second-level cache while all others pass by.
_BAND = 512


class Instructions(NamedTuple):
    """One way of multiplying small integers, by LLVM's names."""

    needs: frozenset[str]
    lanes: int
    pairs: str
    """Multiplies pairs of 16-bit integers."""
    quads: str | None
    """Multiplies fours of bytes. Only VNNI has it, whose instructions also add to a total."""


INSTRUCTIONS = {
    "AVX-512 VNNI": Instructions(
        AVX2 | {"avx512vnni", "avx512bw"}, 16, "avx512.vpdpwssd.512", "avx512.vpdpbusd.512"
    ),
    "AVX-VNNI": Instructions(AVX2 | {"avxvnni"}, 8, "avx512.vpdpwssd.256", "avx512.vpdpbusd.256"),
    "AVX2": Instructions(AVX2, 8, "avx2.pmadd.wd", None),
}
"""The fastest comes first."""


@kernel
def add_scatter(
    code: Code,
    scatter: Pointer,
    totals_memory: Pointer,
    widest_steps: Pointer,
    packed: Pointer,
    steps: Pointer,
    peaks: Pointer,
    scales: Pointer,
    dither: Pointer,
    pace: Value,
    *part: Symbol,
    instructions: Instructions,
    whole: bool,
    rows_per_word: int,
) -> None:
    """Add the rows of `part` to `scatter` and the totals, and raise `widest_steps`.

    `scatter` is followed by spare rows. `dither` has, for each tile, a random word for each pair
    of rows and two for each padded column. `whole` says that T holds whole numbers. The
    arrays from `packed` to `scales` are working memory, of which `peaks` starts as zeros.
    """
    rows = Rows(code, instructions.lanes, *part)
    totals, tile_rows = Totals(code, totals_memory, rows.size), DEPTH * rows_per_word
    with code.loop(0, rows.n_rows, tile_rows) as top:
        tile = rows.tile(top, tile_rows)
        totals.measure(tile, GROUP * tile.stride, peaks)
        if rows_per_word == 4:
            _pack_bytes(tile, packed)
        else:
            _choose_grids(tile, totals.squares, peaks, whole, scales, steps, widest_steps)
            _round(tile, scales, dither + top // tile_rows * (2 * totals.width + DEPTH), packed)
        totals.end_tile()
        depth = (tile.n_rows + rows_per_word - 1) // rows_per_word
        product = _Product(code, instructions, rows_per_word, packed, depth, steps, pace)
        product.add_to(scatter, rows.size, upcoming=tile.values + tile_rows * rows.stride)


def _choose_grids(
    tile: Rows,
    squares: Pointer,
    peaks: Pointer,
    whole: bool,
    scales: Pointer,
    steps: Pointer,
    widest: Pointer,
) -> None:
    """Write each column's factor to fixed point, and its step. Whole numbers that fit keep 1."""
    code, lanes = tile.code, tile.lanes
    one = code.constant([_ONE], "f8")
    with code.loop(0, tile.size, lanes) as column:
        peak = peaks.load(column, lanes).astype("f8")
        peaks.store(column, code.zeros(tile.real, lanes))
        if tile.real == "f4" and not whole:
            peak = code.where(_remeasure_extremes(tile, squares, column), math.inf, peak)
        total = squares.load(column, lanes)
        finest = (total / _LONGEST**2).at_least(peak.at_most(total) / _LARGEST**2).sqrt()
        rounded = finest > (1 if whole else 0)
        scale = (one / finest).at_most(2.0 ** (127 if tile.real == "f4" else 500))
        scale = code.where(rounded, scale, one).astype(tile.real)
        step = one / scale.astype("f8")
        scales.store(column, scale)
        steps.store(column, step)
        widest.store(column, widest.load(column, lanes).at_least(code.where(rounded, step, 0)))


def _remeasure_extremes(tile: Rows, squares: Pointer, column: Value) -> Value:
    """Which columns of a strip float32 was too narrow to square. If any, square it in float64."""
    code, found = tile.code, squares.load(column, tile.lanes)
    extreme = (found < _SAFE_SQUARES[0]) | (found > _SAFE_SQUARES[1])
    extreme &= code.first_lanes(tile.size - column, tile.lanes)
    with code.when(extreme.astype("i4").sum() > 0):
        total = [code.zeros("f8", tile.lanes)]
        with code.loop(0, tile.n_rows, carry=total) as index:
            vector = tile.row(index).shifted(column).astype("f8")
            total[0] += vector * vector
        squares.store(column, total[0])
    return extreme


def _round(tile: Rows, scales: Pointer, dither: Pointer, packed: Pointer) -> None:
    """Pack ⌊value/step + u⌋, with u uniform in [0, 1), so that the mean error is zero.

    The 16 bits of u are a·b + c modulo 2¹⁶, where a is drawn for the row, and an odd b and any c
    for the column. Then the u of a row are independent, and so are those of a column.
    """
    code, lanes = tile.code, tile.lanes
    high_halves = [lane // 2 * 2 + 1 + lane % 2 * 2 * lanes for lane in range(2 * lanes)]
    with code.loop(0, tile.n_rows, GROUP) as top:
        rows, first = [tile.row(top + k) for k in range(GROUP)], top >> 1
        with code.loop(0, tile.size, lanes) as column:
            b, c = (dither.load(DEPTH + 2 * column + k, lanes).view("u2") for k in (0, lanes))
            scale, out = scales.load(column, lanes), packed + column * STRIP_VECTORS + first * lanes
            for k in range(GROUP // 2):
                u = (dither[first + k].broadcast(lanes).view("u2") * (b | 1) + c).view("u4")
                even = (rows[2 * k].shifted(column) * scale).astype("i4") + (u & 0xFFFF)
                odd = (rows[2 * k + 1].shifted(column) * scale).astype("i4") + (u >> 16)
                out.store(k * lanes, even.view("i2").take(high_halves, odd.view("i2")))


def _pack_bytes(tile: Rows, packed: Pointer) -> None:
    """Pack the values as they are, without their shift."""
    code, lanes = tile.code, tile.lanes
    with code.loop(0, tile.n_rows, 4) as top:
        rows = [tile.row(top + k) for k in range(4)]
        with code.loop(0, tile.size, lanes) as column:
            a, b, c, d = (row.stored(column).astype("u4") << 8 * k for k, row in enumerate(rows))
            packed.store(column * STRIP_VECTORS + (top >> 2) * lanes, a | b | c | d)


@dataclass
class _Product:
    """A packed tile times itself."""

    code: Code
    instructions: Instructions
    rows_per_word: int
    packed: Pointer
    depth: Value
    steps: Pointer
    pace: Value
    """Each round of the inner loop fetches `pace` / 2^PACE_BITS values of the next tile."""

    def add_to(self, scatter: Pointer, size: Value, upcoming: Pointer) -> None:
        """Cover the lower triangle with patches, while the next tile comes in from memory."""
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
                        out = [scatter + (row + i) * size + column for i in range(lanes // 2)]
                        ahead = upcoming + (fetched[0] >> PACE_BITS)
                        self._add_patch(out, row, column, n_strips, ahead)
                        fetched[0] += self.pace * DEPTH

    def _add_patch(
        self, out: list[Pointer], row: Value, column: Value, n_strips: int, upcoming: Pointer
    ) -> None:
        """Half a strip times `n_strips` strips, with every sum in a register."""
        code, lanes = self.code, self.instructions.lanes
        for line in out:
            for position in range(0, n_strips * lanes, CACHE_LINE // 8):
                line.prefetch(position, level=2)
        left = self.packed + (row & -lanes) * STRIP_VECTORS + (row & (lanes - 1))
        right = self.packed + column * STRIP_VECTORS
        totals = [code.zeros("i4", lanes)] * (len(out) * n_strips)
        with code.loop(0, self.depth, carry=totals) as word:
            upcoming.prefetch(word * self.pace >> PACE_BITS)
            lefts, rights = left + word * lanes, right + word * lanes
            strips = [rights.load(s * STRIP_VECTORS * lanes, lanes) for s in range(n_strips)]
            if self.rows_per_word == 4:
                strips = [(strip.view("u1") ^ BYTE_OFFSET).view("i4") for strip in strips]
            for i in range(len(out)):
                repeated = lefts[i].broadcast(lanes)
                for k, strip in enumerate(strips, i * n_strips):
                    totals[k] = self._multiply_add(totals[k], repeated, strip)

        # Lanes past the last column spill into the next row, to which they add zero.
        for s in range(n_strips):
            step = self.steps.load(column + s * lanes, lanes)
            terms = (total.astype("f8") * step for total in totals[s::n_strips])
            # A load would wait for an earlier store that is a multiple of 4,096 bytes away.
            sums = [
                line.load(s * lanes, lanes) + term * self.steps[row + i]
                for i, (line, term) in enumerate(zip(out, terms, strict=True))
            ]
            for line, value in zip(out, sums, strict=True):
                line.store(s * lanes, value)

    def _multiply_add(self, total: Value, left: Value, right: Value) -> Value:
        _, _, pairs, quads = self.instructions
        name = f"llvm.x86.{pairs if self.rows_per_word == 2 else quads}"
        if quads:
            return self.code.call(name, total, total, left, right)
        return total + self.code.call(name, total, left.view("i2"), right.view("i2"))
