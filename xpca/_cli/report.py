from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from xpca._cli import options

if TYPE_CHECKING:
    from xpca._cli.job import Job
    from xpca._model.model import Model


def _shape(ctx: click.Context, parameter: click.Parameter, text: str | None) -> object:
    try:
        return None if text is None else tuple(map(int, text.split("x")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a shape such as 28x28 or 32x32x3.") from None


@click.command("report")
@click.argument("paths", type=options.PATH, metavar="[MODEL] [INPUT...]", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    default="report.html",
    show_default=True,
    metavar="PAGE",
    help="The HTML file to write.",
)
@click.option(
    "--label",
    metavar="COLUMN",
    help="Colour the rows by this column.  [default: the first with 2 to 20 classes]",
)
@click.option(
    "--text",
    metavar="COLUMN",
    help="Name the points by this column, and show it at each component's two ends.  "
    "[default: the carried column with the most text]",
)
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.01,
    show_default=True,
    help="Mark the rows over the limits that this share of new rows would exceed.",
)
@click.option(
    "--image-shape",
    callback=_shape,
    metavar="HxW",
    help="Show components and rows as images too, such as 28x28 or 32x32x3.",
)
@click.option(
    "--components",
    type=click.IntRange(min=1),
    default=12,
    show_default=True,
    metavar="N",
    help="How many components to list, and to fit if there is no MODEL and no -k.",
)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="How many features to list for each component, and how many outliers.",
)
@options.force_option
@options.fit_options_for("-k")
@options.run_options
@options.reading_options
def command(
    paths: Sequence[str],
    output: str,
    label: str | None,
    text: str | None,
    alpha: float,
    image_shape: tuple[int, ...] | None,
    components: int,
    top: int,
    force: bool,
    fitting: options.Flags,
    running: options.Flags,
    reading: options.Flags,
) -> None:
    """Write one self-contained web page about data or a model.

    Given only INPUT files, it fits them first. The page has plots, each component's top features
    and the fit's accuracy. With INPUT files it also has their scores and their outliers.
    """
    require_plot_extra()

    from xpca._cli.job import Job
    from xpca._output.archive import is_archive
    from xpca._output.atomic import atomic_write, check_output
    from xpca._sources.urls import redacted
    from xpca.plot._report import Contents, render

    model_paths = paths[:1] if is_archive(paths[0]) else ()
    model = _saved_model(paths[0], fitting) if model_paths else None
    data_paths = paths[len(model_paths) :]
    columns = [column for column in (label, text) if column is not None]
    if columns and not data_paths:
        raise ValueError("--label and --text name columns of INPUT files, and none were given.")
    reading["keep"] = list(dict.fromkeys([*reading["keep"], *columns]))
    with ExitStack() as stack:
        job = stack.enter_context(Job(data_paths, reading, running, model)) if data_paths else None
        inputs = job.reader.paths if job else ()
        check_output(output, [*model_paths, *(job.inputs if job else ())], replace=force)
        if model is None:
            assert job is not None
            model = _fitted(job, fitting, components)
        contents = Contents(
            title=os.path.basename(redacted(paths[0]).rstrip("/")),
            inputs=tuple(map(redacted, inputs)),
            label=label,
            text=text,
            image_shape=image_shape,
            components=components,
            top=top,
            alpha=alpha,
            is_training_data=not model_paths,
        )
        page = render(model, job.source() if job else None, contents)
        with atomic_write(output, replace=force) as file:
            file.write(page.encode())
        if job:
            job.say("Wrote", output)


def require_plot_extra() -> None:
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise ImportError("Web pages need xpca's plot extra: pip install matplotlib jinja2")


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def _saved_model(path: str, fitting: options.Flags) -> Model:
    from xpca._model.file import read_model
    from xpca.plot._variance import MOST_FEATURES_FOR_SPECTRUM

    for flag in click.get_current_context().command.params:
        if flag.name in fitting and _is_given(str(flag.name)):
            raise ValueError(
                f"{flag.opts[0]} is an option of a fit, and {path} is fitted already. "
                "Leave out the one or the other."
            )
    model = read_model(path, moments=False)
    return read_model(path) if len(model.mean) <= MOST_FEATURES_FOR_SPECTRUM else model


def _fitted(job: Job, fitting: options.Flags, listed: int) -> Model:
    if not _is_given("n_components") and listed < min(job.least_rows, job.reader.layout.n_columns):
        fitting["n_components"] = listed
    return job.fit(fitting)
