"""Leads `pickle` from the private names of release 0.1.0 to the migration that reads its data."""

from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_PICKLED_NAMES = {
    "xpca._estimator": {"PCA"},
    "xpca._fitted": {"State"},
    "xpca._incremental": {"Accumulated", "_Label"},
    "xpca._kernel_model": {"KernelModel"},
    "xpca._kernel_pca": {"KernelPCA"},
    "xpca._kernels": {"Linear", "Rbf", "NarrowRbf", "Polynomial", "FarPolynomial"},
    "xpca._model": {"Model", "Report"},
    "xpca._moments": {"Moments"},
    "xpca._sources.files.request": {"Files"},
}


def stand_in(module: str, name: str) -> object:
    if name not in _PICKLED_NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    # Imported late, so that only a program that opens an old pickle pays for it.
    return import_module("xpca._api.migration").STAND_INS[name]


class OldModuleFinder:
    """Comes last in `sys.meta_path`, so Python asks it only for modules that don't exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _PICKLED_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes an empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(stand_in, module.__name__)
