from typing import Any

import click

from xpca._cli import options


@click.command("inverse")
@options.model_argument
@click.argument("paths", type=options.PATH, metavar="SCORES...", nargs=-1, required=True)
@options.truncate_option
@options.output_options
@options.force_option
@options.run_options
@options.reading_options
def command(**flags: Any) -> None:
    """Turn scores back into rows of the original columns.

    Tables give their columns PC1, PC2 and so on, or one vector column. The others are carried.
    """
    from xpca._cli.destinations import apply_model

    apply_model(inverse=True, **flags)
