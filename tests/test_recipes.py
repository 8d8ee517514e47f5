"""Four jobs from their native files, each against its field's own tool."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from s3_server import bucket  # noqa: F401
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from bench.harness import genotypes

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Runs an example with these arguments, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def assert_same_columns(found, expected, tolerance):
    """Up to their signs, and relative to the largest entry of each."""
    signs, peaks = np.sign(np.sum(found * expected, axis=0)), abs(expected).max(axis=0)
    assert_allclose(found * signs / peaks, expected / peaks, atol=tolerance, rtol=0)


def neighbours(rows, count):
    return np.argsort(-rows[:100] @ rows.T, axis=1)[:, :count]


def test_embeddings_in_s3_match_truncated_svd(run, bucket, capsys):  # noqa: F811
    pytest.importorskip("faiss")
    vectors = reference.decaying(1100, 64, dtype="float32", offset=0.2)
    for number, rows in enumerate(np.split(vectors, 11)):
        with bucket.fs.open(f"{bucket.url}/part-{number}.parquet", "wb") as file:
            pq.write_table(pa.table({"text": ["a"] * len(rows), "embedding": list(rows)}), file)
    index = run("shrink_embeddings", f"{bucket.url}/*.parquet", 8)["index"]

    full = normalize(vectors.astype(float))
    small = normalize(TruncatedSVD(8, algorithm="arpack").fit_transform(full))
    assert_same_columns(index.reconstruct_n(), small, 1e-3)
    pairs = zip(neighbours(full, 11), neighbours(small, 11), strict=True)
    recall = np.mean([np.isin(true[1:], near) for true, near in pairs])
    assert 0.3 < recall < 0.99
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(recall, abs=0.002)


def test_raw_counts_match_scanpy(run, tmp_path):
    scanpy = pytest.importorskip("scanpy")
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-1, 1, 200) * rng.lognormal(0, 0.8, (6, 200))
    counts = rng.poisson(rates[rng.choice(6, 400, p=np.arange(1, 7) / 21)])
    cells = scanpy.AnnData(sp.csr_matrix(counts, dtype=np.float32))
    cells.var["highly_variable"] = rng.random(200) < 0.6
    cells.write_h5ad(tmp_path / "counts.h5ad")
    found = run("single_cell", tmp_path / "counts.h5ad")["cells"]

    cells.X = counts.astype(float)
    scanpy.pp.normalize_total(cells, target_sum=1e4)
    scanpy.pp.log1p(cells)
    scanpy.pp.scale(cells)
    scanpy.pp.pca(cells, 50, dtype="float64")
    for name in ("variance", "variance_ratio"):
        assert_allclose(found.uns["pca"][name], cells.uns["pca"][name], rtol=1e-4)
    # The later components are noise of nearly equal variance, whose axes are not well defined.
    assert_same_columns(found.obsm["X_pca"][:, :5], cells.obsm["X_pca"][:, :5], 1e-3)
    assert_same_columns(found.varm["PCs"][:, :5], cells.varm["PCs"][:, :5], 1e-3)


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_genotypes_match_plink2(run, tmp_path):
    genotypes.write_bed(path := tmp_path / "genotypes.bed", 301, 2500)
    found = run("population_structure", path)
    eigenvalues, eigenvectors = genotypes.plink_pca(path, 10)
    assert_allclose(found["eigenvalues"], eigenvalues, rtol=1e-4)
    signs = np.sign(np.sum(found["eigenvectors"] * eigenvectors, axis=0))
    assert_allclose(found["eigenvectors"] * signs, eigenvectors, atol=1e-4, rtol=0)


def test_a_netcdf_field_matches_eofs(run, tmp_path):
    xarray, _ = pytest.importorskip("xarray"), pytest.importorskip("netCDF4")
    solver = pytest.importorskip("eofs.standard").Eof
    lat, lon = np.linspace(-85, 85, 18), np.arange(0, 360, 15)
    values = 15 + reference.decaying(60, 18 * 24).reshape(60, 18, 24)
    values[:, 4:11, 3:9] = np.nan
    field = xarray.DataArray(values, {"lat": lat, "lon": lon}, ("time", "lat", "lon"), "sst")
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 15.0, "_FillValue": -32768}
    field.to_netcdf(path := tmp_path / "sst.nc", encoding={"sst": packing})
    found = run("climate_eofs", path, "sst")

    weights = np.sqrt(np.cos(np.deg2rad(lat)))[:, None]
    expected = solver(xarray.load_dataarray(path).values, weights=weights)
    assert_allclose(found["pca"].explained_variance_, expected.eigenvalues(4), rtol=1e-6)
    assert_allclose(found["pca"].explained_variance_ratio_, expected.varianceFraction(4), rtol=1e-6)
    assert_same_columns(found["time_series"], expected.pcs(npcs=4), 1e-6)
    maps, expected_maps = found["eofs"].values, expected.eofs(neofs=4)
    assert_array_equal(np.isnan(maps), np.isnan(expected_maps))
    sea = ~np.isnan(values[0])
    assert_same_columns(maps[:, sea].T, expected_maps[:, sea].T, 1e-6)
