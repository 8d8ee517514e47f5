"""Classic netCDF files, and open netCDF variables. netCDF-4 files are read as the HDF5 they are."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from xpca._sources.files.arrays.chunked import Box
from xpca._sources.files.arrays.tree import tree_reader
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, optional_library
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request

_LOCK = threading.RLock()  # The netCDF library is not safe for threads.


class Variable:
    """The stored values of a variable of netCDF4 or SciPy, presented as h5py would."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dimensions = variable, variable.shape, variable.dimensions
        self.chunks = None
        if hasattr(variable, "ncattrs"):
            self.dtype = np.dtype(variable.dtype)
            self.attrs = {name: variable.getncattr(name) for name in variable.ncattrs()}
            if isinstance(chunks := variable.chunking(), list):
                self.chunks = tuple(chunks)
        else:
            self.dtype, self.attrs = variable.data.dtype, vars(variable)

    def __getitem__(self, box: Box) -> np.ndarray:
        variable = self._variable
        if not hasattr(variable, "ncattrs"):
            return variable.data[box].copy()
        with _LOCK:
            mask, scale = variable.mask, variable.scale
            variable.set_auto_maskandscale(False)
            try:
                return variable[box]
            finally:  # The variable may be the caller's.
                variable.set_auto_mask(mask)
                variable.set_auto_scale(scale)


def classic_reader(file: InputFile, request: Request) -> FormatReader:
    if file.is_remote:
        raise FileError("Classic netCDF can't be read from a URL. Copy it, or save it as netCDF-4.")
    # The netCDF library would read the missing end of a file as zeros. SciPy notices as it maps
    # the variables, but knows only the first two versions of the format.
    with file.open() as stream:
        if stream.read(4) != b"CDF\x05":
            netcdf_file(file.location, mmap=True).close()
    with _variables(file) as variables:
        if file.size < sum(np.prod(one.shape) * one.dtype.itemsize for one in variables.values()):
            raise FileError("The file is truncated. Write or copy it again.")
    return tree_reader(partial(_variables, file), request)


@contextmanager
def _variables(file: InputFile) -> Iterator[dict[str, Variable]]:
    with _LOCK:
        dataset = optional_library("netCDF4", "netcdf").Dataset(file.location)
        variables = {name: Variable(variable) for name, variable in dataset.variables.items()}
    try:
        yield variables
    finally:
        with _LOCK:
            dataset.close()
