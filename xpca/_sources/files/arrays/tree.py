"""Find the matrix in a tree of groups and arrays, and read it as the file's metadata says.

h5py and Zarr present their trees alike, with no type in common.
"""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xpca._errors import Option
from xpca._sources.files.arrays.chunked import ChunkedReader, Opener
from xpca._sources.files.arrays.decoding import decoding_of, text_of
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError
from xpca._sources.files.names import chosen_array, name_array
from xpca._sources.files.request import Request
from xpca._sources.labelled import grid_of

Node: TypeAlias = Any

_DEEPEST = 8  # Links can make an HDF5 tree endless.
# The CF attributes by which one variable names others that only describe it.
_DESCRIBED_BY = ("bounds", "climatology", "coordinates", "cell_measures", "ancillary_variables")


def tree_reader(open_root: Opener, request: Request) -> FormatReader:
    with open_root() as root:
        key, is_choice = _matrix_key(root, request)
        node = root[key] if key else root
        if key and "pandas_type" in _attrs(getattr(node, "parent", None)):
            raise FileError("It is a pandas table, which is stored in pieces. Save it as Parquet.")
        opener = partial(open_node, open_root, key)
        if hasattr(node, "shape"):
            reader = _dense_reader(opener, root, node, request.files.sample_axes)
        else:
            reader = _sparse_reader(opener, node)
        if _is_anndata(root) or "barcodes" in getattr(node, "keys", tuple)():
            from xpca._sources.files.arrays import single_cell

            if _is_anndata(root):
                single_cell.add_anndata_names(reader, open_root, root, key, request.files.keep)
            else:
                single_cell.add_cell_ranger_names(reader, opener, node)
        return name_array(reader, key, is_choice) if key else reader


@contextmanager
def open_node(open_root: Opener, key: str) -> Iterator[Node]:
    with open_root() as root:
        yield root[key] if key else root


def _dense_reader(opener: Opener, root: Node, node: Node, sample_axes: int | None) -> FormatReader:
    orientation = None
    if "MATLAB_class" in _attrs(node):
        orientation = "oriented as in MATLAB"
    elif root is not node and "col_attrs" in root and "row_attrs" in root:
        orientation = "cells as rows"  # A loom file.
    order = range(len(node.shape))[::-1] if orientation else None
    reader = ChunkedReader(opener, node, sample_axes, order)
    reader.notes += (orientation,) if orientation else ()
    axes = (_coordinates(root, node, axis) for axis in range(sample_axes or 1, len(node.shape)))
    reader.layout = reader.layout._replace(grid=grid_of(x for x in axes if x is not None))
    return reader


def _coordinates(root: Node, node: Node, axis: int) -> np.ndarray | None:
    """The values of the variable that is named after an axis, unless they are dates."""
    if "DIMENSION_LIST" in _attrs(node):
        scale = next(iter(node.dims[axis].values()), None)
    elif (names := _axis_names(node)) and names[axis] and root is not node:
        scale = root.get(posixpath.join(posixpath.dirname(getattr(node, "path", "")), names[axis]))
    else:
        return None
    if scale is None or _shape(scale) != (node.shape[axis],) or not _holds_numbers(scale):
        return None
    # netCDF-4 stores zeros for an axis that has no such variable.
    is_blank = "not a netCDF variable" in text_of(_attrs(scale).get("NAME", ""))
    if is_blank or " since " in text_of(_attrs(scale).get("units", "")):
        return None
    return (decoding_of(scale) or np.asarray)(scale[(slice(None),)])


def _sparse_reader(opener: Opener, node: Node) -> FormatReader:
    from xpca._sources.files.arrays.csr import PARTS, compressed_reader

    parts = ("jc", "ir", "data") if "jc" in node else PARTS
    return compressed_reader(opener, node, _shape(node) or (), _sparse_kind(node) or "", parts)


def _attrs(node: Node) -> Any:
    return getattr(node, "attrs", {})


def _is_anndata(root: Node) -> bool:
    return _shape(root) is None and "obs" in root and "var" in root


def _matrix_key(root: Node, request: Request) -> tuple[str, bool]:
    """Where the matrix is, and whether its name says what the numbers are."""
    key = request.files.key and request.files.key.strip("/")
    if _shape(root) is not None:
        if key:
            raise FileError(f"It is one array, and has no {key!r}. Leave out ", Option("key"), ".")
        return "", False
    key = key or request.array_name or ("X" if _is_anndata(root) else None)
    if key and key in root and _shape(root[key]) is not None:
        return key, True  # Without a walk through the whole tree.
    nodes = dict(_arrays(root, "", _DEEPEST))
    shapes = {name: _shape(node) or () for name, node in nodes.items() if _holds_numbers(node)}
    attributes = (_attrs(node).get(name, "") for node in nodes.values() for name in _DESCRIBED_BY)
    describing = {word for value in attributes for word in text_of(value).split()}
    auxiliary = {name for name in shapes if name.rpartition("/")[2] in describing}
    is_named = _is_anndata(root) or any(map(_has_named_axes, nodes.values()))
    return chosen_array(request, shapes, auxiliary, is_named), is_named


def _arrays(group: Node, prefix: str, depth: int) -> Iterator[tuple[str, Node]]:
    for name in sorted(group.keys()):
        node = group.get(name)
        if node is None or name.startswith("#"):  # MATLAB keeps its own records under "#refs#".
            continue
        if _shape(node) is not None:
            yield prefix + name, node
        elif depth and hasattr(node, "keys"):
            yield from _arrays(node, f"{prefix}{name}/", depth - 1)


def _holds_numbers(node: Node) -> bool:
    is_text = text_of(_attrs(node).get("MATLAB_class", "")) == "char"
    return not is_text and np.dtype(getattr(node, "dtype", float)).kind not in "OSTU"


def _has_named_axes(node: Node) -> bool:
    return "DIMENSION_LIST" in _attrs(node) or bool(_axis_names(node))


def _axis_names(node: Node) -> Sequence[str]:
    """As Zarr 3, xarray's Zarr 2 and classic netCDF store them."""
    names = getattr(getattr(node, "metadata", None), "dimension_names", None)
    return names or _attrs(node).get("_ARRAY_DIMENSIONS", getattr(node, "dimensions", ()))


def _shape(node: Node) -> Sequence[int] | None:
    """The shape as the program that wrote it shows it. None for a group that is no matrix."""
    attrs = _attrs(node)
    if hasattr(node, "shape"):
        return (node.shape or ())[:: -1 if "MATLAB_class" in attrs else 1]
    if _sparse_kind(node) is None:
        return None
    if "MATLAB_sparse" in attrs:
        return int(attrs["MATLAB_sparse"]), node["jc"].shape[0] - 1
    if "barcodes" in node:
        return [int(length) for length in node["shape"][:][::-1]]
    return [int(length) for length in attrs["shape" if "shape" in attrs else "h5sparse_shape"]]


def _sparse_kind(node: Node) -> str | None:
    attrs = _attrs(node)
    if "MATLAB_sparse" in attrs:
        return "csc"
    if not hasattr(node, "keys") or "indptr" not in node:
        return None
    if "barcodes" in node and "shape" in node:
        return "csr"  # Cell Ranger's genes × cells in CSC is cells × genes in CSR.
    encoding = text_of(attrs.get("encoding-type", attrs.get("h5sparse_format", "")))
    return encoding[:3] if encoding.removesuffix("_matrix") in ("csr", "csc") else None
