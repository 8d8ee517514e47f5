"""The folder of `--checkpoint`: which job it belongs to, and that job's files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from xpca._errors import InputError, Option
from xpca._output import local
from xpca._output.atomic import atomic_write, store_of
from xpca._output.identity import digest

JOB_FILE = "xpca-job.json"
_WORK_FILE = re.compile(r"xpca-[0-9a-f-]{32,}\.npz")


class JobIdentity(NamedTuple):
    """All that a fit depends on, in JSON's types."""

    options: dict[str, Any]
    """Only those that aren't at their defaults, so that a new option changes no identity."""
    inputs: list[str]
    stamps: list[str]

    @property
    def key(self) -> str:
        return digest(json.dumps(self, sort_keys=True))

    def difference(self, other: JobIdentity) -> str | Option | None:
        """The first thing in which the two jobs differ."""
        for name in self.options | other.options:
            if self.options.get(name) != other.options.get(name):
                return Option(name)
        if self.inputs != other.inputs:
            return "the list of inputs"
        stamps = zip(self.inputs, self.stamps, other.stamps, strict=True)
        return next((path for path, mine, theirs in stamps if mine != theirs), None)


class Checkpoint:
    """A folder with the passes of one fit, and in the end its model."""

    def __init__(self, path: str, job: JobIdentity) -> None:
        store, name = store_of(path)
        if store is not local:
            raise InputError(Option("checkpoint"), " takes a local folder, not a URL.")
        self.folder, self.job = Path(name), job
        self._prefix = f"xpca-{job.key}-"
        self._finished = False
        self.resumed = False
        """Whether any stored work has been used."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        folder = self.folder
        if not (folder / JOB_FILE).exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
            raise InputError(f"{folder} exists and is not a checkpoint. Give a new path.")
        with local.locked(str(folder), str(folder)):
            yield
        if self._finished:
            with suppress(OSError):  # The user may keep other files there.
                folder.rmdir()

    def begin(self) -> None:
        """Make the folder this job's, dropping any other job's work."""
        with atomic_write(self.folder / JOB_FILE) as file:
            file.write(json.dumps(self.job._asdict(), indent=1).encode())
        self._clear(keep=self._prefix)

    def finish(self) -> None:
        self._clear()
        (self.folder / JOB_FILE).unlink(missing_ok=True)
        self._finished = True

    def file(self, subject: object) -> Path:
        """Named after the job too, so that no other job ever reads it."""
        return self.folder / f"{self._prefix}{digest(subject)}.npz"

    def _clear(self, keep: str | tuple[()] = ()) -> None:
        for path in self.folder.iterdir():
            if _WORK_FILE.fullmatch(path.name) and not path.name.startswith(keep):
                path.unlink()
        local.remove_dead_drafts(self.folder)
