"""Whatever fsspec reaches by URL, such as S3, as a `Store`.

Files pass through the temporary folder, since .npy and .zip headers are rewritten at the end.
"""

import errno
import io
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import sleep
from typing import Any, BinaryIO

from xpca._errors import InputError
from xpca._output.refusals import already_exists, in_use
from xpca._sources.urls import locate, redacted, url_errors

# S3 takes up to 10,000 parts, of 5 MiB or more.
_PART_BYTES = 5 << 20
_MOST_PARTS = 9000
_RENEWAL_SECONDS = 10.0
_RENEWALS_UNTIL_EXPIRY = 3


def _call(method: str, url: str, *arguments: object) -> Any:
    store, path = locate(url)
    with url_errors(url):
        return getattr(store, method)(path, *arguments)


def exists(path: str) -> bool:
    # fsspec's own `exists` takes a failed request for an absent file.
    try:
        _call("info", path)
    except FileNotFoundError:
        return False
    return True


def files_under(folder: str) -> list[str]:
    root = locate(folder)[1]
    return [path[len(root) :].lstrip("/") for path in _call("find", folder)]


def make_folder(folder: str) -> None:
    # Object stores have no folders, and may refuse the look at the bucket that this takes.
    with suppress(PermissionError):
        _call("makedirs", folder, True)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        _call("rm_file", path)


def version(path: str) -> list[int | str]:
    info = _call("info", path)
    mark = next((info[key] for key in ("ETag", "etag", "blob_id", "mtime") if key in info), "")
    return [info["size"], str(mark)]


def draft_version(file: BinaryIO) -> list[int | str]:
    return [file.seek(0, io.SEEK_END)]


def first_bytes(path: str, count: int) -> bytes:
    if not _call("isfile", path):
        return b""
    store, key = locate(path)
    with url_errors(path), store.open(key, "rb", block_size=0) as stored:
        return stored.read(count)


@contextmanager
def reading(path: str) -> Iterator[BinaryIO]:
    store, key = locate(path)
    with tempfile.TemporaryFile() as file:
        with url_errors(path), store.open(key, "rb", block_size=0) as stored:
            shutil.copyfileobj(stored, file, _PART_BYTES)
        file.seek(0)
        yield file


@contextmanager
def writing(path: str, replace: bool) -> Iterator[BinaryIO]:
    _require_file_name(path)
    try:
        with tempfile.TemporaryFile() as file:
            yield file
            if not replace and exists(path):
                raise already_exists(path)
            _upload(file, path, commit=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = f"No room for {redacted(path)} before its upload. Free some space, or set TMPDIR"
        raise OSError(error.errno, advice, tempfile.gettempdir()) from None


def _upload(file: BinaryIO, url: str, commit: bool) -> None:
    """The store shows nothing of an upload until it is committed."""
    store, path = locate(url)
    part_bytes = max(_PART_BYTES, file.seek(0, io.SEEK_END) // _MOST_PARTS)
    file.seek(0)
    with url_errors(url):
        upload = store.open(path, "wb", block_size=part_bytes, autocommit=False)
        try:
            shutil.copyfileobj(file, upload, part_bytes)
            upload.close()
            upload.commit() if commit else upload.discard()
        except BaseException:
            with suppress(Exception):
                upload.closed = True  # Or garbage collection would send the rest.
            with suppress(Exception):
                upload.discard()
            raise


def require_writable(path: str) -> None:
    """Only an upload can tell. It is never committed, and doesn't use the name `path`."""
    _require_file_name(path)
    trial = f"{path.rpartition('/')[0]}/.xpca-{secrets.token_hex(4)}"
    try:
        _upload(io.BytesIO(b"?"), trial, commit=False)
    except OSError as error:
        cause = error.strerror or str(error).partition(": ")[2].rstrip(".")
        raise type(error)(f"Can't write {redacted(path)}: {cause}.") from None
    if exists(trial):  # Some stores commit every upload as it is closed.
        remove(trial)


def require_space(path: str, size: float) -> None:
    """A store doesn't say how much room it has."""


def _require_file_name(url: str) -> None:
    if url.endswith("/"):
        raise InputError(f"{redacted(url)} is a folder. Give a file's name.")


@contextmanager
def locked(folder: str, name: str) -> Iterator[Callable[[], None]]:
    """Stores have no locks, so this is a lease: an object that its holder keeps rewriting.

    One that stops changing was left by a killed job, and is taken over. No clocks are compared.
    """
    lease, token = f"{folder}/lease", secrets.token_hex(16).encode()

    def read() -> bytes:
        with suppress(FileNotFoundError):
            return _call("cat_file", lease)
        return b""

    def renew() -> None:
        _call("pipe_file", lease, token + secrets.token_hex(4).encode())

    def require_held() -> None:
        if not read().startswith(token):
            raise in_use(name)

    def keep_renewing() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # The job finds out before it next writes.
                require_held()
                renew()

    require_writable(f"{name.rstrip('/')}/lease")
    make_folder(folder)
    if earlier := read():
        for _ in range(_RENEWALS_UNTIL_EXPIRY):
            sleep(_RENEWAL_SECONDS)
            if read() not in (earlier, b""):
                raise in_use(name)
    renew()
    done, renewer = threading.Event(), threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield require_held
    finally:
        done.set()
        renewer.join()
        with suppress(OSError):  # A lease that stays behind expires.
            require_held()
            remove(lease)
