"""A folder with one output for each input shard, which remembers where each came from."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xpca._output.atomic import PathLike, atomic_write, remove_dead_drafts
from xpca._sources.files.paths import compression_of

Origin = dict[str, str]
"""What an output depends on: a digest under the name of each thing."""

STATE = ".xpca"


class ShardFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._records = self.path / STATE / "shards"

    def objection(self, name: str, origin: Origin) -> str | None:
        """Why the existing file `name` is not the finished output of `origin`, if it isn't."""
        try:
            record = json.loads(self._record(name).read_bytes())
            written, recorded = record["file"], dict(record["origin"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return "is not an output that xpca recorded"
        if written != _describe((self.path / name).stat()):
            return "has changed since it was written"
        other = next((key for key in origin if recorded.get(key) != origin[key]), None)
        return other and f"came from {other}"

    def recorded(self) -> list[str]:
        """The names of the outputs that are still there, of this job or an earlier one."""
        records = sorted(self._records.rglob("*.json"))
        names = (str(record.relative_to(self._records).with_suffix("")) for record in records)
        return [name for name in names if (self.path / name).exists()]

    def clear(self, names: Sequence[str]) -> None:
        """Delete these outputs, and whatever a killed job left of them."""
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        for folder in {
            (root / name).parent for root in (self.path, self._records) for name in names
        }:
            remove_dead_drafts(folder)

    @contextmanager
    def writing(self, name: str, origin: Origin) -> Iterator[BinaryIO]:
        target, record = self.path / name, self._record(name)
        for path in (target, record):
            path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target, replace=False) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Network file systems settle the modification time here.
            # The record goes first. After a kill it describes no file, and the shard is redone.
            entry = {"origin": origin, "file": _describe(os.fstat(file.fileno()))}
            with atomic_write(record) as note:
                note.write(json.dumps(entry).encode())

    def _record(self, name: str) -> Path:
        return self._records / f"{name}.json"


def output_names(inputs: Sequence[str], kind: str) -> list[str]:
    """The inputs' names with a new ending. Where those clash, their subfolders are kept too."""
    paths = [Path(os.path.abspath(path)) for path in inputs]
    common = os.path.commonpath([path.parent for path in paths])
    stems = [Path(path.stem if compression_of(path.name) else path.name).stem for path in paths]
    for bases in (
        stems,
        [path.parent.relative_to(common) / stem for path, stem in zip(paths, stems, strict=True)],
        [path.relative_to(common) for path in paths],
    ):
        if len({str(base).casefold() for base in bases}) == len(paths):
            return [f"{base}.{kind}" for base in bases]
    raise ValueError(
        "An input is listed twice, or differs from another only in case, so two outputs would "
        "share a name. List it once, or write one file."
    )


def _describe(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns]
