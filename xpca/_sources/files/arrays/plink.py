"""PLINK's .bed genotypes, as counts of each variant's first allele, with NaN for a missing call.

The format is two bits for each sample, one variant after another. Looking each byte up in a table
decodes it faster than the bed-reader package does, and from any file or URL.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._sources.base import Block, Loader
from xpca._sources.files.arrays.raw import RawReader
from xpca._sources.files.arrow import text_table
from xpca._sources.files.base import (
    COPY_SECONDS,
    DEFAULT_SPARE,
    FormatReader,
    dense_layout,
    held_labels,
)
from xpca._sources.files.errors import FileError
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.request import Request

_MAGIC = b"\x6c\x1b\x01"
_CALLS_PER_BYTE = 4
_COUNTS = np.array([2, np.nan, 1, 0], np.float32)
_CALLS = _COUNTS[np.arange(256)[:, None] >> 2 * np.arange(_CALLS_PER_BYTE) & 3]
_FIELDS = 6
_NAME_BYTES = 80
# Reading samples takes a read for each variant, which this many bytes repay.
_LONG_READ = 2048
# The calls, and the bytes that NumPy widens to indices to look them up.
_LOADED_BYTES_PER_CALL = 4 + 8 / _CALLS_PER_BYTE


def open_file(file: InputFile, request: Request) -> FormatReader:
    with file.open() as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise FileError("It is no PLINK file by variants. Write it with plink2 --make-bed.")
    samples = text_table(_records(file, ".fam"), ["FID", "IID"])
    names, alleles = [], []
    for chromosome, name, _, position, first, second in _records(file, ".bim"):
        names.append(f"{chromosome}:{position}:{second}:{first}" if name == "." else name)
        alleles.append(zlib.crc32(first.encode()))
    reader = _Samples(_Variants(file, len(samples), len(names)))
    reader.analysed, reader.grid_for = tuple(names), partial(_counted, np.array(alleles, "<u4"))
    reader.layout = reader.layout._replace(names=reader.analysed, grid=reader.grid_for(slice(None)))
    reader.labels = held_labels(samples)
    reader.notes = ("counts of each variant's first allele",)
    return reader


def _counted(alleles: np.ndarray, columns: np.ndarray | slice) -> str:
    """Files differ in which allele they count, which turns a column x into 2 − x."""
    return f"of counted alleles {zlib.crc32(alleles[columns].tobytes()):08x}"


def _records(file: InputFile, ending: str) -> Iterator[list[str]]:
    try:
        other = file.beside(os.path.splitext(file.location)[0] + ending)
    except FileNotFoundError:
        raise FileError(f"It needs the {ending} file of the same name beside it.") from None
    for number, line in enumerate(other.lines(), 1):
        if len(fields := line.split()) not in (0, _FIELDS):
            raise FileError(f"Line {number} of {other.path} has {len(fields)} fields, not 6.")
        if fields:
            yield fields


def _calls(packed: np.ndarray, first: int, count: int) -> np.ndarray:
    """For each row of bytes, `count` calls from the `first`."""
    packed = packed[:, first // _CALLS_PER_BYTE : -(-(first + count) // _CALLS_PER_BYTE)]
    calls = _CALLS.take(packed, axis=0, mode="clip").reshape(len(packed), -1)
    return calls[:, first % _CALLS_PER_BYTE :][:, :count]


class _Variants(RawReader):
    """Variants × samples, as the file stores them."""

    def __init__(self, file: InputFile, n_samples: int, n_variants: int) -> None:
        row_bytes = -(-n_samples // _CALLS_PER_BYTE)
        if file.size != (size := len(_MAGIC) + n_variants * row_bytes):
            raise FileError(
                f"Its .fam and .bim list {n_samples:,} samples and {n_variants:,} variants, which "
                f"take {size:,} bytes, but it has {file.size:,}. It is truncated, or not theirs."
            )
        super().__init__(file, len(_MAGIC), (n_variants, row_bytes), np.dtype(np.uint8))
        self.layout = dense_layout((n_variants, n_samples), np.float32, COPY_SECONDS)
        self.loaded_row_bytes = row_bytes + n_samples * _LOADED_BYTES_PER_CALL
        self.buffer_bytes = n_variants * _NAME_BYTES

    def decoded(self, rows: np.ndarray) -> np.ndarray:
        return _calls(rows, 0, self.layout.n_columns)

    def flipped(self) -> _Samples:
        return _Samples(self)


class _Samples(FormatReader):
    """Samples × variants. Bands of samples are held packed, and the workers decode their blocks."""

    def __init__(self, variants: _Variants) -> None:
        self._variants, (n_variants, n_samples) = variants, variants.layout[:2]
        self.layout = dense_layout((n_samples, n_variants or 0), np.float32, 2 * COPY_SECONDS)
        self.loaded_row_bytes = self.layout.n_columns * _LOADED_BYTES_PER_CALL
        self.use_spare(DEFAULT_SPARE)

    def use_spare(self, spare_bytes: float) -> None:
        n_variants, row_bytes = self._variants.shape
        # The last band is still in use while the next is read.
        fitting = (
            row_bytes if n_variants * row_bytes <= spare_bytes else spare_bytes / 2 / n_variants
        )
        self._band_bytes = int(max(1, min(fitting, _LONG_READ)))
        bands = min(2 * self._band_bytes, row_bytes)
        self.buffer_bytes = self._variants.buffer_bytes + n_variants * bands

    def loaders(self, rows: int) -> Iterator[Loader]:
        n_samples, band_rows = self.layout.n_rows or 0, self._band_bytes * _CALLS_PER_BYTE
        rows = rows - rows % _CALLS_PER_BYTE or rows
        for start in range(0, n_samples, band_rows):
            band = self._variants.stored_columns(start // _CALLS_PER_BYTE, self._band_bytes)
            count = min(band_rows, n_samples - start)
            for first in range(0, count, rows):
                yield partial(_block, band, start, first, min(rows, count - first))

    def load(self) -> Block:
        return Block(self._variants.load().values.T)

    def flipped(self) -> _Variants:
        return self._variants

    transposed = flipped


def _block(band: np.ndarray, start: int, first: int, count: int) -> Block:
    return Block(_calls(band, first, count).T, start + first)
