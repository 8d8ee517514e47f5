"""Whatever stops a command becomes one line and an exit status."""

import shlex
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from xpca._cli.terminal import printable
from xpca._errors import Option, worded

# Most flags are the option's Python name with dashes.
_FLAGS = {"n_components": "-k", "random_state": "--seed", "sample_weight": "--weights"}


class Failure(click.ClickException):
    def __init__(self, message: str | BaseException, exit_code: int = 1) -> None:
        super().__init__(as_line(message))
        self.exit_code = exit_code  # type: ignore[misc]


def as_flag(option: Option) -> str:
    """`option` as one would type it."""
    name, value = option
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is ... or value is True:
        return flag
    if value is False:
        return f"no {flag}" if name in ("scale", "whiten", "transpose") else f"--no-{flag[2:]}"
    if value is None:
        return "-k all" if name == "n_components" else f"no {flag}"
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    # A bare decimal mark would read as the sentence's own punctuation.
    typed = f"'{text}'" if text in (".", ",") else shlex.quote(text)
    return f"{'--scale-by' if name == 'scale' else flag} {typed}"


def as_line(message: str | BaseException) -> str:
    """A message of the library as the command says it: on one line, with flags for options."""
    lines = worded(message, as_flag).strip().split("\n")
    return printable(" ".join(map(str.strip, lines)))


@contextmanager
def warnings_to(show: Callable[[str], object]) -> Iterator[None]:
    """Give `show` each warning as a line, in place of Python's report with its source code."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: show(as_line(message))  # type: ignore[assignment]
        yield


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
        raise Failure(f"{error.filename}: {error.strerror}." if named else error) from None
    except (ValueError, ImportError) as error:
        raise Failure(error) from None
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
