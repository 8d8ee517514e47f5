"""What a command tells its user, as labelled lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from xpca._cli.errors import as_line
from xpca._cli.terminal import printable

if TYPE_CHECKING:
    from xpca._model.model import Model

Line = tuple[str, str]

_MOST_LISTED = 16


def labelled(label: str, text: str) -> str:
    return f"{label:<11} {printable(text)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_LISTED:
        first, last = names[: _MOST_LISTED - 4], names[-2:]
        names = [*first, f"... ({len(names) - len(first) - len(last):,} more)", *last]
    return ", ".join(names)


def shape_line(n_rows: int | None, n_columns: int) -> Line:
    rows = "? rows" if n_rows is None else counted(n_rows, "row")
    return "Data", f"{rows} × {counted(n_columns, 'column')}"


def model_lines(model: Model) -> Iterator[Line]:
    report = model.report
    share = float(model.ratios.sum())
    yield "Components", f"{len(model.variances):,}, with {share:.2%} of the variance"
    yield "Solver", f"{report.solver}: {as_line(report.reason)}"
    residual = max(report.residuals, default=0.0)
    verdict = "converged" if report.converged else "NOT converged"
    yield "Accuracy", f"{verdict}, largest residual {residual:.1e}"
    passes = f"{report.passes} pass{'' if report.passes == 1 else 'es'}"
    products = f", with {report.precision} products" if report.precision else ""
    yield "Time", f"{report.seconds:.3g} s to fit, in {passes} on {report.device}{products}"
