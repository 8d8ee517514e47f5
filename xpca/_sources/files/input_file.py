"""One input: open it, notice if it changes during the job, and name it in every error."""

from __future__ import annotations

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from xpca._errors import InputError
from xpca._sources.files.errors import FileError, TransferError
from xpca._sources.files.formats import compression_of
from xpca._sources.urls import redacted

if TYPE_CHECKING:
    import pyarrow as pa


_BUFFER_BYTES = 1 << 18


class Version(NamedTuple):
    """What tells one version of a file or folder from another."""

    size: int
    written: object
    """When the contents were written, or a store's tag for them."""
    status_changed: object = 0
    inode: int = 0

    def matches(self, other: Version) -> bool:
        # Swapping two files changes both. A chmod changes only the first, and some network
        # mounts change only the second.
        swapped = self.status_changed != other.status_changed and self.inode != other.inode
        return self[:2] == other[:2] and not swapped


class InputFile:
    """A file, or a folder such as a Zarr store, as it was when the job began."""

    is_remote = False
    buffer_bytes = 0

    def __init__(self, path: str) -> None:
        self.path = path
        self.location = os.path.join(os.getcwd(), path)
        mode = os.stat(path).st_mode
        self.is_folder = stat.S_ISDIR(mode)
        if not (self.is_folder or stat.S_ISREG(mode)):
            raise InputError(f"{path}: A pipe or device can't be read twice. Save it to a file.")
        self.version = self._current_version()
        self.companions: list[InputFile] = []

    @property
    def size(self) -> int:
        return self.version.size

    @property
    def stamp(self) -> str:
        """Text that is the same in another process while the file is unchanged."""
        return digest([file.version[:3] for file in (self, *self.companions)])

    def open(self) -> BinaryIO:
        return open(self.location, "rb", buffering=0)

    def open_for_arrow(self) -> pa.NativeFile:
        import pyarrow as pa

        return pa.OSFile(self.location)

    def decompressed(self) -> pa.NativeFile:
        import pyarrow as pa

        return pa.input_stream(self.open_for_arrow(), compression_of(self.path), _BUFFER_BYTES)

    def buffered(self) -> io.BufferedReader:
        return io.BufferedReader(self.decompressed())

    def lines(self) -> Iterator[str]:
        with self.buffered() as stream:
            yield from (line.decode().removeprefix("\ufeff") for line in stream)

    def beside(self, location: str) -> InputFile:
        """A file in the same store that belongs to this one, such as a list of its rows' names."""
        self.companions.append(self._other(location))
        return self.companions[-1]

    def _other(self, location: str) -> InputFile:
        return InputFile(location)

    def _current_version(self) -> Version:
        own = os.stat(self.location)
        if not self.is_folder:
            return Version(own.st_size, own.st_mtime_ns, own.st_ctime_ns, own.st_ino)
        root = os.path.realpath(self.location)
        paths = (os.path.join(top, name) for top, _, names in os.walk(root) for name in names)
        size = written = changed = 0
        for path in paths:
            status = os.stat(path)
            size += status.st_size
            # Sums don't depend on the order of the listing, and keep no list of the chunks.
            written += int(digest((path, status.st_mtime_ns)), 16)
            changed += status.st_ctime_ns
        return Version(size, written, changed, own.st_ino)

    def require_unchanged(self) -> None:
        try:
            unchanged = self.version.matches(self._current_version())
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise InputError(
                f"{self.path}: The file was changed, truncated, replaced or removed while it "
                "was being read. Run the job again once nothing writes to it."
            ) from None

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn whatever a format's library raises into one line that names the file."""
        try:
            yield
        except (MemoryError, PermissionError, TransferError):
            raise
        except ImportError as error:
            raise ImportError(f"{self.path}: {error}") from None
        except Exception as error:
            if isinstance(error.__context__, TransferError):
                raise error.__context__ from None  # zipfile calls any failed read damage.
            if isinstance(error, InputError) and not isinstance(error, FileError):
                raise  # It names its file already.
            self.require_unchanged()
            if isinstance(error, FileError):
                raise InputError(f"{self.path}: ", error.args[0]) from None
            cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            # A library may quote any part of a URL that has credentials.
            is_secret = self.location != redacted(self.location)
            raise InputError(
                f"{self.path}: The file can't be read. It is truncated, damaged or not in the "
                f"format that its name says ({type(error).__name__ if is_secret else cause})."
            ) from (None if is_secret else error)


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
