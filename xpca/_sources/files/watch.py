"""Notice that a file changed while it was in use, and name it in every error."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xpca._sources.files.base import FileError


class _Stamp(NamedTuple):
    size: int
    written: int
    inode: int = 0
    touched: int = 0

    def matches(self, other: _Stamp) -> bool:
        # A swap changes both. Alone, the first is a network mount's whim and the second a chmod.
        swapped = self.inode != other.inode and self.touched != other.touched
        return (self.size, self.written) == (other.size, other.written) and not swapped


class Watch:
    """A file or Zarr folder, as it was when it was opened."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.location = os.path.join(os.getcwd(), path)
        mode = os.stat(path).st_mode
        self.is_folder = stat.S_ISDIR(mode)
        if not (self.is_folder or stat.S_ISREG(mode)):
            raise ValueError(f"{path}: A pipe or device can't be read twice. Save it to a file.")
        self._stamp = self._current()
        self.size = self._stamp.size
        if not self.size:
            raise ValueError(f"{path}: The file is empty (0 bytes). Write or copy it again.")

    def _current(self) -> _Stamp:
        if not self.is_folder:
            status = os.stat(self.location)
            return _Stamp(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)
        size = digest = 0
        for folder, _, names in os.walk(self.location):
            for path in (os.path.join(folder, name) for name in names):
                status = os.stat(path)
                size += status.st_size
                digest += zlib.crc32(b"%s %d" % (os.fsencode(path), status.st_mtime_ns))
        folder_status = os.stat(self.location)
        return _Stamp(size, digest, folder_status.st_ino, folder_status.st_ctime_ns)

    def require_unchanged(self) -> None:
        try:
            unchanged = self._stamp.matches(self._current())
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise ValueError(
                f"{self.path}: The file was changed, truncated, replaced or removed while it "
                "was being read. Run the job again once nothing writes to it."
            ) from None

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Whatever a format's library raises becomes one line that names the file."""
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except ImportError as error:
            raise ImportError(f"{self.path}: {error}") from None
        except Exception as error:
            self.require_unchanged()
            if isinstance(error, FileError):
                raise ValueError(f"{self.path}: {error}") from None
            cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            raise ValueError(
                f"{self.path}: The file can't be read. It is truncated, damaged or not in the "
                f"format that its name says ({cause})."
            ) from error
