"""Where a command's rows go: into one file, or into a folder with a file for each shard."""

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from xpca._cli.job import Job
from xpca._cli.options import Flags
from xpca._cli.summary import counted, listed
from xpca._model.apply import Inverse, RowMap, Scores
from xpca._model.file import model_digest, read_model
from xpca._model.model import Model
from xpca._output.atomic import check_output, protect_inputs, require_space
from xpca._output.folder import STATE, Origin, ShardFolder, output_names
from xpca._output.formats import Format, Write, checked_format, kind_of, require_kind
from xpca._output.identity import digest
from xpca._output.rows import score_names, stream, write_file
from xpca._sources import Block, NoRowsError, Source

_ANOTHER_MODEL = "another model"


def apply_model(
    model_path: str,
    paths: Sequence[str],
    force: bool,
    writing: Flags,
    running: Flags,
    reading: Flags,
    inverse: bool,
) -> None:
    model = read_model(model_path, moments=False)
    names = score_names(len(model.variances)) if inverse else None
    with Job(paths, reading, running, model, names) as job:
        destination(job, writing, force, model_path, inverse).write(model)


def destination(
    job: Job, writing: Flags, force: bool, model_path: str | None = None, inverse: bool = False
) -> "Destination":
    """The checked place for scores, or with `inverse` for rows in the original columns."""
    output = writing["output"]
    is_folder = output.endswith(("/", os.sep)) or (os.path.isdir(output) and not kind_of(output))
    inputs = [*job.reader.paths, *filter(None, [model_path])]
    return (_Folder if is_folder else _File)(job, writing, force, inputs, inverse)


class Destination(ABC):
    kind: str
    state: Path | None = None
    """Where to keep the model, so that running the job again needs no second fit."""

    def __init__(
        self, job: Job, writing: Flags, force: bool, inputs: Sequence[str], inverse: bool
    ) -> None:
        self.job, self.writing, self.force, self.inverse = job, writing, force, inverse
        self.output: str = writing["output"]
        self.paths = [self.output]
        """All that is to be written."""
        self._check(inputs)

    def check_before_fit(self, least_width: int, model: Model | None) -> None:
        """Refuse what can be foreseen. `model` is that of an earlier run, if it finished."""
        if model is None:
            dtype = self.job.reader.layout.dtype
            form = self._format(least_width, dtype, score_names(least_width))
            require_space(self.output, form.disk_bytes(self.job.least_rows))

    def write(self, model: Model) -> None:
        source = self.job.source()
        row_map = Inverse(model) if self.inverse else Scores(model)
        row_map.check(source)
        names = model.names if self.inverse else score_names(row_map.width)
        form = self._format(row_map.width, row_map.dtype(source), names)
        self._require_range(model, form.dtype)
        done = self._write(model, row_map, form)
        self.job.say(
            "Output", f"{self.output}: {counted(form.width, 'column')} of {form.dtype}{done}"
        )
        if self.kind == "npy" and self.job.reader.carried:
            carried = listed(self.job.reader.carried)
            self.job.say("Note", f".npy holds only numbers. Write a table to carry {carried}.")
        form.warn_if_escaped(self.output)

    def _format(self, width: int, dtype: str, names: tuple[str, ...] | None) -> Format:
        return checked_format(
            self.kind,
            width,
            self.writing["dtype"] or dtype,
            names=names,
            carried=self.job.reader.carried_schema,
            escape_formulas=self.writing["escape_formulas"],
        )

    def _require_range(self, model: Model, dtype: np.dtype) -> None:
        """Overflow shows as the rows are written. Underflow would just give zeros."""
        if self.inverse:
            size = max(math.sqrt(model.column_variances.max()), np.abs(model.mean).max())
        else:
            size = 1 if model.options.whiten else math.sqrt(model.variances.max(initial=0))
        if self.writing["dtype"] and 0 < size < float(np.finfo(dtype).smallest_normal):
            raise ValueError(
                f"The results are about {size:.1e} in size, too small for {dtype}. "
                "Write a wider type, or fit with --whiten."
            )

    @abstractmethod
    def _check(self, inputs: Sequence[str]) -> None:
        """Settle `kind`, and refuse a path that can't be written."""

    @abstractmethod
    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        """Write the rows, and give any words to add to the summary."""


class _File(Destination):
    def _check(self, inputs: Sequence[str]) -> None:
        self.kind = require_kind(self.output)
        if self.writing["format"] not in (None, self.kind):
            raise ValueError(f"--format contradicts the name {self.output}. It is for -o DIR/.")
        check_output(self.output, inputs, replace=self.force)

    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        job = self.job
        job.n_rows = write_file(job.source(), row_map, form, self.output, job.n_rows, self.force)
        return ""


