"""What an output format is, and the simplest one: .npy."""

from __future__ import annotations

import io
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, BinaryIO

import numpy as np

from xpca._errors import InputError, Message, Option
from xpca._output.atomic import PathLike
from xpca._sources.base import Block, Work
from xpca._sources.urls import redacted

if TYPE_CHECKING:
    import pyarrow as pa

KINDS = ("npy", "parquet", "csv", "tsv", "csv.gz", "tsv.gz")

Encoded = Any
"""A block of rows in a form that only its own format knows."""
Write = Callable[[Encoded], object]


@dataclass
class Format(ABC):
    """Rows of `width` numbers in a file. Workers encode the blocks, and one thread writes them."""

    kind: str
    width: int
    dtype: np.dtype
    names: tuple[str, ...] | None = None
    """None stands for x0, x1, ..."""
    carried: pa.Schema | None = None
    """The input's columns that go before the numbers."""
    diagnostics: tuple[str, ...] = ()
    """Names for the results past `width`. They go last, in float64."""
    vector_column: str | None = None
    """A name for one column of lists that holds the `width` numbers."""
    escape_formulas: bool = True
    budget: float = float("inf")
    n_escaped: int = 0
    """How many of the texts written so far were escaped."""

    @abstractmethod
    def encode(self, rows: np.ndarray, block: Block) -> Encoded:
        """The results `rows` of `block`, in the form that `writing` takes."""

    @abstractmethod
    def writing(self, file: BinaryIO) -> AbstractContextManager[Write]:
        """Gives a function to call with each encoded block, in order."""

    def disk_bytes(self, n_rows: int) -> float:
        """A low estimate of the file's size."""
        return n_rows * self.width * self.dtype.itemsize

    def added_to(self, work: Work, n_rows: int | None) -> Work:
        """`work`, with the cost of writing its rows to files of up to `n_rows`."""
        # The result, at most in float64, and its copy in the output's type.
        return work._replace(row_bytes=work.row_bytes + self.width * (8 + self.dtype.itemsize))

    def warn_if_escaped(self, path: PathLike) -> None:
        if self.n_escaped:
            cells = f"{self.n_escaped:,} cell{'s' * (self.n_escaped > 1)}"
            message = Message(
                f"Put ' before {cells} of text in {redacted(os.fspath(path))}, which a spreadsheet "
                "would run as formulas. To keep text exact, write Parquet or pass ",
                Option("escape_formulas", False),
                ".",
            )
            warnings.warn(message, stacklevel=4)

    def _cast(self, rows: np.ndarray, block: Block) -> np.ndarray:
        try:
            with np.errstate(over="raise", under="ignore"):
                return rows.astype(self.dtype, copy=False)
        except FloatingPointError:
            row, column = np.unravel_index(np.argmax(np.abs(rows)), rows.shape)
            place = f" of {block.place}" if block.place else ""
            raise InputError(
                f"Row {block.start + int(row)}{place} gives {rows[row, column]:.6g}, and "
                f"{self.dtype} ends at {np.finfo(self.dtype).max:.6g}. Write a wider type, or fit "
                "with ",
                Option("whiten", True),
                ".",
            ) from None


class Npy(Format):
    def encode(self, rows: np.ndarray, block: Block) -> np.ndarray:
        return np.ascontiguousarray(self._cast(rows, block))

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
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, fortran_order: bool = False
) -> None:
    descr = np.lib.format.dtype_to_descr(dtype)
    header = {"descr": descr, "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def kind_of(path: PathLike) -> str | None:
    """The output format that the name of `path` stands for."""
    name = redacted(os.fspath(path)).lower()
    return next((kind for kind in KINDS if name.endswith(f".{kind}")), None)


def require_kind(path: PathLike) -> str:
    if (kind := kind_of(path)) is None:
        endings = ", ".join(f".{kind}" for kind in KINDS)
        name = redacted(os.fspath(path))
        raise InputError(f"Can't tell the format of {name}. End it in one of {endings}.")
    return kind


def checked_format(kind: str, width: int, dtype: str, **settings: Any) -> Format:
    """A `Format` that is known to hold these columns."""
    format_class: type[Format] = Npy
    if kind != "npy":
        from xpca._output.tables import Parquet, Text  # Arrow takes time and memory to load.

        format_class = Parquet if kind == "parquet" else Text
    form = format_class(kind, width, np.dtype(dtype), **settings)
    if form.vector_column is not None and not (kind == "parquet" and form.vector_column):
        raise InputError(Option("vector_column"), " needs a name, and a .parquet output.")
    if form.diagnostics and kind == "npy":
        raise InputError(Option("diagnostics"), " adds named columns. Write Parquet or CSV.")
    with form.writing(io.BytesIO()):
        form.n_escaped = 0
    return form
