"""Copies through pinned buffers, with NumPy standing in for the card and its streams."""

import threading
from contextlib import closing

import numpy as np
import pytest

from xpca._backend.link import PinnedStream, StagingBackend, link_to

NUMBERS = np.random.default_rng(0).integers(0, 200, (700, 900))
LAYOUTS = {
    "rows": NUMBERS.astype(np.uint8),
    "columns": np.asfortranarray(NUMBERS.astype(np.float16)),
    "reversed": NUMBERS.astype(np.float32)[::-1, ::-2],
    "rows longer than a buffer": NUMBERS.reshape(3, -1),
    "one column": NUMBERS.reshape(-1, 1),
    "booleans": NUMBERS > 100,
    "repeated row": np.broadcast_to(NUMBERS[0], NUMBERS.shape),
}


class CopyingStream(PinnedStream):
    def __init__(self, card, size):
        self.card, self.buffer = card, np.empty(size, np.uint8)

    def send(self, staged, target, after):
        self._check(staged, target, after)
        target[...] = staged

    def fetch(self, source, staged, after):
        self._check(staged, source, after)
        staged[...] = source

    def _check(self, staged, on_card, after):
        assert after.wait(10)
        assert np.shares_memory(staged, self.buffer)
        assert on_card.flags.c_contiguous
        assert (on_card.dtype, on_card.shape) == (staged.dtype, staged.shape)
        self.card.copied.append(staged.nbytes)


class HostCard(StagingBackend):
    def __init__(self):
        super().__init__(np, "cpu")
        self.streams, self.copied = [], []
        self.idle = threading.Event()
        self.idle.set()

    def record_event(self):
        return self.idle

    def pinned_stream(self, size):
        self.streams.append(CopyingStream(self, size))
        return self.streams[-1]


@pytest.fixture
def card():
    return HostCard()


@pytest.fixture
def link(card):
    with closing(link_to(card, cores=3, host_bytes=200_000)) as link:
        yield link


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_block_arrives_whole_in_its_type_within_the_pinned_budget(card, link, layout):
    values = LAYOUTS[layout]
    moved = link.send(values)()
    np.testing.assert_array_equal(moved, values, strict=True)
    assert sum(card.copied) == values.nbytes
    assert sum(lane.buffer.nbytes for lane in card.streams) <= link.pinned_bytes <= 200_000


def test_a_column_ordered_block_is_not_transposed(link):
    assert link.send(LAYOUTS["columns"])().flags.f_contiguous


@pytest.mark.parametrize("rows", [2, 700])
@pytest.mark.parametrize(("stored", "sent"), [(">f4", "=f4"), (np.longdouble, "=f8")])
def test_types_that_a_card_lacks_are_converted(link, stored, sent, rows):
    moved = link.send(NUMBERS[:rows].astype(stored))()
    np.testing.assert_array_equal(moved, NUMBERS[:rows].astype(sent), strict=True)


@pytest.mark.parametrize("order", "CF")
def test_results_land_in_their_rows(link, order):
    out = np.zeros((1000, 900), np.float32)
    link.fetch(np.asarray(NUMBERS, np.float64, order), out, 100)()
    np.testing.assert_array_equal(out, np.pad(NUMBERS, ((100, 200), (0, 0))))


def test_a_copy_waits_for_earlier_work_without_holding_up_the_caller(card, link):
    card.idle.clear()
    arrival = link.send(NUMBERS)
    assert not card.copied
    card.idle.set()
    np.testing.assert_array_equal(arrival(), NUMBERS)


def test_a_failed_copy_raises_and_no_thread_outlives_the_link(card, link):
    def refuse(size):
        raise MemoryError("no pinned memory")

    card.pinned_stream = refuse
    with pytest.raises(MemoryError, match="no pinned memory"):
        link.send(NUMBERS)()
    link.close()
    assert not [thread for thread in threading.enumerate() if thread.name == "xpca"]
