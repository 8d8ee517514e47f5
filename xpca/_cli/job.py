"""The inputs of one run of a command: opened, described and fitted."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import fields
from importlib.util import find_spec
from typing import Any, Self

import click
import numpy as np

from xpca._backend.budget import parse_size
from xpca._cli.column_values import column_values
from xpca._cli.errors import as_line, warnings_to
from xpca._cli.options import Flags
from xpca._cli.summary import Line, labelled, listed, model_lines, shape_line
from xpca._errors import InputError
from xpca._fit.checkpoint import CheckpointedSource
from xpca._fit.fit import fit
from xpca._fit.placement import resolved_device
from xpca._model.model import Model
from xpca._options import SCALES, Options
from xpca._output.checkpoint import Checkpoint, JobIdentity
from xpca._output.identity import digest
from xpca._output.rows import score_names
from xpca._sources import Source, open_source
from xpca._sources.files import Files, FilesReader, open_files
from xpca._sources.urls import is_url

# A job this large prints its summary as it goes. A smaller one waits, so a failure is one line.
_LONG_JOB_BYTES = 256 << 20


class Job(ExitStack):
    """A command's inputs and its summary. Opening it checks every shard's header.

    Tables give the columns that `model` was fitted on, or those of its scores if `of_scores`.
    """

    def __init__(
        self,
        paths: Sequence[str],
        reading: Flags,
        running: Flags,
        model: Model | None = None,
        of_scores: bool = False,
    ) -> None:
        super().__init__()
        self.running = running
        self.memory = None if running["memory"] is None else parse_size(running["memory"])
        self.files = Files(paths, **reading)
        if model and of_scores:
            self.reader = self._open_scores(len(model.variances))
        else:
            names, array_name = (model.names, model.array_name) if model else (None, None)
            self.reader = open_files(self.files, names, array_name=array_name, memory=self.memory)
        self.inputs = list(self.reader.storage.paths)
        """Every file that the job reads, and so must not overwrite."""
        self.n_rows = self.reader.layout.n_rows
        self._width = len(model.variances) if model else None
        self._vectors: dict[str, np.ndarray] = {}
        self._whole: Source | None = None
        self._held: list[Line] | None = []

    def _open_scores(self, count: int) -> FilesReader:
        """Tables hold scores as PC1, PC2 and so on, or in one vector column."""
        try:
            return open_files(self.files, score_names(count), memory=self.memory)
        except InputError:
            with suppress(InputError):
                if (reader := open_files(self.files, memory=self.memory)).layout.array_name:
                    return reader
            raise

    def __enter__(self) -> Self:
        self.enter_context(warnings_to(self.warn))
        self.say("Files", listed(self.reader.paths))
        if self.reader.description:
            self.say("Read", self.reader.description)
        for label, names in (
            ("Analysed", self.reader.analysed),
            ("Carried", self.reader.carried),
            ("Left out", self.reader.left_out),
        ):
            if names:
                self.say(label, listed(names))
        return self

    def __exit__(self, kind: Any, *error: Any) -> bool:
        if kind is None:
            self._release()
        return bool(super().__exit__(kind, *error))

    @property
    def least_rows(self) -> int:
        """The count of rows, or for text that is still unread well under its estimate."""
        return self.n_rows or (self.reader.estimated_rows or 0) // 2

    def say(self, label: str, text: str) -> None:
        """Add a line to the summary."""
        if self._held is not None:
            self._held.append((label, text))
        elif label == "Warning" or not self.running["quiet"]:
            click.echo(labelled(label, text), err=True)

    def warn(self, text: str) -> None:
        self._release()
        self.say("Warning", as_line(text))

    def _release(self) -> None:
        if self._held is not None:
            held, self._held = self._held, None
            for line in (shape_line(self.n_rows, self.reader.layout.n_columns), *held):
                self.say(*line)

    def source(self, shards: Sequence[int] | None = None) -> Source:
        """All the shards or some, where the flags say they are to be read."""
        if shards is not None and len(shards) < len(self.reader.shards):
            return self._open(self.reader.select(shards))
        self._whole = self._whole or self._open(self.reader)
        return self._whole

    def _open(self, reader: FilesReader) -> Source:
        device, address, bars = (self.running[flag] for flag in ("device", "scheduler", "progress"))
        automatic, device = device == "auto", resolved_device(device, self._width)
        progress = bars if bars is not None else not self.running["quiet"] and "auto"
        if address is None:
            source = open_source(reader, device=device, memory=self.memory, progress=progress)
            place = source.device
        else:
            if not find_spec("distributed"):
                raise ImportError("--scheduler needs Dask. Install xpca with its 'dask' extra.")
            from xpca._sources.dask.source import cluster_source

            cluster = cluster_source(reader.shards, address, device, self.memory, progress)
            source, place = self.enter_context(cluster), f"the workers of {address}"
        if self._whole is None:
            self.say("Device", f"{place} (chosen automatically)" if automatic else place)
        if bars or sys.stderr.isatty() or reader.stored_bytes > _LONG_JOB_BYTES:
            self._release()
        return source

    def options(self, fitting: Flags) -> Options:
        """What the flags of a fit ask for, with the files that they name read."""
        flags = dict(fitting)
        if (scale := flags.pop("scale_by")) is not None:
            flags["scale"] = scale if scale in SCALES else self._vector("--scale-by", scale)
        if (weights := flags["feature_weight"]) is not None:
            flags["feature_weight"] = self._vector("--feature-weight", weights)
        return Options(**flags)

    def _vector(self, flag: str, name: str) -> np.ndarray:
        if name not in self._vectors:
            self._vectors[name] = column_values(flag, name, self.reader)
            self.inputs.append(name)
        return self._vectors[name]

    def fit(self, fitting: Flags, checkpoint: Checkpoint | None = None) -> Model:
        options = self.options(fitting)
        self._width = options.n_components if isinstance(options.n_components, int) else None
        source = self.source()
        if checkpoint is not None:
            checkpoint.begin()
            source = CheckpointedSource(source, checkpoint)
        model = fit(source, options)
        if checkpoint is not None and checkpoint.resumed:
            self.say("Resumed", f"from {checkpoint.folder}")
        self.describe(model)
        return model

    def describe(self, model: Model) -> None:
        """Summarise a model of these inputs."""
        if self.n_rows is None:
            self.n_rows = model.n_samples
            if self._held is None:
                self.say(*shape_line(self.n_rows, self.reader.layout.n_columns))
        for line in model_lines(model):
            self.say(*line)
        if not model.report.converged:
            self.warn(model.report.shortfall)

    def identity(self, fitting: Flags | None = None) -> JobIdentity:
        """All that reading these inputs depends on, and with `fitting`, all that a fit does."""
        chosen = _not_at_default(self.files)
        if fitting:
            chosen |= _not_at_default(self.options(fitting))
        del chosen["paths"]
        given, stamps = self.reader.paths, self.reader.stamps
        paths = [path if is_url(path) else os.path.realpath(path) for path in given]
        return JobIdentity(
            json.loads(json.dumps(chosen)),
            paths,
            [digest((path, stamps[name])) for path, name in zip(paths, given, strict=True)],
        )


def _not_at_default(settings: Files | Options) -> dict[str, Any]:
    values = ((field, getattr(settings, field.name)) for field in fields(settings))
    return {field.name: value for field, value in values if value != field.default}
