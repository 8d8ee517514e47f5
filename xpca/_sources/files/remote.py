"""Inputs at URLs, read in ranges that are fetched ahead of the work."""

from __future__ import annotations

import io
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar, cast

from xpca._backend.cpu.threads import ThreadPool
from xpca._sources.files.errors import FileError, TransferError
from xpca._sources.files.input_file import InputFile, Version, digest
from xpca._sources.urls import locate, redacted, url_errors

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")

_SHORTEST_RANGE = 64 << 10
_LONGEST_RANGE = 8 << 20
_RANGES_AHEAD = 8
# Ranges are held as they arrive, and once more while the client joins their parts.
_RANGE_COPIES = 2
_SHARE_OF_BUDGET = 1 / 8
_RETRY_SECONDS = (0.2, 1, 4)
# What stores call the entries that change with an object's contents.
_TAGS = (
    "ETag",
    "etag",
    "generation",
    "blob_id",
    "LastModified",
    "Last-Modified",
    "mtime",
    "created",
)


def retried(url: str, request: Callable[..., T], *arguments: object, **options: object) -> T:
    """Make a request, and repeat it after a failure that may pass."""
    try:
        with url_errors(url):
            for seconds in _RETRY_SECONDS:
                try:
                    return request(*arguments, **options)
                except Exception as error:
                    if not _may_pass(error):
                        raise
                time.sleep(seconds)
            return request(*arguments, **options)
    except OSError as error:
        if type(error) is not OSError:
            raise
        raise TransferError(*error.args) from None


def _may_pass(error: BaseException) -> bool:
    # fsspec calls any failure to describe an HTTP address "not found", and keeps the cause.
    status = getattr(error, "status", None) or getattr(error.__cause__, "status", None)
    if isinstance(status, int):
        return status >= 500 or status in (408, 429)
    # Libraries name their errors of the network alike, but share no base class for them.
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    is_network = any(word in kinds for word in ("Connection", "Timeout", "Payload", "Transport"))
    return is_network or type(error) is OSError


class RemoteFolders:
    """What `paths` asks of a disk, for URLs."""

    def __init__(self, url: str) -> None:
        self._is_web = url.startswith(("http://", "https://"))

    def _ask(self, method: str, url: str, **options: object) -> Any:
        store, path = locate(url)
        return retried(url, getattr(store, method), path, **options)

    def glob(self, pattern: str) -> list[str]:
        path = locate(pattern)[1]
        if not set(path) & set("*" if self._is_web else "*?["):  # On the web, "?" starts a query.
            self._ask("info", pattern)
            return [pattern]
        return [pattern.replace(path, found, 1) for found in self._ask("glob", pattern)]

    def is_folder(self, url: str) -> bool:
        return url.endswith("/") if self._is_web else self._ask("info", url)["type"] == "directory"

    def names(self, url: str) -> list[str]:
        own = locate(url)[1].rstrip("/")
        paths = {path.rstrip("/") for path in self._ask("ls", url, detail=False)} - {own}
        return [path.rpartition("/")[2] for path in paths]

    def exists(self, url: str) -> bool:
        return not self._is_web and self._ask("exists", url)

    def read(self, url: str) -> bytes:
        return self._ask("cat_file", url)


class RemoteFile(InputFile):
    """`location` is the URL as it was given, and `path` lacks its credentials."""

    is_remote = True

    def __init__(self, url: str, budget_bytes: int) -> None:
        self.location, self.path = url, redacted(url)
        self.is_folder = RemoteFolders(url).is_folder(url)
        self.version, self.companions = self._current_version(), []
        copies = _RANGE_COPIES * _RANGES_AHEAD
        fitting = int(_SHARE_OF_BUDGET * budget_bytes / copies)
        self._range_bytes = max(_SHORTEST_RANGE, min(_LONGEST_RANGE, fitting))
        self.buffer_bytes = min(copies * self._range_bytes, _RANGE_COPIES * self.size)
        self._budget_bytes = budget_bytes

    def _other(self, location: str) -> InputFile:
        return RemoteFile(location, self._budget_bytes)

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _ReadAhead(self._fetch, self.size, self._range_bytes))

    def open_for_arrow(self) -> pa.NativeFile:
        import pyarrow as pa

        return pa.PythonFile(self.open(), "r")

    def _fetch(self, start: int, stop: int) -> bytes:
        store, path = locate(self.location)
        data = retried(self.location, store.cat_file, path, start=start, end=stop)
        if len(data) == self.size <= self._range_bytes:  # Simple servers send the whole file.
            return data[start:stop]
        if len(data) != stop - start:
            raise FileError("Its server doesn't send the parts that are asked for. Download it.")
        return data

    def _current_version(self) -> Version:
        store, path = locate(self.location)
        store.invalidate_cache(path)
        if self.is_folder:
            objects = retried(self.location, store.find, path, detail=True)
        else:
            objects = {"": retried(self.location, store.info, path)}
        if any(entry.get("size") is None for entry in objects.values()):
            raise TransferError(f"{self.path}: The server doesn't tell its size. Download it.")
        tags = [(name, [str(one.get(tag)) for tag in _TAGS]) for name, one in objects.items()]
        return Version(sum(entry["size"] for entry in objects.values()), digest(sorted(tags)))


class _Range(NamedTuple):
    start: int
    stop: int
    data: Future[bytes]


class _ReadAhead(io.RawIOBase):
    """A stream that fetches as far ahead as it has read in order, up to a limit.

    So a header or a footer costs one short request, and a long scan keeps many under way.
    """

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, range_bytes: int) -> None:
        self._fetch, self._size, self._range_bytes = fetch, size, range_bytes
        self._position = self._run_start = self._requested = 0
        self._ranges: deque[_Range] = deque()
        self._pool = ThreadPool(_RANGES_AHEAD)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target, first = memoryview(buffer).cast("B"), self._position
        stop = min(self._size, first + len(target))
        while (at := self._position) < stop:
            start, end, data = self._range_at(at, stop - at)
            self._position = end = min(end, stop)
            target[at - first : end - first] = memoryview(data.result())[at - start : end - start]
        return self._position - first

    def _range_at(self, at: int, wanted: int) -> _Range:
        ranges = self._ranges
        is_jump = not (ranges and ranges[0].start <= at <= self._requested)
        while ranges and (is_jump or ranges[0].stop <= at):
            ranges.popleft().data.cancel()
        if is_jump:
            self._run_start = self._requested = at
        reach = wanted + at - self._run_start
        length = max(_SHORTEST_RANGE, min(self._range_bytes, reach))
        while self._requested < min(self._size, at + reach) and len(ranges) < _RANGES_AHEAD:
            span = self._requested, min(self._size, self._requested + length)
            ranges.append(_Range(*span, self._pool.submit(partial(self._fetch, *span))))
            self._requested = span[1]
        return ranges[0]

    def close(self) -> None:
        self._pool.close(wait=False)
        self._ranges.clear()
        super().close()
