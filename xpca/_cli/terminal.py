"""Text that any terminal can show, and that can't control it."""

import codecs
import io
import sys

_PLAIN_SIGNS = {"×": "x", "²": "^2"}


def printable(text: str) -> str:
    """`text` without credentials, or the escape sequences that names from files may hold."""
    from xpca._sources.urls import redacted

    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in redacted(text))


def print_any_text() -> None:
    """Have the standard streams spell out what their encoding lacks, such as × in cp1251."""
    codecs.register_error("xpca", _spelled_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="xpca")


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    char = error.object[error.start]
    return _PLAIN_SIGNS.get(char) or ascii(char)[1:-1], error.start + 1
