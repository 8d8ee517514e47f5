"""Files that appear whole or not at all."""

import errno
import os
import secrets
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

from xpca._backend.budget import format_size
from xpca._errors import Message, Option

PathLike = str | os.PathLike[str]

_OPEN_FILES = "/proc/self/fd"
_WRITE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_write(path: PathLike, replace: bool = True) -> Iterator[BinaryIO]:
    """A file to write, which becomes `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    _require_place(path)
    draft = target.with_name(f"{_draft_prefix()}{os.getpid()}-{secrets.token_hex(4)}.part")
    try:
        nameless = _open_nameless(target.parent)
        with open(draft, "xb") if nameless is None else open(nameless, "wb") as file:
            if target.exists():  # A private file stays private.
                os.chmod(draft if nameless is None else nameless, target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            # A link can't replace a file, so that takes the draft's name for a moment.
            direct = nameless is not None and not target.exists()
            if nameless is not None:
                with _folder(_OPEN_FILES) as open_files:
                    os.link(str(nameless), target if direct else draft, src_dir_fd=open_files)
        if not direct:
            if not replace:
                _require_absent(path)
            os.replace(draft, target)
        # Not every system can sync a folder, and the file is whole either way.
        with suppress(OSError), _folder(target.parent) as folder:
            os.fsync(folder)
    except OSError as error:
        if error.errno not in _WRITE_FAULTS:
            raise
        advice = f"{os.strerror(error.errno)}. Free some space, or write elsewhere"
        raise OSError(error.errno, advice, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), replace: bool = True) -> None:
    """Refuse now what would stop `whole_file(path)` after the long work."""
    protect_inputs([path], inputs)
    _require_place(path)
    if not replace:
        _require_absent(path)
    remove_dead_drafts(Path(os.path.realpath(path)).parent)


def protect_inputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of `inputs` by any name, or lies inside one."""
    protected = {_identity(path): os.fspath(path) for path in inputs}
    protected.pop(None, None)
    for output in outputs:
        target = Path(os.path.realpath(output))
        for place in (target, *target.parents):
            if (found := protected.get(_identity(place))) is not None:
                raise ValueError(
                    f"Writing {os.fspath(output)} would overwrite the input {found}. "
                    "Choose another output."
                )


def require_space(path: PathLike, size: float) -> None:
    target = Path(os.path.realpath(path))
    free = shutil.disk_usage(next(filter(Path.exists, (target, *target.parents)))).free
    if size > free:
        raise OSError(
            f"{os.fspath(path)} needs about {format_size(size)}, and its disk has "
            f"{format_size(free)} free. Free some space, or write elsewhere."
        )


def remove_dead_drafts(folder: Path) -> None:
    """Delete what killed processes of this host left, where drafts need a name."""
    for draft in folder.glob(f"{_draft_prefix()}*.part"):
        writer = draft.name.removeprefix(_draft_prefix()).partition("-")[0]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            with suppress(OSError):
                draft.unlink()


def _require_place(path: PathLike) -> None:
    name, target = os.fspath(path), Path(os.path.realpath(path))
    if name.endswith(("/", os.sep)) or (os.path.exists(path) and not os.path.isfile(path)):
        raise ValueError(f"{name} is not a regular file. Give a file's name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Can't write {name}: there is no folder {target.parent}.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"Can't write {name}: the folder {target.parent} is not writable.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Can't write {name}: it is read-only.")


def _require_absent(path: PathLike) -> None:
    if os.path.exists(path):
        raise FileExistsError(
            Message(f"{os.fspath(path)} already exists. Pass ", Option("force"), " to replace it.")
        )


def _identity(path: PathLike) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _draft_prefix() -> str:
    return f".xpca@{socket.gethostname()}@"


def _open_nameless(folder: Path) -> int | None:
    """A file that even a kill leaves no trace of. Linux has them, on most local file systems."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


@contextmanager
def _folder(path: PathLike) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
