import click

from xpca._cli import options


@click.command("loadings")
@options.model_argument
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="FILE",
    help="A .csv, .tsv, .parquet or .npy file.",
)
@click.option(
    "--kind",
    type=click.Choice(["loading", "axis", "correlation", "contribution"]),
    default="loading",
    show_default=True,
    help="An axis times the root of its variance; the unit axis; the correlation of a feature "
    "with the scores; or the feature's share of the axis.",
)
@options.truncate_option
@options.escape_option
@options.force_option
def command(
    model_path: str,
    output: str,
    kind: str,
    count: options.Count | None,
    escape_formulas: bool,
    force: bool,
) -> None:
    """Write how features and components relate, with a row for each feature."""
    import pyarrow as pa

    from xpca._cli.errors import warnings_to
    from xpca._cli.saved import saved_model, warn
    from xpca._model.loadings import loadings
    from xpca._output.atomic import atomic_write, check_output
    from xpca._output.formats import checked_format, require_kind
    from xpca._output.rows import score_names
    from xpca._sources import Block
    from xpca._sources.files.arrow import text_column

    check_output(output, [model_path], replace=force)
    model = saved_model(model_path, count)
    table = loadings(model, kind)
    n_features, width = table.shape
    names = model.names or [f"x{column}" for column in range(n_features)]
    features = pa.Table.from_arrays([text_column(names)], ["feature"])
    form = checked_format(
        require_kind(output),
        width,
        model.dtype,
        names=score_names(width),
        carried=features.schema,
        escape_formulas=escape_formulas,
    )
    with atomic_write(output, replace=force) as file, form.writing(file) as write:
        write(form.encode(table, Block(table, carried=features)))
    with warnings_to(warn):
        form.warn_if_escaped(output)
