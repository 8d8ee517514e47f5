"""PyTorch and JAX arrays on the host are read as NumPy reads its own."""

import backends
import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal

import xpca
from xpca._sources import Work, open_source

X = reference.decaying(300, 12, dtype="float32", offset=10)


@pytest.fixture(params=["torch", "jax"])
def library(request):
    return backends.load(request.param)


def test_blocks_are_views(library):
    array, blocks = library.asarray(X), []
    open_source(array).map(len, lambda block, _: blocks.append(block.values), Work(1e-2))
    assert all(np.shares_memory(block, np.from_dlpack(array)) for block in blocks)
    assert_array_equal(np.concatenate(blocks), X)


@pytest.mark.parametrize("shape", [(300, 12), (10, 400), (70_000, 12)])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_results_have_numpys_bits_in_the_inputs_library(library, dtype, shape):
    xp = library.xp
    array = xp.astype(library.asarray(reference.decaying(*shape)), getattr(xp, dtype))
    values = reference.to_numpy(xp.astype(array, xp.float32))
    pca, expected = xpca.PCA(8).fit(array), xpca.PCA(8).fit(values)
    scores = pca.transform(array)
    assert library.holds(scores)
    assert library.holds(pca.components_)
    reference.assert_contract(expected, values)
    assert_array_equal(reference.to_numpy(pca.components_), expected.components_)
    assert_array_equal(reference.to_numpy(scores), expected.transform(values), strict=True)


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
def test_sparse_tensors(layout, dtype):
    torch = pytest.importorskip("torch")
    counts = np.random.default_rng(0).poisson(2 / np.arange(1, 13), (300, 12))
    tensor = torch.tensor(counts).to(getattr(torch, dtype))
    blocks = {"blocksize": (3, 2)} if layout == "bsr" else {}
    tensor = tensor.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    pca = xpca.PCA(3).fit(tensor)
    values = counts if dtype == "int32" else counts.astype(np.float32)
    expected = reference.assert_contract(pca, values, scores=False)
    scores = pca.transform(tensor)
    assert isinstance(scores, torch.Tensor)
    reference.assert_scores(pca, scores, expected)


@pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
def test_repeated_entries_of_a_sparse_tensor_add_up():
    torch = pytest.importorskip("torch")
    tensor = torch.sparse_coo_tensor([[0, 0, 1, 2], [0, 0, 1, 0]], [1.0, 2.0, 6.0, 9.0], (3, 2))
    assert xpca.PCA(1).fit(tensor).mean_.tolist() == [4, 2]
