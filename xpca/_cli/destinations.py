"""Where a command's rows go: into one file, or into a folder with a file for each shard."""

import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import numpy as np

from xpca._cli import migration
from xpca._cli.job import Job
from xpca._cli.options import Count, Flags
from xpca._cli.saved import saved_model
from xpca._cli.scores import DIAGNOSTICS, WrittenScores
from xpca._cli.summary import counted, listed
from xpca._errors import InputError
from xpca._model.apply import Inverse
from xpca._model.file import model_digest
from xpca._model.model import Model
from xpca._output.atomic import check_output, protect_inputs, require_space
from xpca._output.folder import INPUT, MODEL, OPTIONS, Origin, ShardFolder, output_names
from xpca._output.formats import (
    KINDS,
    Encoded,
    Format,
    Write,
    checked_format,
    kind_of,
    require_kind,
)
from xpca._output.identity import digest
from xpca._output.rows import RowMap, score_names, stream, write_file
from xpca._sources import Block, NoRowsError
from xpca._sources.files.paths import expand


def apply_model(
    model_path: str,
    paths: Sequence[str],
    count: Count | None,
    force: bool,
    writing: Flags,
    running: Flags,
    reading: Flags,
    inverse: bool,
) -> None:
    model = saved_model(model_path, count)
    settle_format(paths, reading, writing)
    with Job(paths, reading, running, model, inverse) as job:
        job.inputs.append(model_path)
        destination(job, writing, force, inverse).write(model)


def destination(job: Job, writing: Flags, force: bool, inverse: bool = False) -> "Destination":
    """The checked place for scores, or with `inverse` for rows in the original columns."""
    return (_Folder if _is_folder(writing["output"]) else _File)(job, writing, force, inverse)


def _is_folder(output: str) -> bool:
    return output.endswith(("/", os.sep)) or (os.path.isdir(output) and not kind_of(output))


def settle_format(paths: Sequence[str], reading: Flags, writing: Flags) -> None:
    """Decide whether `--format` means the inputs, the output or both.

    It means the output if it can. It then means the inputs only if their names say no format.
    """
    name, output = reading["format"], writing["output"]
    is_free = name in KINDS and not writing["output_format"]
    if is_free and (_is_folder(output) or kind_of(output) == name):
        writing["output_format"] = name
        with suppress(InputError):
            expand(paths)  # It refuses a file whose name says no format.
            reading["format"] = None


class Destination(ABC):
    kind: str
    folder: ShardFolder | None = None

    def __init__(self, job: Job, writing: Flags, force: bool, inverse: bool) -> None:
        self.job, self.writing, self.force, self.inverse = job, writing, force, inverse
        self.output: str = writing["output"]
        self.normalize: bool = writing.get("normalize", False)
        self.diagnostics: bool = writing.get("diagnostics", False)
        self.carried = job.reader.carried_schema
        self.paths = [self.output]
        """All that is to be written."""
        self._check()

    def check_before_fit(self, least_width: int) -> None:
        """Refuse now what would otherwise fail after the fit."""
        form = self._format(least_width, self.job.reader.layout.dtype, score_names(least_width))
        require_space(self.output, form.disk_bytes(self.job.least_rows))

    def write(self, model: Model) -> None:
        job, source = self.job, self.job.source()
        if self.inverse:
            row_map: RowMap = Inverse(model)
        else:
            row_map = WrittenScores(model, self.normalize, self.diagnostics)
        row_map.check(source)
        names = model.names if self.inverse else score_names(row_map.width)
        form = self._format(row_map.width, row_map.dtype(source), names)
        self._require_no_underflow(model, form.dtype)
        done = self._write(model, row_map, form)
        job.say("Output", f"{self.output}: {counted(form.width, 'column')} of {form.dtype}{done}")
        if self.kind == "npy" and job.reader.carried:
            carried = listed(job.reader.carried)
            job.say("Note", f".npy holds only numbers. Write a table to carry {carried}.")
        form.warn_if_escaped(self.output)

    def _format(self, width: int, dtype: str, names: tuple[str, ...] | None) -> Format:
        return checked_format(
            self.kind,
            width,
            self.writing["dtype"] or dtype,
            names=names,
            carried=self.carried,
            diagnostics=tuple(DIAGNOSTICS) if self.diagnostics else (),
            vector_column=self.writing["vector_column"],
            escape_formulas=self.writing["escape_formulas"],
        )

    def _require_no_underflow(self, model: Model, dtype: np.dtype) -> None:
        """Overflow shows as the rows are written, but underflow would silently give zeros."""
        if self.inverse:
            size = max(math.sqrt(model.column_variances.max()), np.abs(model.mean).max())
        elif model.options.whiten or self.normalize:
            size = 1
        else:
            size = math.sqrt(model.variances.max(initial=0))
        if self.writing["dtype"] and 0 < size < float(np.finfo(dtype).smallest_normal):
            raise InputError(
                f"The results are about {size:.1e} in size, too small for {dtype}. "
                "Write a wider type, or fit with --whiten."
            )

    @abstractmethod
    def _check(self) -> None:
        """Set `kind`, and refuse a path that can't be written."""

    @abstractmethod
    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        """Write the rows, and give any words to add to the summary."""


