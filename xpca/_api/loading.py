"""Estimators from model files, and objects from pickles."""

import os
from typing import Any

import xpca
from xpca._api.kernel_pca import KernelPCA
from xpca._api.pca import PCA
from xpca._api.state import State, read_batches
from xpca._model.file import checked, model_from, opened
from xpca._model.kernel_file import kernel_model_from
from xpca._model.model import Report


def load(path: str | os.PathLike[str]) -> PCA | KernelPCA:
    """Read a model that `save` or the command wrote. The file holds no pickle, so no code runs.

    Parameters
    ----------
    path : str or path
        The model file.

    Returns
    -------
    PCA or KernelPCA
        The fitted estimator, with NumPy attributes.

    Examples
    --------
    >>> import xpca
    >>> xpca.PCA(1).fit([[0, 0], [3, 4]]).save("model.npz")
    >>> xpca.load("model.npz").components_
    array([[0.6, 0.8]])
    """
    with opened(path) as stored:
        if stored.kind == "kernel":
            return KernelPCA._from_entries(stored)
        return PCA._from_model(model_from(stored))


def unpickle(what: Any, arrays: Any = None) -> object:
    """A fit's result from its header and arrays, or a blank object that `pickle` then fills.

    The latter is given by its public name, or as a class if it is the user's own.
    """
    if isinstance(what, dict):
        stored = checked(what, arrays, "This pickle")
        if stored.kind == "kernel":
            return kernel_model_from(stored)
        return State(read_batches(stored) if stored.kind == "batches" else model_from(stored))
    if isinstance(what, str):
        what = Report if what == "Report" else getattr(xpca, what)
    return object.__new__(what)
