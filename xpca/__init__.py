"""Principal component analysis at a checked accuracy, on CPU and GPU."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from xpca._model.old_names import OldModuleFinder

if TYPE_CHECKING:
    from xpca import ascent, plot
    from xpca._api.kernel_pca import KernelPCA
    from xpca._api.loading import load
    from xpca._api.pca import PCA
    from xpca._api.rotation import varimax
    from xpca._sources.files import Files

__version__ = "0.2.0"
__all__ = ["PCA", "Files", "KernelPCA", "ascent", "load", "plot", "varimax"]

# Names load on first use, because importing scikit-learn takes a second.
_MODULES = {
    "PCA": "_api.pca",
    "Files": "_sources.files",
    "KernelPCA": "_api.kernel_pca",
    "load": "_api.loading",
    "varimax": "_api.rotation",
}

sys.meta_path.append(OldModuleFinder())


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"xpca.{_MODULES[name]}"), name)
    if name in __all__:
        return import_module(f"xpca.{name}")
    raise AttributeError(f"module 'xpca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _unpickle(*stored: Any) -> object:
    """The only name of xpca's that a pickle holds, so it must never move."""
    from xpca._api.loading import unpickle

    return unpickle(*stored)
