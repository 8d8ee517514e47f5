"""The package's shape: its public names, the direction of its imports, and what they load."""

import ast
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

import xpca

PACKAGE = Path(xpca.__file__).parent
# A part imports only from the lines below its own.
LAYERS = [
    "__main__",
    "_cli",
    "_bench",
    "plot",
    "_api ascent",
    "_fit",
    "_model",
    "_output",
    "_solvers",
    "_operators",
    "_sources",
    "_backend",
    "_options",
    "_accuracy",
    "_errors _types",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def imports_of(path: Path) -> Iterator[str]:
    """Every module that the file imports, also inside functions and for type checking."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def part_of(path: Path) -> str:
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


SOURCES = [path for path in PACKAGE.rglob("*.py") if part_of(path) != "__init__"]
IMPORTS = {(part_of(path), *name.split(".")[:2]) for path in SOURCES for name in imports_of(path)}


def importers_of(*libraries: str) -> set[str]:
    return {part for part, library, *_ in IMPORTS if library in libraries}


def loaded_by(code: str) -> set[str]:
    command = [sys.executable, "-c", f"import sys, xpca; {code}; print(*sys.modules)"]
    output = subprocess.check_output(command, cwd=PACKAGE.parent, text=True)
    return set(output.split())


def test_every_part_has_a_layer():
    assert set(map(part_of, SOURCES)) == set(DEPTH)


def test_imports_run_one_way():
    inner = {(part, rest[0]) for part, library, *rest in IMPORTS if library == "xpca" and rest}
    upward = {
        (part, imported)
        for part, imported in inner
        if imported not in (part, "__version__") and DEPTH.get(imported, -1) <= DEPTH[part]
    }
    assert not upward


def test_only_the_backend_imports_gpu_libraries():
    assert importers_of("cupy", "cupyx", "cupy_backends", "torch", "jax") - {"_bench"} == {
        "_backend"
    }


def test_only_what_users_touch_imports_scikit_learn():
    assert importers_of("sklearn") <= {"_api", "_bench", "_cli", "ascent"}


def test_solvers_import_only_what_is_on_their_allowlist():
    allowed = (
        *("collections.abc.", "contextlib.", "functools.", "itertools.", "operator.", "typing."),
        *("numpy", "xpca._accuracy.", "xpca._types.", "xpca._solvers.", "xpca._backend.to_numpy"),
        "xpca._backend.backend_of",
        *("xpca._operators.base.", "xpca._operators.held.", "xpca._operators.orthonormal."),
    )
    names = {name for path in SOURCES if part_of(path) == "_solvers" for name in imports_of(path)}
    assert not {name for name in names if not name.startswith(allowed)}


def test_the_public_names():
    assert sorted(xpca.__all__) == [
        "Files",
        "KernelPCA",
        "PCA",
        "ascent",
        "load",
        "plot",
        "varimax",
    ]
    assert set(xpca.__all__) <= set(dir(xpca))
    for name in xpca.__all__:
        assert getattr(xpca, name).__doc__
    with pytest.raises(AttributeError, match="no attribute 'pca'"):
        xpca.pca  # noqa: B018


def test_importing_loads_nothing_heavy():
    assert not loaded_by("dir(xpca)") & {"numpy", "scipy", "sklearn", "pyarrow"}


def test_a_fit_loads_no_optional_library():
    optional = {"cupy", "dask", "h5py", "jax", "matplotlib", "polars", "torch", "zarr"}
    assert not loaded_by("xpca.PCA(1).fit_transform([[1, 2], [3, 5]])") & optional
