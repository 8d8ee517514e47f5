"""Principal component analysis at a checked accuracy, on CPU and GPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xpca import ascent, plot
    from xpca._api.kernel_pca import KernelPCA
    from xpca._api.pca import PCA, load
    from xpca._sources.files import Files

__version__ = "0.1.0"
__all__ = ["PCA", "Files", "KernelPCA", "ascent", "load", "plot"]

# Names load on first use, because importing scikit-learn takes a second.
_HOMES = {
    "PCA": "_api.pca",
    "Files": "_sources.files",
    "KernelPCA": "_api.kernel_pca",
    "load": "_api.pca",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"xpca.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"xpca.{name}")
    raise AttributeError(f"module 'xpca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
