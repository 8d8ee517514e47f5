"""Host data on another device, with array-api-strict's second device standing in for a card."""

import gc
import weakref
from functools import partial
from operator import add

import numpy as np
import pytest

from xpca._backend import CPU, Backend, backend_of, to_numpy
from xpca._backend.budget import Budget, BudgetError
from xpca._sources import Resources, Work
from xpca._sources.local import LocalSource
from xpca._sources.memory.arrays import ArrayReader
from xpca._sources.sliced import run_starts
from xpca._sources.weights import WeightedReader

strict = pytest.importorskip("array_api_strict")

WORK = Work(row_seconds=1e-6)
PIXELS = np.random.default_rng(0).integers(0, 256, (20_000, 50), np.uint8)
SUMS = PIXELS.sum(axis=0, dtype=np.float64)


class Device(Backend):
    """Records what is sent to it, and the most that it held at once."""

    tile_bytes = 64 << 10

    def __init__(self):
        super().__init__(strict, strict.Device("device1"))
        self.sent, self.log = [], []
        self.held = self.peak = 0

    def asarray(self, array, dtype=None):
        moved = super().asarray(array, dtype)
        if isinstance(array, np.ndarray):
            self.sent.append(array)
            self.log.append("send")
            self._hold(array.nbytes)
            weakref.finalize(moved, self._hold, -array.nbytes)
        return moved

    def _hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    @property
    def sent_bytes(self):
        return sum(array.nbytes for array in self.sent)


class Table(ArrayReader):
    """Like a text file: of unknown length, costly to load, and with labels."""

    def __init__(self, data, loaded_row_bytes=50):
        super().__init__(data)
        self.layout = self.layout._replace(n_rows=None, read_seconds=1e-6)
        self.loaded_row_bytes = loaded_row_bytes

    def loaders(self, rows):
        for start in range(0, len(self.array), rows):
            yield partial(self._labelled, start, min(start + rows, len(self.array)))

    def _labelled(self, start, stop):
        return self.block(start, stop)._replace(carried=range(start, stop))


@pytest.fixture
def device():
    return Device()


def source_on(device, data=PIXELS, memory=10**8):
    reader = ArrayReader(data) if hasattr(data, "shape") else data
    return LocalSource(reader, Resources(device, Budget(device, memory)))


def as_floats(block):
    return strict.astype(block.values, strict.float64)


def column_sums(source, work=WORK):
    return to_numpy(source.reduce(lambda block: strict.sum(as_floats(block), axis=0), add, work))


def test_data_that_fits_is_sent_once_in_its_own_type(device):
    source = source_on(device)
    for _ in range(3):
        np.testing.assert_array_equal(column_sums(source), SUMS)
    np.testing.assert_array_equal(source.collect(as_floats, 50, "float64", WORK), PIXELS)
    assert len(device.sent) > 4
    assert {array.dtype for array in device.sent} == {np.dtype(np.uint8)}
    assert device.sent_bytes == PIXELS.nbytes
    assert source.layout.read_seconds == 0


@pytest.mark.parametrize("memory", [50_000, 300_000, 1_050_000])
def test_data_that_does_not_fit_is_sent_in_each_pass_within_the_budget(device, memory):
    source = source_on(device, memory=memory)
    for _ in range(3):
        np.testing.assert_array_equal(column_sums(source), SUMS)
    assert device.sent_bytes == 3 * PIXELS.nbytes
    assert device.peak <= memory
    assert source.layout.read_seconds > 0


def test_the_default_budget_is_a_share_of_the_devices_free_memory(device):
    data = np.ones((40_000, 1000), np.uint8)
    device.tile_bytes, device.free_bytes = 1 << 20, lambda: 48_000_000
    source = source_on(device, data, memory=None)
    np.testing.assert_array_equal(column_sums(source), np.full(1000, 40_000))
    assert source.layout.read_seconds > 0
    assert device.held == 0


def test_a_budget_that_is_too_small_is_refused_before_any_copy(device):
    with pytest.raises(BudgetError, match=r"needs at least \d+.*Set memory to"):
        column_sums(source_on(device, memory=2000))
    assert not device.sent


def test_the_next_copy_starts_before_a_block_is_worked_on(device):
    source_on(device).map(lambda block: device.log.append("work"), lambda *_: None, WORK)
    blocks = len(device.sent)
    assert device.log == ["send", *["send", "work"] * (blocks - 1), "work"]


def test_a_transform_keeps_nothing_on_the_device(device):
    source = source_on(device)
    np.testing.assert_array_equal(source.collect(as_floats, 50, "float64", WORK), PIXELS)
    assert device.held == 0
    assert device.peak < PIXELS.nbytes / 2


