"""The immutable result of a fit, and all that is computed from it."""

from xpca._model.old_names import stand_in


def __getattr__(name: str) -> object:
    return stand_in(__name__, name)
