import click

from xpca._cli import options
from xpca._cli.options import Flags


@click.command("fit")
@options.inputs_argument
@options.fit_options
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    metavar="MODEL",
    help="The model file to write.",
)
@options.covariance_option
@options.force_option
@options.checkpoint_option
@options.run_options
@options.reading_options
def command(
    paths: tuple[str, ...],
    output: str,
    covariance: bool | None,
    force: bool,
    checkpoint: str | None,
    fitting: Flags,
    running: Flags,
    reading: Flags,
) -> None:
    """Fit a model, and save it.

    Each INPUT is a file or a quoted glob. Their rows, in order, make one matrix.
    """
    from xpca._cli.fitting import Fitting, require_distinct
    from xpca._cli.job import Job

    require_distinct(output, checkpoint)
    with Job(paths, reading, running) as job:
        fit = Fitting(job, fitting, force, output, checkpoint)
        fit.run(covariance)
        fit.finish()