def test_kept_blocks_go_with_their_source_without_the_garbage_collector(device):
    source = source_on(device)
    gc.disable()
    try:
        column_sums(source)
        assert device.held == PIXELS.nbytes
        del source
        assert device.held == 0
    finally:
        gc.enable()


def test_kept_blocks_give_way_to_a_pass_that_needs_their_room(device):
    source = source_on(device, memory=2_000_000)
    column_sums(source)
    device.peak = 0
    np.testing.assert_array_equal(column_sums(source, WORK._replace(held_bytes=1.5e6)), SUMS)
    assert device.held == 0
    assert device.sent_bytes == 2 * PIXELS.nbytes


def test_kept_blocks_are_cut_for_a_pass_with_large_rows(device):
    weights = np.arange(len(PIXELS), dtype=float)
    source = source_on(device, WeightedReader(ArrayReader(PIXELS), weights), memory=2_000_000)
    column_sums(source)
    blocks = []
    source.map(id, lambda block, _: blocks.append(block), WORK._replace(row_bytes=2000))
    assert len(blocks) > len(device.sent)
    assert device.sent_bytes == PIXELS.nbytes
    for block in blocks:
        span = slice(block.start, block.start + block.values.shape[0])
        np.testing.assert_array_equal(to_numpy(block.values), PIXELS[span])
        np.testing.assert_array_equal(block.weights, weights[span])
    assert sum(block.values.shape[0] for block in blocks) == len(PIXELS)


@pytest.mark.parametrize("step", [3, 8, 4000])
def test_samples_and_columns_of_kept_blocks_need_no_more_copies(device, step):
    source = source_on(device)
    column_sums(source)
    sample = PIXELS[run_starts(len(PIXELS), step)]
    for view, rows in [(source.sampled(step), sample), (source.transposed(), PIXELS.T)]:
        np.testing.assert_array_equal(view.collect(as_floats, rows.shape[1], "float64", WORK), rows)
    assert device.sent_bytes == PIXELS.nbytes


def test_a_source_its_sample_and_its_transpose_share_one_budget(device):
    data = PIXELS.reshape(1000, 1000)
    source = source_on(device, data, memory=2_000_000)
    sample, turned = source.sampled(8), source.transposed()
    for view, rows in [
        (sample, data[run_starts(1000, 8)]),
        (source, data),
        (turned, data.T),
        (turned, data.T),
    ]:
        np.testing.assert_array_equal(column_sums(view), rows.sum(axis=0))
    assert device.peak <= 2_000_000
    assert device.sent_bytes <= 1.125 * data.nbytes


@pytest.mark.parametrize(("memory", "passes"), [(10**7, 1), (500_000, 2)])
def test_data_of_unknown_length_is_kept_if_it_turns_out_to_fit(device, memory, passes):
    source = source_on(device, Table(PIXELS), memory)
    for _ in range(2):
        np.testing.assert_array_equal(column_sums(source), SUMS)
    assert device.sent_bytes == passes * PIXELS.nbytes
    assert device.peak <= memory


def test_labels_reach_the_sink_after_a_fit_has_kept_the_values(device):
    source, labels = source_on(device, Table(PIXELS)), []
    column_sums(source)
    source.map(id, lambda block, _: labels.extend(block.carried), WORK)
    assert labels == list(range(len(PIXELS)))


def test_the_hosts_budget_limits_what_is_loaded(device):
    source = source_on(device, Table(PIXELS, loaded_row_bytes=10_000), memory=4_000_000)
    np.testing.assert_array_equal(column_sums(source), SUMS)
    assert max(map(len, device.sent)) * 10_000 * 4 <= 4_000_000
    with pytest.raises(BudgetError, match="Reading the data needs"):
        column_sums(source_on(device, Table(PIXELS, loaded_row_bytes=10**7), memory=4_000_000))


def test_a_pass_that_fails_keeps_no_part_of_the_data(device):
    def fail_late(block):
        if block.start > 10_000:
            raise KeyboardInterrupt
        return 0

    source = source_on(device)
    with pytest.raises(KeyboardInterrupt):
        source.reduce(fail_late, add, WORK)
    np.testing.assert_array_equal(column_sums(source), SUMS)


@pytest.mark.parametrize("worker", ["home", "cpu", "other"])
def test_results_follow_the_input_wherever_the_work_is_done(backend, device, worker):
    expected = PIXELS[:2000].astype(np.float32)
    data = backend.asarray(expected)
    worker = {"home": backend_of(data), "cpu": CPU, "other": device}[worker]

    def doubled(block):
        assert worker.owns(block.values)
        return block.values * 2

    result = source_on(worker, data, memory=500_000).collect(doubled, 50, "float32", WORK)
    assert backend.holds(result)
    np.testing.assert_array_equal(to_numpy(result), 2 * expected)
