"""Sparse blocks of SciPy and CuPy."""

import sys

from xpca._types import Array


def is_sparse(array: Array) -> bool:
    # A sparse matrix exists only once its library is loaded, so nothing needs importing.
    libraries = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(library is not None and library.issparse(array) for library in libraries)
