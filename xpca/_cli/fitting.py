"""The fit of `reduce` and `fit`: found finished, resumed or begun, and then saved."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from xpca._cli import migration
from xpca._cli.job import Job
from xpca._cli.options import Flags
from xpca._errors import InputError, Option
from xpca._fit.route import check_request
from xpca._model.file import model_digest, read_model, write_model
from xpca._model.model import Model
from xpca._output.atomic import PathLike, check_output, exists, protect_inputs, require_space
from xpca._output.checkpoint import JOB_FILE, Checkpoint, JobIdentity
from xpca._output.folder import ShardFolder
from xpca._sources.urls import is_url


class Fitting:
    """Making one checks its paths and locks the checkpoint, but writes no result.

    `folder` keeps the finished model, so that running the job again needs no second fit.
    """

    def __init__(
        self,
        job: Job,
        fitting: Flags,
        force: bool,
        model_path: str | None,
        checkpoint_path: str | None,
        folder: ShardFolder | None = None,
    ) -> None:
        self._job, self._fitting, self._force = job, fitting, force
        self._model_path, self._folder = model_path, folder
        options, (n_rows, n_columns, *_) = job.options(fitting), job.reader.layout
        check_request(n_rows, n_columns, options)
        count = options.n_components or min(n_rows or 1, n_columns)
        self.least_count = count if isinstance(count, int) else 1
        self._identity = job.identity(fitting)
        self._checkpoint = self._locked_checkpoint(checkpoint_path) if checkpoint_path else None
        self.finished = next(map(read_model, filter(exists, self._finished_models())), None)
        """The model of an earlier run of this job."""
        self._saved = self._is_saved()
        if model_path is not None and not self._saved:
            check_output(model_path, job.inputs, replace=force)
            require_space(model_path, 4 * self.least_count * n_columns)

    def run(self, covariance: bool | None) -> Model:
        """The model, without its stored covariance, whose memory the next step may need.

        `covariance` says whether the model file gets it. None leaves that to the model.
        """
        model, self.finished = self.finished, None
        if model is None:
            model = self._job.fit(self._fitting, self._checkpoint)
            if self._checkpoint:
                write_model(model, self._checkpoint.file("model"), covariance=covariance)
        else:
            self._job.say("Resumed", "the fit had finished")
            self._job.describe(model)
        for_scores = replace(model, moments=None)
        if self._folder:
            with self._folder.replacing_model(path := self._path_in(self._folder)):
                if not exists(path):
                    write_model(for_scores, path)
        if self._model_path is not None:
            if not self._saved:
                write_model(model, self._model_path, self._force, covariance)
            self._job.say("Model", self._model_path)
            if covariance and model.moments is None:
                self._job.warn("This fit has no covariance to save. Fit with --solver eigh.")
        return for_scores

    def finish(self) -> None:
        """Drop the checkpoint, once all that the job writes is on disk."""
        if self._checkpoint:
            self._checkpoint.finish()

    def _locked_checkpoint(self, path: str) -> Checkpoint:
        checkpoint = Checkpoint(path, self._identity)
        protect_inputs([checkpoint.folder], self._job.inputs)
        self._job.enter_context(checkpoint.locked())
        if (changed := self._difference(checkpoint.folder)) and not self._force:
            raise InputError(
                f"The checkpoint {path} is of another job: ",
                changed,
                " has changed. Pass ",
                Option("force"),
                " to start again, or give another path.",
            )
        return checkpoint

    def _difference(self, folder: Path) -> str | Option | None:
        """The first thing in which this job differs from the one recorded in `folder`, if any."""
        try:
            stored = json.loads((folder / JOB_FILE).read_bytes())
            if migration.is_old_job(stored):
                return self._identity.difference(migration.upgraded_job(stored, self._identity))
            return self._identity.difference(JobIdentity(**stored))
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError, SyntaxError):
            return JOB_FILE

    def _finished_models(self) -> Iterator[PathLike]:
        """Where an earlier run of this job may have left its model. Whole models come first."""
        if self._checkpoint:
            yield self._checkpoint.file("model")
            yield from self._old_models(self._checkpoint.folder)
        if self._folder:
            yield from self._old_models(Path(self._folder.models))
            # This copy lacks the stored covariance, so a model file is made from it only if
            # some scores already depend on it.
            if not self._model_path or exists(self._model_path) or self._folder.recorded():
                yield self._path_in(self._folder)

    def _old_models(self, folder: Path) -> list[Path]:
        is_this_job = os.path.exists(folder / JOB_FILE) and not self._difference(folder)
        return list(migration.old_models(folder)) if is_this_job else []

    def _path_in(self, folder: ShardFolder) -> str:
        return f"{folder.models}/{self._identity.key}.npz"

    def _is_saved(self) -> bool:
        """Whether an earlier run of this job wrote the model file, which then needs no --force."""
        if self.finished and self._model_path and exists(self._model_path):
            with suppress(ValueError, IsADirectoryError):
                saved = read_model(self._model_path, moments=False)
                return model_digest(saved) == model_digest(self.finished)
        return False


def require_distinct(*paths: str | None) -> None:
    given = [path if is_url(path) else os.path.realpath(path) for path in paths if path]
    if len(set(given)) < len(given):
        raise InputError("The output, the model and the checkpoint each need a path of their own.")
