"""Which columns of a table are analysed, which are carried, and which are left out."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpca._errors import Message, Option
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, any_of, listed
from xpca._sources.files.names import FITTED, named_by, positions
from xpca._sources.files.request import Request
from xpca._sources.files.tables.cells import Evidence

ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z](Id|ID)|(?i:index)")
# What pandas and readr call a column of row numbers that they read without a name.
ROW_NUMBERS = re.compile(r"Unnamed: 0(\.\d+)?|\.\.\.1|__index_level_\d+__")
# Whole numbers that are written as floats are row numbers only if they count up this far.
_LONG_COUNT = 10
# A few values can rise by chance. At most one table in this many is refused for that.
_CHANCE = 20


class Roles(NamedTuple):
    analysed: tuple[str, ...]
    carried: tuple[str, ...]
    left_out: tuple[str, ...]
    weights: str | None
    guessed: tuple[str, ...]
    """Columns that are not analysed only because their first rows hold no numbers."""
    row_names: str | None
    """The first column of text that the user didn't ask to keep. It labels a row of totals."""
    finds_totals: bool
    explicit: bool
    """Whether the analysed columns were named, so that further ones don't matter."""


class Table(ABC):
    """The header of a file with named columns."""

    names: tuple[str, ...]
    has_header = True
    sampled_rows: int
    is_sampled_whole = False
    unnamed: frozenset[str] = frozenset()
    """Columns whose names are made up."""
    labels: frozenset[str] = frozenset()
    """Columns that the file marks as its index."""
    lists: frozenset[str] = frozenset()
    """Columns with a list of numbers in each row."""

    @abstractmethod
    def evidence(self) -> list[Evidence]:
        """For each column, what its first rows hold."""

    @abstractmethod
    def reader(self, roles: Roles, own: dict[str, str]) -> FormatReader:
        """`own` gives this table's spelling of each name in `roles`."""

    def stores_as_text(self, name: str) -> bool:
        return False


def assign_roles(table: Table, request: Request, look: Callable[[], dict[str, Evidence]]) -> Roles:
    """`look` reads the first rows, which is needless if a model or a list column decides."""
    files, names = request.files, request.names

    def named(wanted: Sequence[str] | None, why: str) -> list[str]:
        return [table.names[index] for index in positions(wanted or (), table.names, why)]

    kept = named(files.keep, named_by("keep"))
    excluded = set(named(files.exclude, named_by("exclude")))
    chosen = named(files.columns or (files.key and [files.key]), "which was asked for")
    weights = None
    if files.weights is not None and (names is None or files.weights in table.names):
        (weights,) = named([files.weights], named_by("weights"))
        kept.append(weights)
    if names is not None:
        chosen = named(names, FITTED)
    elif request.array_name and table.lists and not chosen:
        chosen = named(
            [request.array_name], Message(FITTED, ", unless ", Option("columns"), " names another")
        )
    elif clash := sorted(set(chosen) & set(kept[-1:] if weights else ())):
        raise FileError(f"Column {clash[0]!r} can't be both analysed and the weights.")
    chosen = [name for name in dict.fromkeys(chosen) if names or name not in excluded]
    explicit = bool(chosen or files.columns or files.key)
    settled = {*kept, *excluded, *chosen}
    rest = [name for name in table.names if name not in settled]
    lists = [name for name in rest if name in table.lists]
    guessed: list[str] = []
    row_names, finds_totals = None, False
    if names is not None:
        kept += [name for name in rest if name not in table.unnamed or name in table.labels]
    elif table.lists.intersection(chosen) or (lists and not explicit):
        chosen = _one_list(chosen or lists)
        kept += [name for name in rest if name not in table.lists]
    else:
        evidence = look()
        kinds = {name: _kind(table, name, evidence[name]) for name in rest}
        # Naming a row's label, or the columns of a table without labels, vouches for the rows.
        is_vouched = explicit or any(evidence[name].words > evidence[name].numbers for name in kept)
        kept += [name for name in rest if kinds[name] in ("text", "label", "id", "quoted")]
        row_names = next((name for name in rest if kinds[name] == "text"), None)
        finds_totals = row_names is not None or not is_vouched
        if not explicit:
            chosen = _numeric(kinds)
            guessed = [name for name in rest if kinds[name] in ("text", "padding")]
    if not chosen:
        raise FileError(
            f"None of its columns ({listed(table.names)}) is left as numbers to analyse. If it "
            "was misread, pass ",
            any_of("delimiter", "decimal", "skip_rows"),
            ".",
        )
    kept_set = set(kept) - excluded
    used = kept_set.union(chosen)
    carried = tuple(name for name in table.names if name in kept_set)
    left_out = tuple(name for name in table.names if name not in used)
    return Roles(
        tuple(chosen), carried, left_out, weights, tuple(guessed), row_names, finds_totals, explicit
    )


def _one_list(columns: list[str]) -> list[str]:
    if len(columns) > 1:
        raise FileError(
            f"A list column is analysed alone, so choose one of {listed(columns)} with ",
            Option("columns"),
            ".",
        )
    return columns


def _kind(table: Table, name: str, seen: Evidence) -> str:
    if name in table.lists:
        return "list"
    if not (seen.numbers or seen.words) and name in table.unnamed:
        return "padding"
    if name in table.labels:
        return "label"
    if table.stores_as_text(name):
        return "quoted" if seen.numbers > max(seen.integers, seen.words) else "label"
    if seen.words > seen.numbers:
        return "text"
    if not seen.numbers:
        return "empty" if table.is_sampled_whole else "number"
    if seen.whole < seen.numbers:
        return "number"
    if seen.integers < seen.numbers:
        counts = name == table.names[0] and seen.unit_rises == seen.steps >= _LONG_COUNT
        return "id" if len(table.names) > 1 and (counts or ID_NAME.fullmatch(name)) else "number"
    return "label" if seen.padded else _integer_kind(table, name, seen)


def _integer_kind(table: Table, name: str, seen: Evidence) -> str:
    is_first = name == table.names[0]
    if len(table.names) == 1:
        return "number"
    if seen.huge or ID_NAME.fullmatch(name):
        return "id"
    if seen.words or seen.steps < 2 or seen.rises < seen.steps:
        return "number"
    unlikely = math.factorial(min(seen.steps + 1, 20)) > _CHANCE * len(table.names)
    if table.has_header:
        return "id" if is_first or unlikely else "number"
    if is_first and unlikely:
        return "label" if seen.low_starts and seen.unit_rises == seen.steps else "id"
    return "number"


def _numeric(kinds: dict[str, str]) -> list[str]:
    doubts = {
        "id": "looks like an ID (by its name, or as integers that only count up or are very long)",
        "empty": "has no values",
        "quoted": "holds numbers that are stored as text",
    }
    for name, kind in kinds.items():
        if kind in doubts:
            raise FileError(
                f"Column {name!r} {doubts[kind]}. Carry it with ",
                Option("keep"),
                ", leave it out with ",
                Option("exclude"),
                ", or name it in ",
                Option("columns"),
                " to analyse it.",
            )
    return [name for name, kind in kinds.items() if kind == "number"]
