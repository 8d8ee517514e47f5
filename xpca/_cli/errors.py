"""Whatever stops a command becomes one line and an exit status."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

# How the library's messages name an option, and how the command's do.
_FLAGS = {
    r"\b(solver|missing|precision|device)=['\"]([\w:]+)['\"]": r"--\1 \2",
    r"\b(scale|whiten)=True\b": r"--\1",
    r"\bn_components=": "-k ",
    r"^n_components\b": "-k",
    r"\bmax_iter\b": "--max-iter",
    r"^(memory|device|tol)(?= must)": r"--\1",
    r"\bSet memory\b": "Set --memory",
}


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(as_line(message))
        self.exit_code = exit_code  # type: ignore[misc]


def as_line(message: str) -> str:
    """A library message as the command says it: on one line, with flags for keywords."""
    for keyword, flag in _FLAGS.items():
        message = re.sub(keyword, flag, message)
    return printable(re.sub(r"\s*\n\s*", " ", message.strip()))


def printable(text: str) -> str:
    """Names come from files, and must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        with _sigterm_unwinds():
            yield
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "xpca"
        raise Failure(f"{error.format_message()} See '{path} --help'.", 2) from None
    except OSError as error:
        named = error.filename and error.strerror
        raise Failure(f"{error.filename}: {error.strerror}." if named else str(error)) from None
    except (ValueError, ImportError) as error:
        raise Failure(str(error)) from None
    except MemoryError as error:
        raise Failure(f"Out of memory. Set --memory below what is free. {error}") from None
    except KeyboardInterrupt as stop:
        number = signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT
        raise Failure("Interrupted. Nothing is half written.", 128 + number) from None


class _Terminated(KeyboardInterrupt):
    pass


@contextmanager
def _sigterm_unwinds() -> Iterator[None]:
    """Batch systems stop a job with SIGTERM, which would skip the clean-up that Ctrl-C gets."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(number: int, frame: object) -> None:
        raise _Terminated

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
