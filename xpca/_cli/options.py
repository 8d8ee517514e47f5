"""Flags that several commands share. Each group reaches its command as one dictionary."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import click

Flags = dict[str, Any]
Callback = Callable[..., None]
Count = int | float | str


def _group(name: str, *parameters: click.Parameter) -> Callable[[Callback], Callback]:
    """A decorator that adds `parameters`, and passes their values as the argument `name`."""

    def decorate(callback: Callback) -> Callback:
        @wraps(callback)
        def gathered(**values: Any) -> None:
            flags = {parameter.name: values.pop(str(parameter.name)) for parameter in parameters}
            callback(**values, **{name: flags})

        # click reads this list backwards, as decorators apply from the bottom up.
        earlier = getattr(callback, "__click_params__", [])
        gathered.__click_params__ = [*earlier, *reversed(parameters)]  # type: ignore[attr-defined]
        return gathered

    return decorate


def _flag(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, **settings)


def _count(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Count | None:
    if text in (None, "all", "mle", "threshold"):
        return text
    for number in (int, float):
        with suppress(ValueError):
            return number(str(text))
    raise click.BadParameter(f"{text!r} is not a count, a fraction, 'all', 'mle' or 'threshold'.")


def _fit_count(ctx: click.Context, parameter: click.Parameter, text: str | None) -> Count | None:
    return None if text == "all" else _count(ctx, parameter, text)


def _names(ctx: click.Context, parameter: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    import csv

    return [name for text in lists for row in csv.reader([text]) for name in row]


class _Path(click.ParamType):
    name = "path"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value:
            self.fail("The path is empty. Is a shell variable unset?", param, ctx)
        # Windows' shells leave "~" to the program.
        return value if os.path.lexists(value) else os.path.expanduser(value)


PATH = _Path()


def _columns(name: str, text: str) -> click.Option:
    return _flag(name, multiple=True, callback=_names, metavar="A,B", help=text)


def _choice(name: str, choices: str, text: str) -> click.Option:
    values = choices.split()
    return _flag(name, type=click.Choice(values), default=values[0], show_default=True, help=text)


_FIT_FLAGS = (
    _flag(
        "--preprocess",
        multiple=True,
        callback=_names,
        metavar="A,B",
        help="Steps on each row, in order: l2, total:N (scale the row's sum to N) or log1p.",
    ),
    _choice("--missing", "error mean impute", "What to do about missing values."),
    _flag(
        "--center/--no-center", default=True, help="Subtract each column's mean.  [default: yes]"
    ),
    _flag("--scale", is_flag=True, help="Divide each column by its standard deviation."),
    _flag(
        "--scale-by",
        metavar="NAME",
        help="Scale otherwise: 'correlation' (as R and scanpy), 'binomial' (genotypes), or a file "
        "of divisors.",
    ),
    _flag(
        "--feature-weight",
        type=PATH,
        metavar="FILE",
        help="A weight for each column, where 0 leaves it out: a file, or a var column of AnnData.",
    ),
    _flag("--whiten", is_flag=True, help="Give each score unit variance."),
    _choice("--solver", "auto eigh svd krylov gradient", "The method."),
    _flag("--tol", type=float, help="Relative residual.  [default: 1e-4, or 1e-8 in float64]"),
    _flag("--max-iter", type=int, help="Most products with the covariance."),
    _choice("--precision", "auto full mixed", "Type of the large products."),
    _flag(
        "--seed",
        "--random-state",
        "seed",
        type=click.IntRange(min=0),
        default=0,
        help="Seed of the iterative solvers, 16-bit rounding and the error check.",
    ),
)


def fit_options_for(*count_flags: str) -> Callable[[Callback], Callback]:
    """The flags of `Job.fit`, with `count_flags` for the count of components."""
    text = "A count, a fraction of the variance such as 0.95, 'mle', 'threshold' or 'all'."
    count = _flag(
        *count_flags,
        "n_components",
        callback=_fit_count,
        metavar="K",
        help=f"{text}  [default: all]",
    )
    return _group("fitting", count, *_FIT_FLAGS)


fit_options = fit_options_for("-k", "--components")

reading_options = _group(
    "reading",  # The arguments of `Files`.
    _flag(
        "--format",
        metavar="NAME",
        help="The format, such as csv, where no name says it: of the inputs, or of -o DIR/.",
    ),
    _flag("--key", metavar="NAME", help="The array to read, where a file holds several."),
    _flag(
        "--sample-axes",
        type=click.IntRange(min=1),
        metavar="N",
        help="The first N axes of an array count samples, and the others features.",
    ),
    _columns("--columns", "Analyse only these columns."),
    _columns("--exclude", "Neither analyse nor carry these columns."),
    _columns("--keep", "Carry these columns, or AnnData's obs columns, to the output."),
    _flag("--weights", metavar="COLUMN", help="The column that holds each row's weight."),
    _flag("--transpose", is_flag=True, help="The files hold one sample per column."),
    _flag("--delimiter", metavar="CHAR", help="Field separator of text tables, or 'tab'."),
    _flag("--decimal", metavar="CHAR", help="Decimal mark: '.' or ','."),
    _flag("--thousands", metavar="CHAR", help="The mark between groups of digits."),
    _flag("--header/--no-header", default=None, help="Whether there is a row of names."),
    _flag("--skip-rows", type=int, metavar="N", help="Lines above the table."),
    _flag("--encoding", default="utf-8", metavar="NAME", help="Encoding of text tables."),
)

run_options = _group(
    "running",
    _flag("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N."),
    _flag("--memory", metavar="SIZE", help="Working-memory budget, such as 2GB."),
    _flag("--scheduler", metavar="ADDRESS", help="Let a Dask cluster's workers read the shards."),
    _flag("--progress/--no-progress", default=None, help="Show bars.  [default: at a terminal]"),
    _flag("-q", "--quiet", is_flag=True, help="Print only warnings and errors."),
)

_ESCAPE = "--escape-formulas/--no-escape-formulas"
_ESCAPE_SETTINGS: Flags = {
    "default": True,
    "show_default": True,
    "help": "In CSV, put ' before text that a spreadsheet would run as a formula.",
}
_OUTPUT_FLAGS = (
    _flag(
        "-o",
        "--output",
        required=True,
        type=PATH,
        metavar="OUT",
        help="A .npy, .parquet, .csv or .tsv file, or DIR/ for one file per input shard.",
    ),
    _flag(
        "--output-format",
        type=click.Choice(["npy", "parquet", "csv", "tsv", "csv.gz", "tsv.gz"]),
        help="Format of the files in DIR/.  [default: --format, the input's, else npy or parquet]",
    ),
    _flag(
        "--dtype",
        type=click.Choice(["float16", "float32", "float64"]),
        help="Type of the numbers written.  [default: the results' type]",
    ),
    _flag("--vector-column", metavar="NAME", help="In Parquet, write one column of lists."),
    _flag(_ESCAPE, **_ESCAPE_SETTINGS),
)
output_options = _group("writing", *_OUTPUT_FLAGS)
score_options = _group(
    "writing",
    *_OUTPUT_FLAGS,
    _flag("--normalize", is_flag=True, help="Scale each row's scores to length 1."),
    _flag("--diagnostics", is_flag=True, help="Add each row's T² and squared error to a table."),
)

escape_option = click.option(_ESCAPE, **_ESCAPE_SETTINGS)
inputs_argument = click.argument("paths", type=PATH, metavar="INPUT...", nargs=-1, required=True)
force_option = click.option("-f", "--force", is_flag=True, help="Replace existing outputs.")
checkpoint_option = click.option(
    "--checkpoint",
    type=PATH,
    help="A folder for the fit's progress, so that a killed job can go on.",
)
model_argument = click.argument("model_path", type=PATH, metavar="MODEL")
covariance_option = click.option(
    "--covariance/--no-covariance",
    default=None,
    help="Save the covariance in the model, which lets it take more rows or components later.  "
    "[default: up to 256 columns, or with --solver eigh or svd]",
)
truncate_option = click.option(
    "-k",
    "--components",
    "count",
    callback=_count,
    metavar="K",
    help="Use the first K components, or enough for a fraction of the variance such as 0.95.",
)
