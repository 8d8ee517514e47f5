"""Cut delimited text into runs of whole records, so that threads can parse them at once.

Arrow's own streaming reader parses in one thread, reads ahead beyond any budget, stops at rows of
empty cells, and can't tell on which line a row starts.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xpca._sources.files.errors import FileError
from xpca._sources.files.formats import compression_of
from xpca._sources.files.input_file import InputFile

_SKIP_BYTES = 1 << 16


class Text:
    """The bytes of a text file, decompressed and in UTF-8."""

    def __init__(self, file: InputFile, encoding: str) -> None:
        self._stored = file.open_for_arrow()
        self._size = file.size
        stream = pa.input_stream(self._stored, compression_of(file.path))
        encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self._stream = pa.transcoding_input_stream(stream, encoding, "utf-8")

    def read(self, size: int) -> bytes:
        return self._stream.read(size)

    @property
    def share_read(self) -> float:
        return self._stored.tell() / self._size

    def __enter__(self) -> Text:
        return self

    def __exit__(self, *error: object) -> None:
        self._stream.close()


class Run(NamedTuple):
    """Records that are not blank."""

    text: bytes | memoryview
    lines: np.ndarray
    """The line of the file on which each record starts."""
    longest: int
    has_breaks: bool
    """Whether a quoted field may hold a line break."""


class Splitter:
    def __init__(self, delimiter: str, newline: bytes, padded: bool, longest_record: int) -> None:
        self.newline, self.longest_record = newline, longest_record
        self.blank_bytes = b' \t\r\n"' + delimiter.encode()
        self._is_blank = np.isin(np.arange(256), list(self.blank_bytes))
        # A quote opens a field only at its start: elsewhere it is a character, as in 5" disk.
        mark = re.escape(delimiter.encode())
        opens = b'(?<![^%s\r\n]")' % mark + (b'|(?<=%s ")' % mark if padded else b"")
        self.quoted = re.compile(b'"(?:%s)(?:[^"]++|"")*+(?:"|\\Z)' % opens)

    def runs(self, text: Text, skip_lines: int, rows: int, size: int) -> Iterator[Run]:
        """Runs of at most `rows` records, from reads of `size` bytes."""
        rest, line = self._after(text, skip_lines), skip_lines + 1
        more = b"?"
        while more:
            more = text.read(max(size - len(rest), len(rest), 1))
            data = rest + (more or self.newline) if rest or not more else more
            breaks = _places(data, self.newline)
            last_lines = self._last_lines(data, breaks)
            ends = breaks[last_lines] + 1
            lines = line + np.append(0, last_lines + 1)
            yield from self._cut(data, np.append(0, ends), lines, rows)
            rest, line = data[ends[-1] if len(ends) else 0 :], int(lines[-1])
            if len(rest) > (self.longest_record if more else 0):
                raise FileError(
                    f"Line {line} never ends: a quote is left open, or the file is truncated."
                )

    def requoted(self, text: bytes | memoryview) -> bytes:
        """With the space before an opening quote moved inside, where Arrow expects it."""
        return re.sub(
            b"( ?)(%s)" % self.quoted.pattern, lambda match: b'"' + match[1] + match[2][1:], text
        )

    def _after(self, text: Text, lines: int) -> bytes:
        """Skip `lines`, and return what was read beyond them."""
        data = text.read(_SKIP_BYTES).removeprefix(codecs.BOM_UTF8)
        while data and (count := data.count(self.newline)) < lines:
            lines -= count
            data = text.read(_SKIP_BYTES)
        return data.split(self.newline, lines)[-1]

    def _last_lines(self, data: bytes, breaks: np.ndarray) -> np.ndarray:
        """The indices of the line breaks that are outside quotes."""
        if b'"' not in data:
            return np.arange(len(breaks))
        spans = (end for match in self.quoted.finditer(data) for end in match.span())
        bounds = np.fromiter(spans, np.int64)
        return np.flatnonzero(np.searchsorted(bounds, breaks, "right") % 2 == 0)

    def _cut(self, data: bytes, bounds: np.ndarray, lines: np.ndarray, rows: int) -> Iterator[Run]:
        starts, ends, raw = bounds[:-1], bounds[1:], np.frombuffer(data, np.uint8)
        filled = ~(
            self._is_blank[raw[starts]] & self._is_blank[raw[np.minimum(starts + 1, ends - 1)]]
        )
        for index in np.flatnonzero(~filled):
            filled[index] = bool(data[starts[index] : ends[index]].strip(self.blank_bytes))
        kept = np.flatnonzero(filled)
        for part in np.array_split(kept, -(-len(kept) // rows)) if len(kept) else ():
            text: bytes | memoryview = memoryview(data)[starts[part[0]] : ends[part[-1]]]
            if part[-1] - part[0] >= len(part):
                text = b"".join(data[starts[index] : ends[index]] for index in part)
            has_breaks = lines[-1] - lines[0] > len(starts)
            yield Run(text, lines[part], int((ends[part] - starts[part]).max()), has_breaks)


def _places(data: bytes, byte: bytes) -> np.ndarray:
    """Where `byte` is, found in pieces that stay in the cache."""
    raw, piece = np.frombuffer(data, np.uint8), 1 << 18
    starts = range(0, len(raw), piece)
    return np.concatenate([np.flatnonzero(raw[at : at + piece] == byte[0]) + at for at in starts])
