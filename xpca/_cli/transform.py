from typing import Any

import click

from xpca._cli import options


@click.command("transform")
@options.model_argument
@options.inputs_argument
@options.truncate_option
@options.score_options
@options.force_option
@options.run_options
@options.reading_options
def command(**flags: Any) -> None:
    """Write the scores of every row under a saved model.

    Tables give the columns that the model was fitted on, by name.
    """
    from xpca._cli.destinations import apply_model

    apply_model(inverse=False, **flags)
