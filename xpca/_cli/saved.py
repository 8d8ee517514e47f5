"""A saved model, as the commands that use one read it."""

from dataclasses import replace

import click

from xpca._cli.errors import as_line
from xpca._cli.options import Count
from xpca._cli.summary import labelled
from xpca._fit.truncation import truncate
from xpca._model.file import read_model
from xpca._model.model import Model


def saved_model(path: str, count: Count | None) -> Model:
    """The model in `path`, with `count` components if that is given."""
    model = read_model(path, moments=False)
    if count is None:
        return model
    if not (isinstance(count, int) and count <= len(model.variances)):
        model = read_model(path)  # More components can only come from the stored covariance.
    model = truncate(model, None if count == "all" else count)
    if not model.report.converged:
        warn(as_line(model.report.shortfall))
    return replace(model, moments=None)


def warn(line: str) -> None:
    click.echo(labelled("Warning", line), err=True)