class _Folder(Destination):
    def _check(self, inputs: Sequence[str]) -> None:
        paths = self.job.reader.paths
        lossless = "parquet" if self.job.reader.carried else "npy"
        self.kind = self.writing["format"] or kind_of(paths[0]) or lossless
        self.folder = ShardFolder(self.output)
        self.state = self.folder.path / STATE / "fit"
        self.names = output_names(paths, self.kind)
        files = [os.path.join(self.output, name) for name in self.names]
        protect_inputs(files, inputs)
        self.paths += files
        nearest = next(filter(Path.exists, (self.folder.path, *self.folder.path.parents)))
        if not nearest.is_dir():
            raise NotADirectoryError(f"Can't write into {self.output}: {nearest} is a file.")
        check_output(nearest / "any shard")
        for name in filter(self._exists, self.names):
            check_output(self.folder.path / name)

    def check_before_fit(self, least_width: int, model: Model | None) -> None:
        existing = next(filter(self._exists, [*self.names, *self.folder.recorded()]), None)
        if model is None and existing and not self.force:
            raise self._conflict(existing, "is not from this job: its inputs or options differ")
        super().check_before_fit(least_width, model)

    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        origins = self._origins(model, form)
        todo = self._unfinished(origins)
        lengths = [self.job.reader.shards[index].layout.n_rows for index in todo]
        require_space(self.output, form.disk_bytes(sum(filter(None, lengths))))
        # Stale files go first, so that a stopped job never leaves two models' scores side by side.
        self.folder.clear([self.names[index] for index in todo])
        if todo:
            longest = None if None in lengths else max(filter(None, lengths), default=0)
            with _ShardWriter(self, form, todo, origins) as writer:
                rows = self._stream(self.job.source(todo), row_map, form, writer, longest)
                writer.finish()
            if len(todo) == len(self.names):
                self.job.n_rows = rows
        skipped = len(self.names) - len(todo)
        done = f"; {counted(len(todo), 'file')} written"
        return done + (f", {skipped:,} skipped as finished" if skipped else "")

    def _stream(self, source: Source, *arguments: Any) -> int:
        try:
            return stream(source, *arguments)
        except NoRowsError:
            # Only empty shards may be left.
            if not any(map(self._exists, self.names)):
                raise
            return 0

    def _origins(self, model: Model, form: Format) -> list[Origin]:
        flags = (self.job.reading_flags(), str(form.dtype), form.escape_formulas, self.inverse)
        shared = {_ANOTHER_MODEL: model_digest(model), "other options": digest(flags)}
        stamps = (self.job.stamps[path] for path in self.job.reader.paths)
        return [{**shared, "another input, or one that has changed": stamp} for stamp in stamps]

    def _unfinished(self, origins: Sequence[Origin]) -> list[int]:
        todo = []
        for index, (name, origin) in enumerate(zip(self.names, origins, strict=True)):
            if not self._exists(name):
                todo.append(index)
            elif objection := self.folder.objection(name, origin):
                if not self.force:
                    raise self._conflict(name, objection)
                todo.append(index)
        model = {_ANOTHER_MODEL: origins[0][_ANOTHER_MODEL]}
        others = sorted(set(self.folder.recorded()) - set(self.names))
        if strays := [name for name in others if self.folder.objection(name, model)]:
            if not self.force:
                raise self._conflict(strays[0], f"came from {_ANOTHER_MODEL}")
            self.job.warn(f"{self.output} also holds another model's outputs: {listed(strays)}.")
        return todo

    def _exists(self, name: str) -> bool:
        return (self.folder.path / name).exists()

    def _conflict(self, name: str, objection: str) -> FileExistsError:
        return FileExistsError(
            f"{self.folder.path / name} already exists and {objection}. "
            "Pass --force to write this job's outputs anyway, or choose another folder."
        )


class _ShardWriter(ExitStack):
    """Splits one stream of blocks into files, so that reading ahead never stops between shards."""

    def __init__(
        self, target: _Folder, form: Format, todo: Sequence[int], origins: Sequence[Origin]
    ) -> None:
        super().__init__()
        self._target, self._form, self._origins = target, form, origins
        self._reader = target.job.reader
        self._todo = deque(todo)
        self._write: Write | None = None

    def __call__(self, block: Block, rows: Any) -> None:
        while self._reader.paths[self._todo[0]] != block.place:
            self._publish()
        self._opened()(rows)
        length = self._reader.shards[self._todo[0]].layout.n_rows
        if block.start + block.values.shape[0] == length:
            self._publish()

    def finish(self) -> None:
        while self._todo:
            self._publish()

    def _opened(self) -> Write:
        if self._write is None:
            index = self._todo[0]
            name, origin = self._target.names[index], self._origins[index]
            file = self.enter_context(self._target.folder.writing(name, origin))
            self._write = self.enter_context(self._form.writing(file))
        return self._write

    def _publish(self) -> None:
        self._opened()  # An empty shard gets an empty file.
        self._todo.popleft()
        self._write = None
        self.close()
