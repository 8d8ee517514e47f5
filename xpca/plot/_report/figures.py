"""The page's plots."""

from collections.abc import Callable
from functools import partial

from xpca import plot
from xpca._model.model import Model
from xpca._output.pages import data_url
from xpca._sources import Source
from xpca.plot._arguments import feature_names
from xpca.plot._maps import ScoreMap

_ARROWS = 8


def figures(
    model: Model,
    source: Source | None,
    score_map: ScoreMap | None,
    image_shape: tuple[int, ...] | None,
) -> dict[str, str]:
    """The data URL of each plot that applies, by its name in `xpca.plot`."""
    kept = len(model.variances)
    drawings: dict[str, Callable[..., object]] = {
        "scree": partial(plot.scree, model),
        "loadings": partial(plot.loadings, model, range(min(3, kept)), top=12),
    }
    if len(model.report.history) > 1:
        drawings["convergence"] = partial(plot.convergence, model)
    if image_shape is not None:
        drawings["images"] = partial(plot.images, model, image_shape)
        if source is not None:
            drawings["reconstruction"] = partial(plot.reconstruction, model, source, image_shape)
    if score_map is not None:
        drawings["scores"] = score_map.draw
        drawings["biplot"] = partial(
            score_map.without_marks().draw_with_arrows, names=feature_names(model), top=_ARROWS
        )
    return {name: data_url(draw) for name, draw in drawings.items()}
