"""Errors, and messages that name options so that each front end can spell them its own way."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Option(NamedTuple):
    """An option in a message, by its Python name, and with a value if one is meant."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class Message(str):
    """Text as Python users read it, which remembers the options in it.

    >>> Message("Raise ", Option("tol"), " or use ", Option("solver", "svd"), ".")
    "Raise tol or use solver='svd'."
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Message:
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = tuple(piece for part in parts for piece in _parts_of(part))
        return message


def _parts_of(text: str | Option) -> tuple[str | Option, ...]:
    return text.parts if isinstance(text, Message) else (text,)


def worded(text: str | BaseException, spell: Callable[[Option], str]) -> str:
    """A message or an error's message, with each option as `spell` gives it."""
    if isinstance(text, BaseException):
        text = text.args[0] if text.args and isinstance(text.args[0], Message) else str(text)
    return "".join(spell(part) if isinstance(part, Option) else part for part in _parts_of(text))


class InputError(ValueError):
    """Data or options that can't be used. Takes the parts of a `Message`."""

    def __init__(self, *parts: str | Option) -> None:
        super().__init__(Message(*parts))
