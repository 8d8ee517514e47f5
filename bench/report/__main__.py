"""python -m bench.report [RUN ...]"""

from pathlib import Path

import click

from bench.report.page import write_page
from bench.report.runs import combine, keep

ROOT = Path(__file__).parents[2]


@click.command()
@click.argument("runs", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--docs",
    type=click.Path(file_okay=False, path_type=Path),
    default=ROOT / "docs",
    help="The folder to write to, in place of the project's docs.",
)
@click.option("--fresh", is_flag=True, help="Drop the results that the page shows now.")
def main(runs: tuple[Path, ...], docs: Path, fresh: bool) -> None:
    """Add RUNS, saved by pytest's --benchmark-json, to performance.md and its pictures."""
    kept = docs / "performance" / "results.jsonl"
    machines = combine([kept, *runs] if kept.exists() and not fresh else runs)
    if docs.resolve() == (ROOT / "docs").resolve() and any(m.info["quick"] for m in machines):
        raise click.ClickException("A --quick run measures nothing. Give --docs another folder.")
    write_page(machines, docs)
    keep(machines, kept)
    click.echo(f"Wrote {docs / 'performance.md'}")


if __name__ == "__main__":
    main()
