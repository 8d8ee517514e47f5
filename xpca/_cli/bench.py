from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from xpca._cli import options
from xpca._cli.errors import printable
from xpca._cli.report import require_plot_extra

if TYPE_CHECKING:
    from xpca._bench.records import Race
    from xpca._bench.workloads import Workload
    from xpca._sources import Reader

_DEFAULT_COUNT = 10


@click.command("bench")
@click.argument("paths", type=options.PATH, metavar="[FILE...]", nargs=-1)
@click.option(
    "-k",
    "--components",
    "k",
    type=click.FloatRange(min=0, min_open=True),
    metavar="K",
    help=f"A count, or a fraction of the variance, for FILE.  [default: {_DEFAULT_COUNT}]",
)
@click.option("--rows", type=click.IntRange(min=2), metavar="N", help="Take FILE's first N rows.")
@click.option(
    "--size",
    type=click.FloatRange(0.001, 1000),
    metavar="FACTOR",
    help="Multiply the longer side of the standard matrices.",
)
@click.option(
    "--device",
    type=click.Choice(["all", "cpu", "cuda"]),
    default="all",
    show_default=True,
    help="Where to race. 'cuda' is the first visible GPU.",
)
@click.option(
    "--rounds",
    type=click.IntRange(min=2),
    default=5,
    show_default=True,
    metavar="N",
    help="Turns for each contender that could win.",
)
@click.option("--memory", metavar="SIZE", help="Skip peers that need more, beyond the matrix.")
@click.option("--thorough", is_flag=True, help="Also run the contenders that are sure to be slow.")
@click.option("--json", "json_path", type=options.PATH, help="Write every measure to this file.")
@click.option("--html", "html_path", type=options.PATH, help="Write a web page with plots.")
@options.force_option
@options.reading_options
def command(
    paths: Sequence[str],
    k: float | None,
    rows: int | None,
    size: float | None,
    device: str,
    rounds: int,
    memory: str | None,
    thorough: bool,
    json_path: str | None,
    html_path: str | None,
    force: bool,
    reading: options.Flags,
) -> None:
    """Race xpca against the other libraries that are installed.

    It times each solver on each device, on the matrix in FILE or on a standard set that takes about
    a minute, and checks every result against float64.
    """
    if paths and size:
        raise click.UsageError("--size is for the standard set. For FILE, use --rows.")
    if not paths and (k or rows):
        raise click.UsageError("-k and --rows need a FILE: the standard set has its own.")
    if k and k > 1 and not k.is_integer():
        raise click.BadParameter(f"{k} is neither a count nor a fraction under 1.", param_hint="-k")
    if reading["weights"]:
        raise click.UsageError("The peers take no weights. Pass that column to --exclude.")
    if html_path:
        require_plot_extra()
    if device != "cpu" and find_spec("cupy"):
        # scikit-learn takes CuPy arrays only if this is set before SciPy is imported.
        os.environ.setdefault("SCIPY_ARRAY_API", "1")
    on_gpu = device != "cpu" and _has_gpu(required=device == "cuda")

    from xpca._backend.budget import parse_size
    from xpca._bench import session, tables
    from xpca._cli.fitting import require_distinct
    from xpca._output.atomic import atomic_write, check_output
    from xpca._sources.files import Files, open_files

    bench = session.Session(rounds, thorough, None if memory is None else parse_size(memory))
    reader = open_files(Files(paths, **reading), None) if paths else None
    require_distinct(json_path, html_path)
    for path in filter(None, (json_path, html_path)):
        check_output(path, reader.paths if reader else (), replace=force)
    outcomes: Iterable[Race | str]
    if reader:
        outcomes = bench.own(_workload(reader, paths[0], k, rows), device != "cuda", on_gpu)
    else:
        outcomes = bench.standard(size or 1, device != "cuda", on_gpu)

    races = []
    for outcome in outcomes:
        if isinstance(outcome, str):
            click.echo(f"{outcome}\n")
        else:
            races.append(outcome)
            _show(outcome)
    if not races:
        raise ValueError("No race could be run.")
    verdict, machine = tables.overall_verdict(races), session.machine()
    if len(races) > 1:
        click.secho(verdict, bold=True)

    texts = {}
    if json_path:
        saved = [
            {**asdict(race), "noise": tables.noise(race), "verdict": tables.verdict(race)}
            for race in races
        ]
        texts[json_path] = json.dumps(
            {"machine": machine, "verdict": verdict, "races": saved}, indent=1
        )
    if html_path:
        from xpca._bench.page import render

        texts[html_path] = render(machine, races)
    for path, text in texts.items():
        with atomic_write(path, replace=force) as file:
            file.write(text.encode())


def _has_gpu(required: bool) -> bool:
    from xpca._backend import backend_named
    from xpca._backend.cuda.discovery import NoGpuError

    try:
        backend_named("cuda")
    except NoGpuError:
        if required:
            raise
        return False
    return True


def _workload(reader: Reader, path: str, k: float | None, rows: int | None) -> Workload:
    from xpca._bench.matrix import read_matrix
    from xpca._bench.workloads import Workload
    from xpca._sources import open_source
    from xpca._sources.urls import redacted

    data = read_matrix(open_source(reader, device="cpu", progress="auto"), rows)
    k = k or max(1, min(_DEFAULT_COUNT, min(data.shape) - 1))
    return Workload(
        printable(os.path.basename(redacted(path).rstrip("/"))), data, int(k) if k >= 1 else k
    )


def _show(race: Race) -> None:
    from xpca._bench import cells, tables

    click.secho(f"{race.table}: {race.name}, {race.about}", bold=True)
    click.echo(cells.aligned([tables.line(race, row) for row in race.rows]))
    click.echo(f"{tables.verdict(race)}\n")
