"""PyTorch's and JAX's arrays as NumPy's or SciPy's, whose products on the host are faster."""

from contextlib import suppress

import array_api_compat as compat
import numpy as np

from xpca._backend import to_numpy
from xpca._sources.checks import require_matrix
from xpca._types import Array

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""NumPy has no bfloat16, so views give the bits of such values this type."""


def widened(bfloat16: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    return np.left_shift(bfloat16.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def host_view(array: object) -> Array | None:
    """An array on the same memory, if `array` is PyTorch's or JAX's and lies on the host.

    A sparse tensor on a GPU is copied.
    """
    if compat.is_torch_array(array):
        return _torch_view(array)
    return _jax_view(array) if compat.is_jax_array(array) else None


def _jax_view(array: Array) -> np.ndarray | None:
    if [device.platform for device in array.devices()] != ["cpu"]:
        return None
    view = np.asarray(array)
    return view.view(BFLOAT16) if view.dtype.name == "bfloat16" else view


def _torch_view(tensor: Array) -> Array | None:
    if str(tensor.layout).startswith("torch.sparse"):
        return _sparse_view(tensor.detach())
    if tensor.is_quantized:
        raise ValueError("The tensor is quantized. Pass X.dequantize().")
    if tensor.is_cpu and str(tensor.dtype) == "torch.bfloat16":
        return tensor.detach().view(compat.array_namespace(tensor).int16).numpy().view(BFLOAT16)
    if tensor.is_cpu:
        with suppress(TypeError):  # Other types that NumPy lacks.
            return tensor.numpy(force=True)
    return None


def _sparse_view(tensor: Array) -> Array:
    from scipy import sparse

    shape, layout = require_matrix(tensor.shape), str(tensor.layout)
    if tensor.dense_dim():
        raise ValueError("The sparse tensor has dense dimensions. Pass X.to_dense().to_sparse().")
    if layout == "torch.sparse_csr":
        parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
        return sparse.csr_array(tuple(map(to_numpy, parts)), shape)
    tensor = tensor.to_sparse_coo().coalesce()
    return sparse.coo_array((to_numpy(tensor.values()), tuple(to_numpy(tensor.indices()))), shape)
