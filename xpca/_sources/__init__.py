"""Turn each kind of input into blocks, and run functions over them."""

from typing import Any

from xpca._backend import backend_named
from xpca._budget import Budget
from xpca._sources.arrays import ArrayReader
from xpca._sources.base import Block, Layout, Reader, Resources, Source, Work
from xpca._sources.frames import frame_reader
from xpca._sources.local import LocalSource
from xpca._sources.weights import WeightedReader, checked_weights

__all__ = ["Block", "Layout", "Reader", "Resources", "Source", "Work", "open_source"]


def open_source(
    data: Any,
    *,
    weights: Any = None,
    device: str | None = None,
    memory: int | None = None,
    progress: bool | str = False,
) -> Source:
    """A source for any supported input. A ready `Reader` is taken too."""
    if isinstance(data, Source):
        return data
    reader = open_reader(data)
    if weights is not None:
        reader = WeightedReader(reader, checked_weights(weights))
    backend = reader.layout.home if device in (None, "auto") else backend_named(str(device))
    return LocalSource(reader, Resources(backend, Budget(backend, memory), progress))


def open_reader(data: Any) -> Reader:
    if isinstance(data, Reader):
        return data
    return frame_reader(data) or ArrayReader(data)
