from typing import Any

import click

from xpca._cli import options


@click.command("inverse")
@options.apply_options("SCORES...")
def command(**flags: Any) -> None:
    """Turn scores back into rows of the original columns.

    Tables give their columns PC1, PC2 and so on. The others are carried.
    """
    from xpca._cli.destinations import apply_model

    apply_model(inverse=True, **flags)
