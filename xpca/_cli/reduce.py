import click

from xpca._cli import options
from xpca._cli.options import Flags


@click.command("reduce")
@options.inputs_argument
@options.fit_options
@options.score_options
@click.option(
    "--model", "model_path", type=options.PATH, metavar="MODEL", help="Also save the model."
)
@options.covariance_option
@options.force_option
@options.checkpoint_option
@options.run_options
@options.reading_options
def command(
    paths: tuple[str, ...],
    model_path: str | None,
    covariance: bool | None,
    force: bool,
    checkpoint: str | None,
    fitting: Flags,
    writing: Flags,
    running: Flags,
    reading: Flags,
) -> None:
    """Fit a model, and write the scores of every row.

    Each INPUT is a file or a quoted glob. Their rows, in order, make one matrix.
    """
    from xpca._cli.destinations import destination, settle_format
    from xpca._cli.fitting import Fitting, require_distinct
    from xpca._cli.job import Job

    if covariance and model_path is None:
        raise click.UsageError("--covariance is saved with the model. Pass --model too.")
    settle_format(paths, reading, writing)
    with Job(paths, reading, running) as job:
        job.options(fitting)  # The files that these name are inputs too.
        out = destination(job, writing, force)
        require_distinct(*out.paths, model_path, checkpoint)
        fit = Fitting(job, fitting, force, model_path, checkpoint, out.folder)
        if fit.finished is None:
            out.check_before_fit(fit.least_count)
        out.write(fit.run(covariance))
        fit.finish()
