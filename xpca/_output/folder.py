"""A folder with one output for each input shard, which remembers where each came from."""

import json
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from xpca._errors import InputError
from xpca._output import local
from xpca._output.atomic import store_of
from xpca._sources.files.formats import compression_of

Origin = dict[str, str]
"""What an output depends on. Each digest's key completes "the file came from ..."."""

MODEL, OPTIONS, INPUT = "another model", "other options", "another input, or one that has changed"


class ShardFolder:
    """`.xpca/shards/` holds a record of each output, and `.xpca/fit/` the model behind them."""

    def __init__(self, path: str) -> None:
        self._store, self.path = store_of(path)
        self._records, self.models = self.file(".xpca/shards"), self.file(".xpca/fit")
        self.had = cache(lambda name: self._store.exists(self.file(name)))
        """Whether a file was there before this job wrote any."""
        self.equivalents: Mapping[str, str] = {}
        """Today's digests, by those that an earlier release recorded for the same things."""

    def file(self, name: str) -> str:
        return posixpath.join(self.path, name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._store.locked(self.file(".xpca"), self.path) as self._require_lock:
            yield

    def objection(self, name: str, origin: Origin) -> str | None:
        """Why the existing file `name` is not the finished output of `origin`, if it isn't."""
        try:
            with self._store.reading(f"{self._records}/{name}.json") as file:
                record = json.load(file)
            version = list(record["file"])
            recorded = {k: self.equivalents.get(v, v) for k, v in dict(record["origin"]).items()}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return "is not an output that xpca recorded"
        if version != self._store.version(self.file(name))[: len(version) or None]:
            return "has changed since it was written"
        other = next((key for key in origin if recorded.get(key) != origin[key]), None)
        return other and f"came from {other}"

    def recorded(self) -> list[str]:
        """The names of the outputs that are still there, of this job or an earlier one."""
        records = (
            name for name in self._store.files_under(self._records) if name.endswith(".json")
        )
        return sorted(filter(self.had, (name.removesuffix(".json") for name in records)))

    def require_replaceable(self, names: Sequence[str]) -> None:
        if self._store is local:  # Objects in a store are never read-only, or folders.
            for name in filter(self.had, names):
                local.require_place(self.file(name))

    def prepare(self, names: Sequence[str]) -> None:
        """Make room for these outputs: delete the old ones, and make their folders."""
        self._require_lock()
        for name in filter(self.had, names):
            self._store.remove(self.file(name))
        paths = (posixpath.join(top, name) for top in (self.path, self._records) for name in names)
        for folder, path in {posixpath.dirname(path): path for path in paths}.items():
            self._store.make_folder(folder)
            self._store.require_writable(path)

    @contextmanager
    def writing(self, name: str, origin: Origin) -> Iterator[BinaryIO]:
        with self._store.writing(self.file(name), replace=False) as file:
            yield file
            self._require_lock()
            # A record goes first, so that a kill never leaves a finished file without one.
            self._record(name, origin, foreseen := self._store.draft_version(file))
        if (version := self._store.version(self.file(name))) != foreseen:
            self._record(name, origin, version)

    def _record(self, name: str, origin: Origin, version: Sequence[int | str]) -> None:
        with self._store.writing(f"{self._records}/{name}.json", replace=True) as file:
            file.write(json.dumps({"origin": origin, "file": version}).encode())

    @contextmanager
    def replacing_model(self, path: str) -> Iterator[None]:
        """Surrounds the writing of `path` in `models`, and then deletes all else there."""
        self._require_lock()
        self._store.make_folder(self.models)
        yield
        for name in self._store.files_under(self.models):
            if name != posixpath.basename(path):
                self._store.remove(f"{self.models}/{name}")


def output_names(inputs: Sequence[str], kind: str) -> list[str]:
    """The inputs' names with a new ending. Where those clash, their subfolders are kept too."""
    paths = [Path(os.path.abspath(path)) for path in inputs]
    common = os.path.commonpath([path.parent for path in paths])
    stems = [Path(path.stem if compression_of(path.name) else path.name).stem for path in paths]
    for bases in (
        list(map(Path, stems)),
        [path.parent.relative_to(common) / stem for path, stem in zip(paths, stems, strict=True)],
        [path.relative_to(common) for path in paths],
    ):
        if len({str(base).casefold() for base in bases}) == len(paths):
            return [f"{base.as_posix()}.{kind}" for base in bases]
    raise InputError(
        "An input is listed twice, or differs from another only in case, so two outputs would "
        "share a name. List it once, or write one file."
    )
