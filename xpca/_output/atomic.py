"""Files that appear whole or not at all, on a local disk or at a URL."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol

from xpca._errors import InputError
from xpca._output import local, remote
from xpca._output.refusals import already_exists
from xpca._sources.urls import is_url, redacted

PathLike = str | os.PathLike[str]


class Store(Protocol):
    """Where files are kept. The modules `local` and `remote` are the two kinds."""

    def exists(self, path: str) -> bool: ...
    def files_under(self, folder: str) -> list[str]: ...
    def make_folder(self, folder: str) -> None: ...
    def remove(self, path: str) -> None: ...
    def reading(self, path: str) -> AbstractContextManager[BinaryIO]: ...
    def writing(self, path: str, replace: bool) -> AbstractContextManager[BinaryIO]: ...
    def require_writable(self, path: str) -> None: ...
    def require_space(self, path: str, size: float) -> None: ...

    def first_bytes(self, path: str, count: int) -> bytes:
        """Empty if there is no such file."""

    def version(self, path: str) -> list[int | str]:
        """The file's size, and then whatever else changes when it is written."""

    def draft_version(self, file: BinaryIO) -> list[int | str]:
        """As much of its `version` as is known before a file of `writing` appears."""

    def locked(self, folder: str, name: str) -> AbstractContextManager[Callable[[], None]]:
        """Keep other jobs out of `folder`, which users know as `name`.

        Gives a function that raises an error if the lock has been lost.
        """


def store_of(path: PathLike) -> tuple[Store, str]:
    """The store that holds `path`, and the text by which it knows it."""
    name = os.fspath(path).removeprefix("file://").removeprefix("local://")
    return remote if is_url(name) else local, name


def atomic_write(path: PathLike, replace: bool = True) -> AbstractContextManager[BinaryIO]:
    """A file to write, which becomes `path` only if the block ends without an error."""
    store, name = store_of(path)
    return store.writing(name, replace)


def exists(path: PathLike) -> bool:
    store, name = store_of(path)
    return store.exists(name)


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), replace: bool = True) -> None:
    """Refuse now what would stop `atomic_write` after the long work, or overwrite an input."""
    store, name = store_of(path)
    protect_inputs([name], inputs)
    store.require_writable(name)
    if not replace and store.exists(name):
        raise already_exists(name)


def require_space(path: PathLike, size: float) -> None:
    store, name = store_of(path)
    store.require_space(name, size)


def protect_inputs(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Refuse an output that is one of `inputs` by any name, or lies inside one."""
    protected = {_identities(path)[0]: os.fspath(path) for path in inputs}
    protected.pop(None, None)
    for output in outputs:
        if found := next(filter(None, map(protected.get, _identities(output))), None):
            raise InputError(
                f"Writing {redacted(os.fspath(output))} would overwrite the input "
                f"{redacted(found)}. Choose another output."
            )


def _identities(path: PathLike) -> list[object]:
    """What `path` and each folder above it are, under any name. None for those that are absent."""
    store, name = store_of(path)
    if store is remote:
        # Without the scheme, since a store may have several, such as s3 and s3a.
        key = Path(redacted(name).rpartition("://")[2])
        return [key, *key.parents]
    target = Path(os.path.realpath(name))
    return [local.inode(place) for place in (target, *target.parents)]
