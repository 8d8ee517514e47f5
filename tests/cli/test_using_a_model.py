"""Fewer components, unit scores, vector columns, diagnostics and loadings, against NumPy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from commands import exact_scores, in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

X = matrix()
NAMES = list("abcdefgh")
VARIANCES = np.linalg.eigvalsh(np.cov(X.T))[::-1]
SCORES = exact_scores(X, 8)
AXES = np.linalg.lstsq(SCORES, X - X.mean(axis=0))[0]


@pytest.fixture(autouse=True)
def _model(in_empty_folder):  # noqa: F811
    np.save("X.npy", X)
    table = pd.DataFrame(X, columns=NAMES).assign(id=[f"row {n}" for n in range(len(X))])
    table.to_parquet("X.parquet")
    run("fit X.parquet -k 3 -o model.npz")


@pytest.mark.parametrize(("k", "count"), [("2", 2), ("0.5", 1), ("5", 5), ("all", 8)])
def test_transform_and_inverse_take_another_count(k, count):
    run(f"transform model.npz X.npy -k {k} -o s.npy")
    assert_allclose(np.load("s.npy"), SCORES[:, :count], atol=1e-9)
    run(f"inverse model.npz s.npy -k {k} -o back.npy")
    lost = ((np.load("back.npy") - X) ** 2).sum() / (len(X) - 1)
    assert_allclose(lost, VARIANCES[count:].sum(), atol=1e-12)


def test_more_components_need_the_covariance():
    run("fit X.npy -k 3 --no-covariance -o small.npz")
    assert "fit again with -k 5" in refusal("transform small.npz X.npy -k 5 -o s.npy")
    assert "-k" in refusal("transform model.npz X.npy -k 0 -o s.npy")
    np.save("broad.npy", broad := matrix(900, 260))
    run("fit broad.npy -k 200 --covariance -o broad.npz")
    run("transform broad.npz broad.npy -k 201 -o s.npy")
    assert_allclose(np.load("s.npy"), exact_scores(broad, 201), atol=1e-7)
    assert "Pass --model" in refusal("reduce X.npy -k 1 --covariance -o s.npy")
    assert "no covariance" in run("fit X.npy -k 1 --solver krylov --covariance -o k.npz").stderr


@pytest.mark.parametrize("unit", [1, 1e30, 1e-30])
def test_normalized_scores_have_length_one_at_any_scale(unit):
    np.save("scaled.npy", (unit * X).astype(np.float32))
    run("reduce scaled.npy -k 3 --normalize --dtype float16 -o s.npy")
    expected = SCORES[:, :3] / np.linalg.norm(SCORES[:, :3], axis=1, keepdims=True)
    assert_allclose(np.load("s.npy"), expected, atol=1e-3)


def test_a_row_at_the_mean_stays_zero_when_normalized():
    np.save("line.npy", [[-1.0, 0], [0, 0], [1, 0]])
    run("reduce line.npy -k 1 --normalize -o s.npy")
    assert_array_equal(np.load("s.npy"), [[-1], [0], [1]])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_vector_column_holds_the_scores_as_fixed_size_lists(dtype):
    run(f"transform model.npz X.parquet --vector-column emb --dtype {dtype} -o s.parquet")
    table = pq.read_table("s.parquet")
    assert table.column_names == ["id", "emb"]
    assert table["emb"].type == pa.list_(pa.from_numpy_dtype(np.dtype(dtype)), 3)
    written = np.stack(table["emb"].to_numpy())
    assert_allclose(written, SCORES[:, :3], atol=1e-9, rtol=np.finfo(dtype).eps)
    run("inverse model.npz s.parquet -o back.parquet")
    back = pd.read_parquet("back.parquet")
    assert list(back) == ["id", *NAMES]
    assert_allclose(back[NAMES], X.mean(axis=0) + SCORES[:, :3] @ AXES[:3], atol=5e-3)


@pytest.mark.parametrize("flags", ["-o s.csv", "-o s.parquet --vector-column v --normalize"])
@pytest.mark.parametrize("whiten", ["", "--whiten"])
def test_diagnostics_follow_the_scores_in_full_precision(flags, whiten):
    run(f"reduce X.parquet -k 3 --diagnostics --dtype float16 {whiten} {flags}")
    table = pd.read_csv("s.csv") if "csv" in flags else pd.read_parquet("s.parquet")
    scores = ["PC1", "PC2", "PC3"] if "csv" in flags else ["v"]
    assert list(table) == ["id", *scores, "hotelling_t2", "squared_error"]
    assert_allclose(table.hotelling_t2, (SCORES**2 / VARIANCES)[:, :3].sum(axis=1))
    assert_allclose(table.squared_error, (SCORES[:, 3:] ** 2).sum(axis=1))


def test_sparse_input_has_diagnostics_too():
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(X))
    run("transform model.npz sparse.npz --diagnostics -o s.csv")
    assert_allclose(pd.read_csv("s.csv").squared_error, (SCORES[:, 3:] ** 2).sum(axis=1))


@pytest.mark.parametrize("flag", ["--normalize", "--diagnostics", "--vector-column v", "-k 2"])
def test_a_folder_never_mixes_kinds_of_scores(flag):
    save_shards(X)
    line = "transform model.npz 'in/*.npy' -o out/"
    run(f"{line} {flag}")
    assert Path("out/part-0.parquet").exists() == (flag[:3] in ("--d", "--v"))
    assert "3 skipped" in run(f"{line} {flag}").stderr
    ending = next(Path("out").glob("part-0.*")).suffix[1:]
    assert "came from" in refusal(f"{line} --format {ending}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-o s.csv --vector-column v", "--vector-column needs"),
        ("-o s.parquet --vector-column ''", "--vector-column needs"),
        ("-o s.parquet --vector-column id", "'id' has the name of an output column"),
        ("-o s.parquet --vector-column squared_error --diagnostics", "names a diagnostic"),
        ("-o s.npy --diagnostics", "Write Parquet or CSV"),
    ],
)
def test_columns_that_cannot_be_written_are_refused_before_the_fit(flags, words):
    assert words in refusal(f"reduce X.parquet -k 2 --model new.npz {flags}")


def test_loadings_of_each_kind():
    covariances = np.cov(X.T, SCORES[:, :3].T)[:8, 8:]
    expected = {
        "loading": covariances / np.sqrt(VARIANCES[:3]),
        "axis": covariances / VARIANCES[:3],
        "correlation": np.corrcoef(X.T, SCORES[:, :3].T)[:8, 8:],
        "contribution": (covariances / VARIANCES[:3]) ** 2,
    }
    for kind, values in expected.items():
        run(f"loadings model.npz --kind {kind} -o {kind}.csv")
        table = pd.read_csv(f"{kind}.csv", index_col="feature")
        assert (list(table.index), list(table)) == (NAMES, ["PC1", "PC2", "PC3"])
        assert_allclose(table, values, atol=1e-9)
    run("loadings model.npz -k 2 -o two.npy")
    assert_allclose(np.load("two.npy"), expected["loading"][:, :2], atol=1e-9)
    assert "--force" in refusal("loadings model.npz -o two.npy")


def test_loadings_keep_feature_names_as_text():
    pd.DataFrame(X[:, :2], columns=["=1+1", "b"]).to_parquet("named.parquet")
    run("fit named.parquet -o named.npz")
    assert "1 cell" in run("loadings named.npz -o l.csv").stderr
    assert list(pd.read_csv("l.csv").feature) == ["'=1+1", "b"]
    run("loadings named.npz -o l.parquet")
    assert list(pd.read_parquet("l.parquet").feature) == ["=1+1", "b"]
