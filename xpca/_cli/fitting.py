"""The fit of `reduce` and `fit`: found finished, resumed or begun, and then saved."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from xpca._cli.job import Job
from xpca._cli.options import Flags
from xpca._fit.checkpoint import Checkpoint
from xpca._fit.driver import check_shape
from xpca._model.file import model_digest, read_model, write_model
from xpca._model.model import Model
from xpca._options import Options
from xpca._output.atomic import check_output, protect_inputs, require_space


class Fitting:
    """Making one checks its paths and writes nothing.

    `kept_in` is a folder that keeps the finished model for a later run of the same job.
    """

    def __init__(
        self,
        job: Job,
        fitting: Flags,
        force: bool,
        model_path: str | None,
        checkpoint: str | None,
        kept_in: Path | None = None,
    ) -> None:
        options, (n_rows, n_columns, *_) = Options(**fitting), job.reader.layout
        check_shape(n_rows, n_columns, options)
        self.job, self.fitting, self.force, self.model_path = job, fitting, force, model_path
        count = options.n_components or min(n_rows or 1, n_columns)
        self.least_count = count if isinstance(count, int) else 1
        identity = job.identity(fitting)
        self.checkpoint = Checkpoint(checkpoint, identity) if checkpoint else None
        self.kept = Checkpoint(kept_in, identity) if kept_in else None
        if self.checkpoint:
            protect_inputs([self.checkpoint.folder], job.reader.paths)
            if (changed := self.checkpoint.difference()) and not force:
                raise ValueError(
                    f"The checkpoint {checkpoint} is of another job: {changed} has changed. "
                    "Pass --force to start again, or give another path."
                )
        self._stores = [store for store in (self.kept, self.checkpoint) if store]
        self.finished = next(filter(None, (store.model() for store in self._stores)), None)
        self._saved = self._is_saved()
        if model_path is not None and not self._saved:
            # The folder of the outputs is made after the fit, and the model may go into it.
            if not _is_made_with(Path(model_path).parent, kept_in):
                check_output(model_path, job.reader.paths, replace=force)
            require_space(model_path, 4 * self.least_count * n_columns)

    def run(self) -> Model:
        """The model, without the d × d state, whose memory the next step may need."""
        model, self.finished = self.finished, None
        if model is None:
            model = self.job.fit(self.fitting, self.checkpoint)
        else:
            self.job.say("Resumed", "the fit had finished")
            self.job.describe(model)
        for store in self._stores:
            if not store.has_model():
                store.begin()
                store.keep(model)
        if self.model_path is not None:
            if not self._saved:
                write_model(model, self.model_path, replace=self.force)
            self.job.say("Model", self.model_path)
        return replace(model, moments=None)

    def finish(self) -> None:
        """Drop the checkpoint, once all that the job writes is on disk."""
        if self.checkpoint:
            self.checkpoint.remove()

    def _is_saved(self) -> bool:
        """Whether an earlier run of this job wrote the model file, which then needs no --force."""
        if self.finished and self.model_path and os.path.isfile(self.model_path):
            with suppress(ValueError):
                return model_digest(read_model(self.model_path)) == model_digest(self.finished)
        return False


def _is_made_with(folder: Path, path: Path | None) -> bool:
    return path is not None and folder.resolve() in path.resolve().parents and not folder.exists()


def require_distinct(*paths: str | None) -> None:
    given = [path for path in paths if path is not None]
    if len({os.path.realpath(path) for path in given}) < len(given):
        raise ValueError("The output, the model and the checkpoint each need a path of their own.")
