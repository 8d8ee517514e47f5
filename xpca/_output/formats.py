"""What an output format is, and the simplest one."""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from xpca._output.atomic import PathLike
from xpca._sources.base import Work

KINDS = ("npy", "parquet", "csv", "tsv", "csv.gz", "tsv.gz")

Write = Callable[[Any], object]


@dataclass
class Format(ABC):
    """Rows of `width` numbers in a file. Workers encode the blocks, and one thread writes them."""

    kind: str
    width: int
    dtype: np.dtype
    names: tuple[str, ...] | None = None
    """None stands for x0, x1, ..."""
    carried: Any = None
    """The `pyarrow.Schema` of the columns that go before the numbers."""
    budget: float = float("inf")
    escape_formulas: bool = False
    formulas: int = 0
    """How many texts written so far a spreadsheet would run as formulas."""

    @abstractmethod
    def encode(self, rows: np.ndarray, carried: Any) -> Any:
        """A block in the form that `writing` takes."""

    @abstractmethod
    def writing(self, file: BinaryIO) -> AbstractContextManager[Write]:
        """Gives a function to call with each encoded block, in order."""

    def check(self) -> None:
        """Refuse columns that this format can't hold."""
        with self.writing(io.BytesIO()):
            self.formulas = 0

    def disk_bytes(self, n_rows: int) -> float:
        """About the size of the numbers in a file, and rather less than more."""
        return n_rows * self.width * self.dtype.itemsize

    def added_to(self, work: Work, n_rows: int | None) -> Work:
        """`work`, with the cost of writing its rows to files of up to `n_rows`."""
        # The result, at most in float64, and its copy in the output's type.
        return work._replace(row_bytes=work.row_bytes + self.width * (8 + self.dtype.itemsize))


class Npy(Format):
    def encode(self, rows: np.ndarray, carried: Any) -> np.ndarray:
        return np.ascontiguousarray(rows)

    @contextmanager
    def writing(self, file: BinaryIO) -> Iterator[Write]:
        # NumPy pads the header so that its length doesn't depend on the count of rows.
        write_npy_header(file, (0, self.width), self.dtype)
        start = file.tell()
        yield file.write
        n_rows = (file.tell() - start) // (self.width * self.dtype.itemsize)
        file.seek(0)
        write_npy_header(file, (n_rows, self.width), self.dtype)


def write_npy_header(
    file: Any, shape: tuple[int, ...], dtype: np.dtype, fortran_order: bool = False
) -> None:
    descr = np.lib.format.dtype_to_descr(dtype)
    header = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def kind_of(path: PathLike) -> str | None:
    """The output format that the name of `path` stands for."""
    name = os.fspath(path).lower()
    return next((kind for kind in KINDS if name.endswith(f".{kind}")), None)


def require_kind(path: PathLike) -> str:
    if (kind := kind_of(path)) is None:
        endings = ", ".join(f".{kind}" for kind in KINDS)
        raise ValueError(f"Can't tell the format of {os.fspath(path)}. End it in one of {endings}.")
    return kind


def format_class(kind: str) -> type[Format]:
    if kind == "npy":
        return Npy
    from xpca._output.tables import Parquet, Text  # Arrow takes time and memory to load.

    return Parquet if kind == "parquet" else Text
