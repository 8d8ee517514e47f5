"""Turn each kind of input into blocks, and run functions over them."""

from xpca._sources.base import Block, Layout, NoRowsError, Reader, Resources, Source, Storage, Work
from xpca._sources.opening import open_reader, open_source

__all__ = [
    "Block",
    "Layout",
    "NoRowsError",
    "Reader",
    "Resources",
    "Source",
    "Storage",
    "Work",
    "open_reader",
    "open_source",
]
