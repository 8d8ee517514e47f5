"""The rows and bytes of each record batch, which Arrow tells only after it has read the batch.

They come from the FlatBuffers metadata that Arrow's Message.fbs and File.fbs define.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from xpca._sources.files.errors import FileError

FILE_MAGIC = b"ARROW1"
_CONTINUATION = b"\xff" * 4
_RECORD_BATCH = 3
# The numbers of the fields of a Message, a RecordBatch and a Footer.
_HEADER_TYPE, _HEADER, _BODY_LENGTH = 1, 2, 3
_LENGTH, _BUFFERS, _COMPRESSION = 0, 2, 3
_RECORD_BATCHES = 3
_TRUNCATED = "The file is truncated or damaged. Write or copy it again."


class BatchSize(NamedTuple):
    rows: int
    decoded_bytes: int
    is_compressed: bool


class _Table(NamedTuple):
    data: bytes
    at: int

    @classmethod
    def root(cls, data: bytes) -> _Table:
        return cls(data, _number("I", data, 0))

    def place(self, field: int) -> int:
        """Where the field is, or 0 if it is absent."""
        fields, entry = self.at - _number("i", self.data, self.at), 4 + 2 * field
        offset = entry < _number("H", self.data, fields) and _number("H", self.data, fields + entry)
        return offset and self.at + offset

    def number(self, field: int, kind: str) -> int:
        return (place := self.place(field)) and _number(kind, self.data, place)

    def table(self, field: int) -> _Table:
        return _Table(self.data, self.place(field) + self.number(field, "I"))

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        start = self.table(field).at + 4
        size = self.place(field) and _number("I", self.data, start - 4) * struct.calcsize(form)
        return struct.iter_unpack(form, self.data[start : start + size])


def _number(kind: str, data: bytes, at: int) -> int:
    return struct.unpack_from("<" + kind, data, at)[0]


def batch_sizes(stream: BinaryIO, size: int) -> list[BatchSize]:
    def read(start: int, count: int) -> bytes:
        if not 0 <= start <= start + count <= size:
            raise FileError(_TRUNCATED)
        stream.seek(start)
        return stream.read(count)

    def message_at(start: int) -> tuple[int, BatchSize | None]:
        """Where the next message starts, and this one's size if it is a record batch."""
        start += 4 * (read(start, 4) == _CONTINUATION)
        if not (length := _number("i", read(start, 4), 0)):
            return size, None
        message, body = _Table.root(read(start + 4, length)), start + 4 + length
        stored = message.number(_BODY_LENGTH, "q")
        if not 0 <= stored <= size - body:
            raise FileError(_TRUNCATED)
        if message.number(_HEADER_TYPE, "B") != _RECORD_BATCH:
            return body + stored, None
        batch, decoded = message.table(_HEADER), stored
        if is_compressed := bool(batch.place(_COMPRESSION)):  # Each buffer starts with its size.
            buffers = [(body + at, count) for at, count in batch.structs(_BUFFERS, "<qq") if count]
            decoded = sum(max(count, _number("q", read(at, 8), 0)) for at, count in buffers)
        return body + stored, BatchSize(batch.number(_LENGTH, "q"), decoded, is_compressed)

    if read(0, len(FILE_MAGIC)) == FILE_MAGIC:
        end = size - len(FILE_MAGIC) - 4
        length = _number("i", read(end, 4), 0)
        blocks = _Table.root(read(end - length, length)).structs(_RECORD_BATCHES, "<qi4xq")
        return [batch for start, *_ in blocks if (batch := message_at(start)[1])]
    start, batches = 0, []
    while start < size:
        start, batch = message_at(start)
        batches += [batch] if batch else []
    return batches
