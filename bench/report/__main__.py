"""python -m bench.report [RUN ...]"""

from pathlib import Path

import click

from bench.report import summary
from bench.report.page import write_pages
from bench.report.runs import combine, keep
from xpca._bench.tables import noise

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
    """Add RUNS, saved by pytest's --benchmark-json or by `xpca bench --json`, to the results.

    Writes performance.md and its pictures, and bench/results.md with every race and target.
    Prints the README's two tables.
    """
    kept = docs / "performance" / "results.jsonl"
    machines = combine([kept, *runs] if kept.exists() and not fresh else runs)
    is_published = docs.resolve() == (ROOT / "docs").resolve()
    if is_published and any(machine.info.get("quick") for machine in machines):
        raise click.ClickException("A --quick run measures nothing. Give --docs another folder.")
    write_pages(machines, docs, (ROOT / "bench" if is_published else docs) / "results.md")
    keep(machines, kept)
    for machine in machines:
        click.echo(f"{machine.title}\n\n{summary.readme_tables(machine.tables)}\n")
        for race in machine.noisy_races:
            click.echo(f"Noisy, so run it again: {race.name}, where {noise(race)}.", err=True)


if __name__ == "__main__":
    main()
