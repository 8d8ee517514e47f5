import os
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec

import click

from xpca._cli import options


def _shape(ctx: click.Context, parameter: click.Parameter, text: str | None) -> object:
    try:
        return None if text is None else tuple(map(int, text.split("x")))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a shape such as 28x28 or 32x32x3.") from None


@click.command("report")
@options.model_argument
@click.argument("paths", metavar="[INPUT...]", nargs=-1)
@click.option("-o", "--output", required=True, metavar="PAGE", help="The HTML file to write.")
@click.option(
    "--label",
    metavar="COLUMN",
    help="Colour the rows by this column.  [default: the first with 2 to 20 classes]",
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
    help="How many components to list.",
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
@options.run_options
@options.reading_options
def command(
    model_path: str,
    paths: Sequence[str],
    output: str,
    label: str | None,
    image_shape: tuple[int, ...] | None,
    components: int,
    top: int,
    force: bool,
    running: options.Flags,
    reading: options.Flags,
) -> None:
    """Write one self-contained web page about a saved model.

    It has plots, each component's top features and the fit's accuracy. With INPUT files it also
    shows their scores and their outliers.
    """
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise ImportError("Reports need xpca's plot extra: pip install matplotlib jinja2")

    from xpca._cli.job import Job
    from xpca._model.file import read_model
    from xpca._output.atomic import atomic_write, check_output
    from xpca.plot._report import Contents, render
    from xpca.plot._variance import MOST_FEATURES_FOR_SPECTRUM

    if label is not None:
        if not paths:
            raise ValueError("--label names a column of the INPUT files, and none were given.")
        reading["keep"] = [*reading["keep"], label]
    model = read_model(model_path, moments=False)
    if len(model.mean) <= MOST_FEATURES_FOR_SPECTRUM:
        model = read_model(model_path)
    with ExitStack() as stack:
        job = stack.enter_context(Job(paths, reading, running, model)) if paths else None
        inputs = job.reader.paths if job else ()
        check_output(output, [model_path, *inputs], replace=force)
        title = os.path.basename(model_path)
        contents = Contents(title, inputs, label, image_shape, components, top)
        page = render(model, job.source() if job else None, contents)
        with atomic_write(output, replace=force) as file:
            file.write(page.encode())
        if job:
            job.say("Wrote", output)