class _File(Destination):
    def _check(self) -> None:
        self.kind = require_kind(self.output)
        if self.writing["output_format"] not in (None, self.kind):
            raise InputError(
                f"--output-format contradicts the name {self.output}. It is for -o DIR/."
            )
        check_output(self.output, self.job.inputs, replace=self.force)

    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        job = self.job
        require_space(self.output, form.disk_bytes(job.least_rows))
        job.n_rows = write_file(job.source(), row_map, form, self.output, job.n_rows, self.force)
        return ""


class _Folder(Destination):
    folder: ShardFolder

    def _check(self) -> None:
        paths = self.job.reader.paths
        self.kind = self.writing["output_format"] or self._default_kind()
        self.folder = folder = ShardFolder(self.output)
        self.names = output_names(paths, self.kind)
        # Readers of a partitioned data set take such columns from the folders, and refuse a copy.
        for name in self.job.reader.carried:
            if self.carried and all(f"/{name}=" in f"/{os.path.dirname(to)}" for to in self.names):
                self.carried = self.carried.remove(self.carried.get_field_index(name))
        self.paths += map(folder.file, self.names)
        protect_inputs(self.paths[1:], self.job.inputs)
        self.job.enter_context(folder.locked())
        folder.require_replaceable(self.names)

    def _default_kind(self) -> str:
        """The first input's format, if it can be written and can hold the results."""
        reader = self.job.reader
        kind = kind_of(reader.paths[0]) or ("parquet" if reader.carried else "npy")
        needs_parquet = self.writing["vector_column"] or (self.diagnostics and kind == "npy")
        return "parquet" if needs_parquet else kind

    def check_before_fit(self, least_width: int) -> None:
        existing = [*filter(self.folder.had, self.names), *self.folder.recorded()]
        if existing and not self.force:
            raise self._conflict(existing[0], "is not from this job: its inputs or options differ")
        super().check_before_fit(least_width)

    def _write(self, model: Model, row_map: RowMap, form: Format) -> str:
        origins = self._origins(model, form)
        todo = self._unfinished(origins)
        lengths = [self.job.reader.shards[index].layout.n_rows for index in todo]
        require_space(self.output, form.disk_bytes(sum(filter(None, lengths))))
        # Stale files go first, so that a stopped job never leaves two models' scores side by side.
        self.folder.prepare([self.names[index] for index in todo])
        skipped = len(self.names) - len(todo)
        if todo:
            longest = None if None in lengths else max(filter(None, lengths), default=0)
            with _ShardWriter(self, form, todo, origins) as writer:
                try:
                    n_rows = stream(self.job.source(todo), row_map, form, writer, longest)
                except NoRowsError:
                    if not skipped:  # Otherwise only empty shards were left.
                        raise
                writer.finish()
            if not skipped:
                self.job.n_rows = n_rows
        done = f"; {counted(len(todo), 'file')} written"
        return done + (f", {skipped:,} skipped as finished" if skipped else "")

    def _origins(self, model: Model, form: Format) -> list[Origin]:
        """What each output depends on."""
        job = self.job.identity()
        flags = {
            name: self.writing.get(name) for name in ("normalize", "diagnostics", "vector_column")
        }
        chosen = job.options | {name: value for name, value in flags.items() if value}
        if not form.escape_formulas and self.kind.startswith(("csv", "tsv")):
            chosen["escape_formulas"] = False
        settings = (str(form.dtype), self.inverse)
        shared = {MODEL: model_digest(model), OPTIONS: digest((sorted(chosen.items()), settings))}
        if self.folder.recorded():
            self.folder.equivalents = {
                **dict.fromkeys(migration.model_digests(model), shared[MODEL]),
                **dict.fromkeys(migration.options_digests(chosen, *settings), shared[OPTIONS]),
                **migration.equivalent_stamps(job),
            }
        return [{**shared, INPUT: stamp} for stamp in job.stamps]

    def _unfinished(self, origins: Sequence[Origin]) -> list[int]:
        folder, todo = self.folder, []
        for index, (name, origin) in enumerate(zip(self.names, origins, strict=True)):
            if not folder.had(name):
                todo.append(index)
            elif objection := folder.objection(name, origin):
                if not self.force:
                    raise self._conflict(name, objection)
                todo.append(index)
        others = sorted(set(folder.recorded()) - set(self.names))
        if strays := [name for name in others if folder.objection(name, {MODEL: origin[MODEL]})]:
            if not self.force:
                raise self._conflict(strays[0], f"came from {MODEL}")
            self.job.warn(f"{self.output} also holds another model's outputs: {listed(strays)}.")
        return todo

    def _conflict(self, name: str, objection: str) -> FileExistsError:
        return FileExistsError(
            f"{self.folder.file(name)} already exists and {objection}. "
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

    def __call__(self, block: Block, rows: Encoded) -> None:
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
