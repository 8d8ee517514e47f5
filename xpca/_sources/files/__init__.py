"""Matrices in files.

`opening` turns a `Files` request into a `FilesReader`, which has one `Shard` for each file. A shard
wraps the reader of its format, from the module that `formats` names, imported on first use.
"""

from xpca._sources.files.arrays.handles import stored_reader
from xpca._sources.files.opening import open_files
from xpca._sources.files.reader import FilesReader
from xpca._sources.files.request import Files

__all__ = ["Files", "FilesReader", "open_files", "stored_reader"]
