"""The local file system as a `Store`."""

import errno
import os
import secrets
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from xpca._backend.budget import format_size
from xpca._errors import InputError
from xpca._output.refusals import already_exists, in_use

_OPEN_FILES = "/proc/self/fd"
_OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LOCK = ".xpca-lock"


def exists(path: str) -> bool:
    return os.path.exists(path)


def files_under(folder: str) -> list[str]:
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return [file.relative_to(folder).as_posix() for file in files]


def make_folder(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)


def remove(path: str) -> None:
    Path(path).unlink(missing_ok=True)


def version(path: str | int) -> list[int | str]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]


def draft_version(file: BinaryIO) -> list[int | str]:
    file.flush()
    os.fsync(file.fileno())  # Network file systems settle the modification time here.
    return version(file.fileno())


def inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def first_bytes(path: str, count: int) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(count)


def reading(path: str) -> BinaryIO:
    return open(path, "rb")


@contextmanager
def writing(path: str, replace: bool) -> Iterator[BinaryIO]:
    """Write a draft in the same folder, and give it the name `path` once it is on disk."""
    require_place(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"{_draft_prefix()}{os.getpid()}-{secrets.token_hex(4)}.part")
    try:
        nameless = _open_nameless(target.parent)
        with open(draft, "xb") if nameless is None else open(nameless, "wb") as file:
            if target.exists():  # A private file stays private.
                os.chmod(draft if nameless is None else nameless, target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            # A link can't replace a file, so in that case the draft is named and then renamed.
            linked = nameless is not None and not target.exists()
            if nameless is not None:
                with _opened_folder(_OPEN_FILES) as open_files:
                    os.link(str(nameless), target if linked else draft, src_dir_fd=open_files)
        if not linked:
            if not replace and target.exists():
                raise already_exists(path)
            os.replace(draft, target)
        # Not every system can sync a folder, and the file is whole either way.
        with suppress(OSError), _opened_folder(str(target.parent)) as folder:
            os.fsync(folder)
    except OSError as error:
        if error.errno not in _OUT_OF_SPACE:
            raise
        advice = f"{os.strerror(error.errno)}. Free some space, or write elsewhere"
        raise OSError(error.errno, advice, path) from None
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: str) -> None:
    require_place(path)
    remove_dead_drafts(Path(os.path.realpath(path)).parent)


def require_space(path: str, size: float) -> None:
    free = shutil.disk_usage(_nearest_existing(path)).free
    if size > free:
        raise OSError(
            f"{path} needs about {format_size(size)}, and its disk has {format_size(free)} free. "
            "Free some space, or write elsewhere."
        )


@contextmanager
def locked(folder: str, name: str) -> Iterator[Callable[[], None]]:
    """The system drops this lock when its process dies. Folders made only for it are removed."""
    import filelock

    target, nearest = Path(os.path.realpath(folder)), _nearest_existing(folder)
    if not nearest.is_dir():
        raise NotADirectoryError(f"Can't write into {name}: {nearest} is a file.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"Can't write into {name}: the folder {nearest} is not writable.")
    with ExitStack() as cleanup:
        for made in (*reversed(target.parents), target)[len(nearest.parts) :]:
            cleanup.callback(_unless_in_use, made.rmdir)
        make_folder(folder)
        try:
            cleanup.enter_context(filelock.FileLock(target / _LOCK, timeout=0))
        except filelock.Timeout:
            raise in_use(name) from None
        cleanup.callback(_unless_in_use, (target / _LOCK).unlink)
        yield lambda: None


def remove_dead_drafts(folder: Path) -> None:
    """Delete the named drafts that killed processes of this host left behind."""
    for draft in folder.glob(f"{_draft_prefix()}*.part"):
        writer = draft.name.removeprefix(_draft_prefix()).partition("-")[0]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            _unless_in_use(draft.unlink)


def _unless_in_use(delete: Callable[[], None]) -> None:
    with suppress(OSError):
        delete()


def require_place(path: str) -> None:
    target = Path(os.path.realpath(path))
    if path.endswith(("/", os.sep)) or (os.path.exists(path) and not os.path.isfile(path)):
        raise InputError(f"{path} is not a regular file. Give a file's name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {path}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Can't write {path}: the folder {target.parent} is not writable.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Can't write {path}: it is read-only.")


def _nearest_existing(path: str) -> Path:
    target = Path(os.path.realpath(path))
    return next(filter(Path.exists, (target, *target.parents)))


def _draft_prefix() -> str:
    return f".xpca@{socket.gethostname()}@"


def _open_nameless(folder: Path) -> int | None:
    """A file that vanishes if its process is killed. Linux has them, on most local disks."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextmanager
def _opened_folder(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
