import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reading import read, read_all
from scipy import io, sparse

from xpca._sources import open_reader

COUNTS = np.random.default_rng(0).poisson(0.3, (60, 9))
COUNTS[20:35] = 0
CELLS, GENES = [f"cell{i}" for i in range(60)], [f"gene{i}" for i in range(9)]


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("memory", [None, 10**9], ids=["streamed", "held"])
def test_npz(tmp_path, kind, memory):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(COUNTS).asformat(kind))
    result = read(tmp_path / "x.npz", memory=memory)
    assert_array_equal(result.values, COUNTS)
    assert result.reader.layout.density is not None
    assert_array_equal(read(tmp_path / "x.npz", memory=memory, transpose=True).values, COUNTS.T)


def test_duplicates_are_summed_without_overflow(tmp_path):
    parts = np.uint8([200, 1, 200]), np.int64([1, 0, 1]), np.int64([0, 3, 3])
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_array(parts, (2, 2)))
    (load,) = open_reader(tmp_path / "x.npz").loaders(9)
    assert sorted(load().values.data) == [1, 400]


@pytest.mark.parametrize(
    "damage", [{"indices": [0, 2**32]}, {"indices": [-1, 0]}, {"indptr": [0, 9, 2]}], ids=str
)
def test_wild_indices_are_refused(tmp_path, damage):
    parts = {"data": [1.0, 2.0], "indices": [0, 1], "indptr": [0, 1, 2]} | damage
    np.savez(tmp_path / "x.npz", format=b"csr", shape=[2, 2], **parts)
    with pytest.raises(ValueError, match=r"x\.npz: The sparse matrix is damaged"):
        read(tmp_path / "x.npz")


def test_matrix_market(tmp_path):
    symmetric = COUNTS.T @ COUNTS
    for X in (sparse.coo_array(COUNTS), sparse.coo_array(symmetric), COUNTS * 0.5):
        io.mmwrite(tmp_path / "x.mtx", X)
        (tmp_path / "x.MTX.gz").write_bytes(gzip.compress((tmp_path / "x.mtx").read_bytes()))
        expected = sparse.coo_array(X).toarray()
        assert_array_equal(read(tmp_path / "x.mtx").values, expected)
        assert_array_equal(read(tmp_path / "x.MTX.gz", transpose=True).values, expected.T)


def test_truncated_matrix_market(tmp_path):
    io.mmwrite(tmp_path / "x.mtx", sparse.coo_array(COUNTS))
    text = (tmp_path / "x.mtx").read_bytes()
    damaged = {"x.mtx": text[:-40], "x.mtx.gz": gzip.compress(text)[:-40], "other.mtx": b"1,2\n"}
    for name, content in damaged.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=rf"{name}: .*truncated"):
            read(tmp_path / name)


def test_what_must_be_loaded_whole_is_refused_past_the_budget(tmp_path):
    X = sparse.random_array((2000, 500), density=0.1, rng=0)
    sparse.save_npz(tmp_path / "csc.npz", X.tocsc())
    sparse.save_npz(tmp_path / "csr.npz", X.tocsr())
    with pytest.raises(ValueError, match=r"csc\.npz can only be loaded whole.*save it as CSR"):
        read(tmp_path / "csc.npz", memory=500_000)
    result = read(tmp_path / "csr.npz", memory=500_000, rows=100)
    assert result.reader.buffer_bytes < 50_000
    assert_array_equal(result.values, X.toarray())


def annotated(X):
    data = pytest.importorskip("anndata").AnnData(X)
    data.obs_names, data.var_names = CELLS, GENES
    return data


@pytest.mark.parametrize("name", ["x.h5ad", "x.zarr"])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix, np.asarray])
@pytest.mark.filterwarnings("ignore:.*[Zz]arr")
def test_anndata(tmp_path, name, kind):
    data, path = annotated(kind(np.log1p(COUNTS))), tmp_path / name
    data.layers["counts"], data.obsm["pair"] = kind(COUNTS), COUNTS[:, :2]
    (data.write_h5ad if name == "x.h5ad" else data.write_zarr)(path)
    for memory in (None, 10**9):
        result = read(path, memory=memory)
        assert_array_equal(result.values, np.log1p(COUNTS))
        assert result.carried == {"obs_names": CELLS}
        assert result.reader.layout.names == tuple(GENES)
    assert_array_equal(read(path, key="layers/counts").values, COUNTS)
    assert_array_equal(read(path, key="obsm/pair").values, COUNTS[:, :2])
    assert_array_equal(read(path, key="layers/counts", transpose=True).values, COUNTS.T)
    with pytest.raises(ValueError, match="'layers/counts'"):
        read(path, key="counts")


def test_anndata_shards_are_matched_by_gene(tmp_path):
    data = annotated(sparse.csr_matrix(COUNTS))
    data[:25].write_h5ad(tmp_path / "1.h5ad")
    data[25:, ::-1].write_h5ad(tmp_path / "2.h5ad")
    assert_array_equal(read(tmp_path).values, COUNTS)
    assert_array_equal(read(tmp_path, names=["gene3", "gene1"]).values, COUNTS[:, [3, 1]])
    assert_array_equal(read(tmp_path, exclude="gene0", memory=10**9).values, COUNTS[:, 1:])
    data[:, 1:].write_h5ad(tmp_path / "3.h5ad")
    with pytest.raises(ValueError, match=r"3\.h5ad: It has no column 'gene0'"):
        read(tmp_path)


def test_backed_anndata(tmp_path):
    annotated(sparse.csr_matrix(COUNTS)).write_h5ad(tmp_path / "x.h5ad")
    backed = pytest.importorskip("anndata").read_h5ad(tmp_path / "x.h5ad", backed="r")
    for opened in (backed.X, backed.file["X"]):
        assert_array_equal(read_all(open_reader(opened)).values, COUNTS)
    backed.file.close()
