"""Find the matrix in a tree of groups and arrays. h5py and Zarr present theirs alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from xpca._sources.files.base import FileError, FormatReader, chosen_key
from xpca._sources.files.chunked import ChunkedReader, Opener

_DEEPEST = 8  # Links can make an HDF5 tree endless.


def tree_reader(open_root: Opener, key: str | None) -> FormatReader:
    with open_root() as root:
        key = _matrix_key(root, key and key.strip("/"))
        node, opener = root[key] if key else root, partial(_open_node, open_root, key)
        kind = _sparse_kind(node)
        if kind is None:
            reader: FormatReader = ChunkedReader(opener, node)
        else:
            from xpca._sources.files.csr import compressed_reader

            reader = compressed_reader(opener, node, _shape(node) or (), kind)
        if _is_anndata(root):
            from xpca._sources.files.anndata import annotated

            return annotated(reader, open_root, root, key)
        return reader


@contextmanager
def _open_node(open_root: Opener, key: str) -> Iterator[Any]:
    with open_root() as root:
        yield root[key] if key else root


def _is_anndata(root: Any) -> bool:
    return _shape(root) is None and "obs" in root and "var" in root


def _matrix_key(root: Any, key: str | None) -> str:
    if _shape(root) is not None:
        if key:
            raise FileError(f"It is a single array, and has no {key!r}. Leave out --key.")
        return ""
    if not key and _is_anndata(root) and "X" in root:
        return "X"
    if key and key in root and _shape(root[key]) is not None:
        return key
    return chosen_key(key or None, dict(_shapes(root, "", _DEEPEST)))


def _shapes(group: Any, prefix: str, depth: int) -> Iterator[tuple[str, Sequence[int]]]:
    for name in sorted(group.keys()):
        node = group.get(name)
        if node is None:
            continue
        if (shape := _shape(node)) is not None:
            yield prefix + name, shape
        elif depth and hasattr(node, "keys"):
            yield from _shapes(node, f"{prefix}{name}/", depth - 1)


def _shape(node: Any) -> Sequence[int] | None:
    """None for a group that is not a sparse matrix."""
    if hasattr(node, "shape"):
        return node.shape or ()
    if _sparse_kind(node) is None:
        return None
    shape = node["shape"][:] if "shape" in node else node.attrs["shape"]
    return [int(length) for length in shape]


def _sparse_kind(node: Any) -> str | None:
    if not hasattr(node, "keys") or "indptr" not in node:
        return None
    if "barcodes" in node and "shape" in node:
        return "csc"  # Cell Ranger's genes × cells.
    encoding = node.attrs.get("encoding-type", "")
    encoding = encoding.decode() if isinstance(encoding, bytes) else encoding
    return {"csr_matrix": "csr", "csc_matrix": "csc"}.get(encoding)
