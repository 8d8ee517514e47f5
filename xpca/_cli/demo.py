from __future__ import annotations

from typing import TYPE_CHECKING

import click

from xpca._cli.summary import labelled, model_lines, shape_line

if TYPE_CHECKING:
    import numpy as np

    from xpca._model.model import Model

_COLUMNS = 512
_COMPONENTS = 32
_ROWS_AT_ONCE = 10_000


@click.command("demo")
@click.option("--device", help="cpu, cuda or cuda:N.  [default: a GPU if there is one]")
@click.option(
    "--rows",
    type=click.IntRange(min=_COLUMNS),
    default=200_000,
    show_default=True,
    help="Rows of the generated matrix.",
)
def command(device: str | None, rows: int) -> None:
    """Reduce two example matrices, and check the results."""
    from sklearn.datasets import load_digits

    from xpca._backend import CPU, backend_named
    from xpca._backend.budget import Budget

    device = _best_device() if device in (None, "auto") else str(device)
    backend_named(device)
    Budget(CPU).require(4 * rows * _COLUMNS, "The generated matrix", "pass fewer --rows")
    _show("Handwritten digits, reduced to 95% of their variance", load_digits().data, 0.95, "cpu")
    click.echo()
    title = f"A generated float32 matrix, reduced to {_COMPONENTS} components"
    _show(title, _generated(rows), _COMPONENTS, device)


def _best_device() -> str:
    from xpca._backend import backend_named
    from xpca._backend.cuda.discovery import NoGpuError

    try:
        return backend_named("cuda").name
    except NoGpuError:
        return "cpu"


def _generated(n_rows: int) -> np.ndarray:
    """Variance 1/i along the i-th of some rotated axes, far from the origin."""
    import numpy as np

    random = np.random.default_rng(0)
    axes = np.linalg.qr(random.standard_normal((_COLUMNS, _COLUMNS)))[0]
    mixing = (axes / np.sqrt(np.arange(1, _COLUMNS + 1))).T.astype(np.float32)
    data = np.empty((n_rows, _COLUMNS), np.float32)
    for start in range(0, n_rows, _ROWS_AT_ONCE):
        rows = data[start : start + _ROWS_AT_ONCE]
        rows[:] = random.standard_normal(rows.shape, np.float32) @ mixing + 100
    return data


def _show(title: str, data: np.ndarray, count: float, device: str) -> None:
    from xpca._fit.fit import fit
    from xpca._model.apply import Scores
    from xpca._options import Options
    from xpca._sources import open_source

    click.secho(title, bold=True)
    click.echo(labelled(*shape_line(*data.shape)))
    source = open_source(data, device=device, progress="auto")
    model = fit(source, Options(count))
    for line in model_lines(model):
        click.echo(labelled(*line))
    click.echo(labelled("Scores", shape_line(*Scores(model).run(source).shape)[1]))
    error = _variance_error(model, data)
    click.echo(labelled("Check", f"variances within {error:.1e} of a plain float64 computation"))


def _variance_error(model: Model, data: np.ndarray) -> float:
    import numpy as np

    mean = data.mean(axis=0, dtype=np.float64)
    parts = (part - mean for part in np.split(data, range(_ROWS_AT_ONCE, len(data), _ROWS_AT_ONCE)))
    scatter = np.asarray(sum(part.T @ part for part in parts))
    exact = np.linalg.eigvalsh(scatter / (len(data) - 1))[::-1][: len(model.variances)]
    return float(np.max(np.abs(model.variances / exact - 1)))
