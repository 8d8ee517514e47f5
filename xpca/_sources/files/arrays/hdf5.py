"""HDF5 files, among them AnnData's .h5ad, Cell Ranger's .h5, netCDF-4 and MATLAB 7.3."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from xpca._sources.files.arrays.chunked import chunk_bytes
from xpca._sources.files.arrays.tree import Node, tree_reader
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, optional_library
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request

_PLUGINS = {307: "bzip2", 32001: "Blosc", 32004: "LZ4", 32015: "Zstandard", 32026: "Blosc2"}


def open_file(file: InputFile, request: Request) -> FormatReader:
    with file.open() as stream:
        start = stream.read(16)
    if start.startswith(b"MATLAB 5"):
        raise FileError("It is in MATLAB's older format. Save it with -v7.3, or as CSV.")
    if start.startswith(b"CDF"):
        from xpca._sources.files.arrays.netcdf import classic_reader

        return classic_reader(file, request)
    opener = _Opener(file)
    reader = tree_reader(opener, request)
    with opener() as root:
        node = root[reader.key]
        arrays = [node] if hasattr(node, "shape") else list(node.values())
        for array in filter(lambda array: hasattr(array, "chunks"), arrays):
            require_filters(array)
            opener.cache_bytes = max(opener.cache_bytes, chunk_bytes(array))
    return reader


def require_filters(dataset: Node) -> None:
    """Refuse a dataset whose compression HDF5 can't undo, which it would report as damage."""
    import h5py

    _load_plugins()
    properties = dataset.id.get_create_plist()
    for code, *_, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise ImportError(
                f"It is compressed with {_PLUGINS.get(code) or name.decode() or code}, which "
                "h5py lacks. Install hdf5plugin, or set HDF5_PLUGIN_PATH."
            )


@cache
def _load_plugins() -> None:
    with suppress(ImportError):
        import hdf5plugin  # noqa: F401  (Importing it registers its filters.)


class _Opener:
    # Each chunk is read once, so the cache need hold only one. But HDF5 reads a chunk that
    # doesn't fit there a row at a time, which is up to fifty times slower.
    cache_bytes = 0

    def __init__(self, file: InputFile) -> None:
        self._file = file

    @contextmanager
    def __call__(self) -> Iterator[Node]:
        h5py, file = optional_library("h5py", "hdf5"), self._file
        _load_plugins()
        with ExitStack() as stack:
            stored = stack.enter_context(file.open()) if file.is_remote else file.location
            yield stack.enter_context(h5py.File(stored, "r", rdcc_nbytes=self.cache_bytes))
