"""How a model file holds the stored covariance: its `moments` section."""

import math

from xpca._model.entries import Entries, require
from xpca._operators.moments import Moments

_VALUES = {"n_rows": int, "counted": int, "weight": float, "freedom": float, "rounding": float}
_VECTORS = ("shift", "offset", "squares")


def write_moments(moments: Moments) -> Entries:
    """`moments` are on the host. Format 1 fixes these entries, and more may be added."""
    arrays = {name: getattr(moments, name) for name in (*_VECTORS, "scatter", "factor")}
    return Entries(
        {name: kind(getattr(moments, name)) for name, kind in _VALUES.items()},
        {name: array for name, array in arrays.items() if array is not None},
    )


def read_moments(stored: Entries, n_columns: int) -> Moments:
    values = {name: stored.value(name, kind) for name, kind in _VALUES.items()}
    require(all(0 <= value < math.inf for value in values.values()), "moments")
    values |= {name: stored.array(name, n_columns) for name in _VECTORS}
    factored = stored.has_array("factor")
    return Moments(
        **values,
        scatter=None if factored else stored.array("scatter", n_columns, n_columns),
        factor=stored.array("factor", None, n_columns) if factored else None,
    )
