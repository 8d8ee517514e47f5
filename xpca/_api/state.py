"""What a fit leaves in a `PCA`, and how a pickle holds it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.exceptions import NotFittedError

import xpca
from xpca._api.estimator import warn_if_short
from xpca._backend import CPU, Backend
from xpca._fit.batches import Accumulated, column_layout
from xpca._model.columns import Labels, label_entries, read_labels
from xpca._model.entries import Entries, require
from xpca._model.file import add_options, model_entries, new_entries, read_options
from xpca._model.model import Model
from xpca._model.stored_moments import read_moments, write_moments


@dataclass(eq=False)
class State:
    """One object, so that a fit replaces it in one assignment and a failed fit leaves it whole."""

    result: Model | Accumulated
    """A model, or batches that are solved when a result is first read."""
    home: Backend = CPU
    """The library and device of the fitted attributes."""
    inputs: frozenset[str] = frozenset()
    """The files that were fitted, which `save` must not replace."""
    _models: dict[bool, Model] = field(default_factory=dict, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        result = self.result
        stored = model_entries(result) if isinstance(result, Model) else _batch_entries(result)
        return xpca._unpickle, (stored.values, stored.arrays)

    def __deepcopy__(self, memo: object) -> State:
        # Nothing in it ever changes, and a pickle may leave the covariance out.
        return self

    def model(self, whiten: bool) -> Model:
        """`whiten` may be set after the fit."""
        if whiten not in self._models:
            model = self.result if isinstance(self.result, Model) else _solved(self.result)
            if isinstance(self.result, Accumulated) and not self._models:
                warn_if_short(model.report)
            if whiten != model.options.whiten:
                model = replace(model, options=replace(model.options, whiten=whiten))
            self._models[whiten] = model
        return self._models[whiten]

    def accumulated(self) -> Accumulated:
        return Accumulated.of_model(self.result) if isinstance(self.result, Model) else self.result

    @property
    def labels(self) -> Labels:
        return self.result.labels if isinstance(self.result, Model) else self.result.layout.names

    @property
    def array_name(self) -> str | None:
        return (self.result if isinstance(self.result, Model) else self.result.layout).array_name


def _solved(batches: Accumulated) -> Model:
    wanted, moments = batches.options.n_components, batches.moments
    if moments.counted < 2 or (isinstance(wanted, int) and moments.n_rows < wanted):
        # This error is an AttributeError too, so `hasattr` and a notebook's display work.
        raise NotFittedError(
            f"This PCA has seen {moments.counted} sample(s) with a weight above zero, too few for "
            f"n_components={wanted!r}, and at least two are needed. Add rows with partial_fit."
        )
    return batches.model


def _batch_entries(batches: Accumulated) -> Entries:
    layout = batches.layout
    stored = new_entries(version=2, kind="batches", n_columns=layout.n_columns, dtype=layout.dtype)
    stored.values.update(
        label_entries(layout.names), array_name=layout.array_name, grid=layout.grid
    )
    add_options(stored, batches.options)
    stored.add_section("moments", write_moments(batches.moments.on(CPU)))
    return stored


def read_batches(stored: Entries) -> Accumulated:
    n_columns, dtype = stored.value("n_columns", int), stored.value("dtype", str)
    require(dtype in ("float32", "float64"), "dtype")
    names, array_name = read_labels(stored, n_columns), stored.value("array_name", str | None)
    layout = column_layout(n_columns, dtype, names, array_name, stored.value("grid", str | None))
    options = read_options(stored, n_columns)
    moments = read_moments(stored.section("moments"), options.n_kept(n_columns))
    return Accumulated(moments, layout, options)
