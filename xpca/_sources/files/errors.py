"""Errors about one file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

from xpca._errors import InputError, Message, Option


class FileError(InputError):
    """A fault in one file. `InputFile.naming_errors` adds the path."""


class TransferError(OSError):
    """A request to a store failed, which says nothing about the file."""


@contextmanager
def own_words() -> Iterator[None]:
    """Let the message of a shared check through, where a library's would be called damage."""
    try:
        yield
    except ValueError as error:
        raise FileError(error.args[0]) from None


def optional_library(name: str, extra: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"Reading this format needs {error.name}, which is not installed. "
            f"Install xpca with its '{extra}' extra."
        ) from None


def any_of(*options: str) -> Message:
    """The options as "a, b or c"."""
    *others, last = map(Option, options)
    parts = [part for option in others for part in (", ", option)]
    return Message(*parts[1:], " or ", last)


def listed(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
