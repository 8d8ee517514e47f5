from typing import Any

import click

from xpca._cli import options


@click.command("transform")
@options.apply_options("INPUT...")
def command(**flags: Any) -> None:
    """Write the scores of every row under a saved model.

    Tables give the columns that the model was fitted on, by name.
    """
    from xpca._cli.destinations import apply_model

    apply_model(inverse=False, **flags)
