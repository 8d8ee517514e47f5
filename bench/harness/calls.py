"""A fitted model's methods beside scikit-learn's, on the same model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from xpca._bench.peers import sklearn_twin
from xpca._bench.race import ours, peer
from xpca._bench.reference import error_from

_JUDGED_VALUES = 1_000_000


def row_call(
    model: Any, method: str, rows: Any, by_hand: Callable[[Any, Any], Any] | None = None
) -> dict[str, Any]:
    """`race`'s keywords for a method with a result for each row, judged in float64 on a sample.

    `by_hand(pca, rows)` does it with scikit-learn, where that has no such method.
    """
    theirs = by_hand or (lambda pca, rows: getattr(pca, method)(rows))
    sample = slice(None, None, 1 + len(rows) * model.n_features_in_ // _JUDGED_VALUES)
    exact = sklearn_twin(model, np.float64)
    vars(exact).pop("feature_names_in_", None)
    true = theirs(exact, np.asarray(rows)[sample].astype(np.float64))
    contenders = [
        ours("xpca", partial(getattr(model, method), rows)),
        peer("scikit-learn", partial(theirs, sklearn_twin(model), rows)),
    ]
    return {"contenders": contenders, "error": error_from(true, sample)}
