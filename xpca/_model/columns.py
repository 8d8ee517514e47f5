"""The columns that a model was fitted on, and whether new data has them."""

import warnings
from dataclasses import dataclass
from typing import Any

from xpca._model.entries import Entries, require
from xpca._sources import Layout

_SHOWN = 5

Labels = tuple[object, ...] | None


@dataclass(frozen=True)
class Label:
    """A column label that wasn't text, such as a number. Only how it prints is stored."""

    text: str

    def __str__(self) -> str:
        return self.text


def are_names(labels: Labels) -> bool:
    """Whether there are labels, and all are text."""
    return labels is not None and all(isinstance(label, str) for label in labels)


def label_entries(labels: Labels) -> dict[str, Any]:
    return {"names": labels and list(map(str, labels)), "numbered": not are_names(labels or ())}


def read_labels(stored: Entries, n_columns: int) -> tuple[Any, ...] | None:
    names = stored.value("names", list | None)
    if names is None:
        return None
    require(len(names) == n_columns and are_names(names), "names")
    return tuple(map(Label, names) if stored.value("numbered", bool | None) else names)


def require_same_columns(layout: Layout, n_columns: int, names: Labels, grid: str | None) -> None:
    if names is not None and layout.names is not None and layout.names != names:
        given, fitted = list(map(str, layout.names)), list(map(str, names))
        if given != fitted:
            raise ValueError(_difference(given, fitted))
    if grid and layout.grid not in (None, grid):
        raise ValueError(
            f"The data has the grid {layout.grid}, but the model was fitted on {grid}. Sort, "
            "transpose, regrid or recode it to match, or pass its bare values to take them by "
            "position."
        )
    if layout.n_columns != n_columns:
        raise ValueError(
            f"X has {layout.n_columns} features, but PCA is expecting {n_columns} features as "
            "input. Pass the columns that it was fitted on."
        )


def warn_if_unnamed(layout: Layout, names: Labels) -> None:
    if are_names(names) and layout.names is None:
        warnings.warn(
            "X does not have valid feature names, but the model was fitted with feature names, so "
            "its columns are taken by position.",
            stacklevel=4,
        )


def _difference(given: list[str], fitted: list[str]) -> str:
    # The opening words are scikit-learn's, which callers match on.
    message = "The feature names should match those that were passed during fit.\n"
    differences = {
        "Feature names unseen at fit time": sorted(set(given) - set(fitted)),
        "Feature names seen at fit time, yet now missing": sorted(set(fitted) - set(given)),
    }
    for title, names in differences.items():
        shown = names[:_SHOWN] + ["..."] * (len(names) > _SHOWN)
        message += f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
    if not any(differences.values()):
        message += "Feature names must be in the same order as they were in fit.\n"
    return message + "Select the fitted columns, in their order."
