"""A JSON header and named arrays in one uncompressed .npz file. Nothing in it is a pickle."""

import json
import math
import os
import tokenize
import zipfile
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from xpca._backend import CPU
from xpca._backend.budget import Budget, BudgetError
from xpca._output.atomic import PathLike, store_of
from xpca._output.formats import write_npy_header
from xpca._sources.urls import redacted

_HEADER = "header"
_ZIP_NAME_OFFSET = 30
# What zipfile, NumPy and json raise on bytes that make no sense.
_DAMAGE = (
    zipfile.BadZipFile,
    tokenize.TokenError,
    EOFError,
    LookupError,
    NotImplementedError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
)


class DamagedError(ValueError):
    """The file is not an intact archive. The message completes "it is damaged: ..."."""


def write_archive(file: BinaryIO, header: Any, arrays: Mapping[str, np.ndarray]) -> None:
    """Unlike `np.savez`, this copies no contiguous array, so it fits in any memory budget."""
    text = np.array(json.dumps(header).encode())
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in {_HEADER: text, **arrays}.items():
            if array.dtype.hasobject:
                raise ValueError(f"The array {name!r} holds Python objects, and can't be saved.")
            fortran = bool(array.flags.f_contiguous and not array.flags.c_contiguous)
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                write_npy_header(member, array.shape, array.dtype, fortran)
                member.write(array.ravel("F" if fortran else "C").view(np.uint8).data)


def is_archive(path: PathLike) -> bool:
    """Whether `path` is one file that starts as an archive does, even if it is cut short."""
    store, name = store_of(path)
    first_member = f"{_HEADER}.npy".encode()
    start = store.first_bytes(name, _ZIP_NAME_OFFSET + len(first_member))
    return start.startswith(b"PK\3\4") and start[_ZIP_NAME_OFFSET:] == first_member


def read_archive(path: PathLike, skip: str | None = None) -> tuple[Any, dict[str, np.ndarray]]:
    """The header and the arrays, but for those whose names start with `skip`."""
    store, name = store_of(path)
    with store.reading(name) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = [
                    member
                    for member in archive.infolist()
                    if not (skip and member.filename.startswith(skip))
                ]
                size = sum(member.file_size for member in members)
                if any(member.compress_type != zipfile.ZIP_STORED for member in members):
                    raise ValueError("its arrays are compressed")
                if size > os.fstat(file.fileno()).st_size:
                    raise ValueError("it claims more bytes than it holds")
                Budget(CPU).require(size, f"Reading {redacted(name)}", "use a larger machine")
                arrays = {
                    member.filename.removesuffix(".npy"): _read_array(archive, member)
                    for member in members
                }
            if _HEADER not in arrays:
                raise ValueError("it has no header")
            return json.loads(arrays.pop(_HEADER).item()), arrays
        except BudgetError:
            raise
        except _DAMAGE as error:
            raise DamagedError(str(error) or "it ends early") from None


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        # NumPy allocates what the header claims. An exact size also has zipfile check the CRC.
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError(f"{member.filename} is not in version 1.0 of the .npy format")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"the size of {member.filename} doesn't match its shape {shape}")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
