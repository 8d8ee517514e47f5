from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from xpca._cli import options
from xpca._cli.summary import Line, labelled, listed, model_lines, shape_line

if TYPE_CHECKING:
    from xpca._model.model import Model

_MOST_ROWS = 20


@click.command("info")
@options.model_argument
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as JSON.")
def command(model_path: str, as_json: bool) -> None:
    """Describe a saved model."""
    import json

    from xpca._model.file import read_model

    model = read_model(model_path)
    if as_json:
        click.echo(json.dumps(_facts(model), indent=2))
    else:
        click.echo("\n".join([*(labelled(*line) for line in _lines(model)), "", *_table(model)]))


def _facts(model: Model) -> dict[str, Any]:
    from math import isfinite

    from xpca._model.file import describe

    facts = describe(model)
    del facts["written_by"]
    facts["report"]["residuals"] = [
        r if isfinite(r) else None for r in model.report.residuals.tolist()
    ]
    return {
        **facts,
        "n_components": len(model.variances),
        "n_features": len(model.mean),
        "dtype": str(model.dtype),
        "mergeable": model.moments is not None,
        "explained_variance": model.variances.tolist(),
        "explained_variance_ratio": model.ratios.tolist(),
        "noise_variance": float(model.noise_variance),
        "total_variance": float(model.total_variance),
    }


def _lines(model: Model) -> Iterator[Line]:
    yield shape_line(model.n_samples, len(model.mean))
    if model.names is not None:
        yield "Columns", listed(model.names)
    if model.array_name is not None:
        yield "Array", model.array_name
    if steps := list(_preparation(model)):
        yield "Prepared", ", ".join(steps)
    yield "Scores", f"{model.dtype}{', whitened' * model.options.whiten}"
    yield from model_lines(model)
    yield "Mergeable", "no" if model.moments is None else "yes: partial_fit and merge work"


def _preparation(model: Model) -> Iterator[str]:
    """What is done to the data before it is projected, in order."""
    chosen = model.options
    yield from map(str, chosen.preprocess)
    if chosen.missing != "error":
        yield "gaps imputed" if chosen.missing == "impute" else "gaps filled with the mean"
    if not chosen.center:
        yield "not centred"
    if chosen.scale:
        yield f"scaled ({chosen.scale})" if isinstance(chosen.scale, str) else "scaled"
    if chosen.feature_weight is not None:
        yield f"weighted ({model.n_kept:,} of {len(model.mean):,} columns kept)"


def _table(model: Model) -> Iterator[str]:
    yield f"{'':<8}{'variance':>14}{'share':>10}{'total':>10}"
    rows = zip(model.variances[:_MOST_ROWS], model.ratios, model.ratios.cumsum(), strict=False)
    for number, (variance, share, total) in enumerate(rows, 1):
        yield f"{f'PC{number}':<8}{variance:>14.6g}{share:>10.2%}{total:>10.2%}"
    if len(model.variances) > _MOST_ROWS:
        yield f"... and {len(model.variances) - _MOST_ROWS:,} more, which --json lists."
