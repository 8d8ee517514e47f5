"""Matrices in files. Each format has its own module, which is imported only when it is needed."""

from xpca._sources.files.opening import open_files
from xpca._sources.files.reader import FilesReader
from xpca._sources.files.request import Files
from xpca._sources.files.stored import stored_reader

__all__ = ["Files", "FilesReader", "open_files", "stored_reader"]
