"""How many rows go in a block, and how many blocks are worked on at once."""

import math
from typing import NamedTuple

from xpca._sources.base import Reader, Resources, Source, Work

# A shorter pass gains less from threads than it costs to start them.
_THREADS_FROM_SECONDS = 1e-3
# Each worker gets several blocks, so that faster cores can take more of them.
_BLOCKS_PER_WORKER = 4
# A block should take this many times as long as starting it and merging its result.
_OVER_FIXED_COST = 40
_CALLS_PER_BLOCK = 50
# A result is mapped, zeroed, widened and merged.
_SWEEPS_PER_RESULT = 12
# Blocks are short, since an interrupt waits for them and the progress bar moves with them.
_LONGEST_SECONDS = 0.5
# Blocks of this size stay in the last-level cache, and the allocator reuses their memory.
_TILES_PER_BLOCK = 4
_FEWEST_ROWS = 8
# A worker holds a float32 sum, its float64 total and a finished result. A merge holds three.
_RESULTS_PER_WORKER = 2.5
_RESULTS_PER_MERGE = 2
# The shifted tile and its temporaries, in float64.
_SCRATCH_BYTES_PER_ENTRY = 24
_TALLEST_TILE = 512


class Schedule(NamedTuple):
    rows: int
    workers: int


def least_bytes(work: Work, n_columns: int) -> float:
    """The memory that `work` needs with one worker and the smallest blocks."""
    results = (_RESULTS_PER_WORKER + _RESULTS_PER_MERGE) * work.result_bytes
    row = 3 * work.row_bytes + work.dense_tiles * _SCRATCH_BYTES_PER_ENTRY * n_columns
    # With blocks much smaller than their results, a pass would do little but merge.
    return work.held_bytes + results + max(_FEWEST_ROWS * row, work.result_bytes)


def affordable_workers(source: Source, work: Work) -> int:
    """About how many workers' partial results fit the budget."""
    least = least_bytes(work, source.layout.n_columns) + source.buffer_bytes
    extra = (source.resources.budget.limit - least) // (_RESULTS_PER_WORKER * work.result_bytes)
    return int(max(1, min(source.resources.backend.threads, 1 + extra)))


def reading_bytes(reader: Reader) -> float:
    """The memory that reading needs with one worker and the smallest blocks."""
    return reader.buffer_bytes + 3 * _FEWEST_ROWS * reader.loaded_row_bytes


def schedule(reader: Reader, resources: Resources, work: Work, copied: bool) -> Schedule:
    """The fastest schedule within the budget. `copied` blocks are sent to another device."""
    backend, budget, layout = resources.backend, resources.budget, reader.layout
    row_bytes = work.row_bytes + reader.loaded_row_bytes + copied * layout.row_bytes
    scratch = work.dense_tiles * _SCRATCH_BYTES_PER_ENTRY * layout.n_columns
    largest_scratch = max(6 * backend.tile_bytes, _TALLEST_TILE * scratch)

    def footprint(rows: int, workers: int) -> float:
        results = (_RESULTS_PER_WORKER * workers + _RESULTS_PER_MERGE) * work.result_bytes
        # One block more is queued, and one is with the sink.
        blocks = (workers + 2) * rows * row_bytes + workers * min(rows * scratch, largest_scratch)
        return work.held_bytes + reader.buffer_bytes + results + blocks

    rows, workers = _fastest(reader, resources, work, row_bytes)
    if reader.natural_rows > rows and budget.allows(footprint(reader.natural_rows, workers)):
        rows = reader.natural_rows
    while not budget.allows(footprint(rows, workers)):
        if workers > 1 and not budget.allows(footprint(min(rows, _TALLEST_TILE), workers)):
            workers -= 1
        elif rows > _FEWEST_ROWS:
            rows = max(_FEWEST_ROWS, rows // 2)
        else:
            budget.require(footprint(rows, workers), "This job")
    return Schedule(rows, workers)


def _fastest(reader: Reader, resources: Resources, work: Work, row_bytes: float) -> Schedule:
    backend, n_rows = resources.backend, reader.layout.n_rows
    row_seconds = work.row_seconds + reader.layout.read_seconds
    if n_rows is not None and n_rows * row_seconds < _THREADS_FROM_SECONDS:
        return Schedule(max(1, n_rows), 1)
    workers, rates = backend.threads if resources.threaded else 1, backend.rates
    fixed_bytes = _SWEEPS_PER_RESULT * work.result_bytes + work.operand_bytes
    fixed_seconds = _CALLS_PER_BLOCK * rates.call_seconds + fixed_bytes / rates.bandwidth
    worthwhile = _OVER_FIXED_COST * fixed_seconds / (row_seconds * workers)
    rows = max(worthwhile, _LONGEST_SECONDS / (row_seconds * workers))
    if row_bytes:
        largest = max(
            _TILES_PER_BLOCK * backend.tile_bytes, 8 * work.result_bytes, work.operand_bytes
        )
        rows = min(rows, largest / row_bytes)
    rows = max(rows, _FEWEST_ROWS)
    if n_rows is None:
        return Schedule(int(rows), workers)
    rounds = math.ceil(n_rows / (rows * workers))
    if workers > 1:
        rounds = max(rounds, min(_BLOCKS_PER_WORKER, int(n_rows / (worthwhile * workers))))
    return Schedule(math.ceil(n_rows / (rounds * workers)), workers)
