"""The flags that prepare the data give what NumPy gives on a prepared copy."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import exact_scores, in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose

import xpca

X = np.abs(matrix(300, 4))
WEIGHTS = np.array([0.5, 0, 2, 1])
GENOTYPES = np.random.default_rng(0).binomial(2, [0.1, 0.3, 0.5, 0.8], (300, 4)).astype(float)
GAPS = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
FREQUENCIES = GENOTYPES.mean(axis=0) / 2


@pytest.fixture(autouse=True)
def _inputs(in_empty_folder):  # noqa: F811
    np.save("w.npy", WEIGHTS.reshape(2, 2))
    np.savetxt("divisors.txt", [1, 2, 3, 4])
    pd.DataFrame(X, columns=list("abcd")).to_parquet("X.parquet")


def assert_same_up_to_sign(scores, expected):
    assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("flags", "raw", "prepared"),
    [
        ("--preprocess l2", X, X / np.linalg.norm(X, axis=1, keepdims=True)),
        ("--preprocess total:1e4,log1p", X, np.log1p(1e4 * X / X.sum(axis=1, keepdims=True))),
        ("--missing mean", GAPS, np.where(np.isnan(GAPS), np.nanmean(GAPS, axis=0), GAPS)),
        ("--scale-by correlation", X, X / X.std(axis=0, ddof=1)),
        (
            "--scale-by binomial",
            GENOTYPES,
            GENOTYPES / np.sqrt(2 * FREQUENCIES * (1 - FREQUENCIES)),
        ),
        ("--scale-by divisors.txt", X, X / [1, 2, 3, 4]),
        ("--feature-weight w.npy", np.where(WEIGHTS, X, np.nan), X * np.sqrt(WEIGHTS)),
        ("--no-center", X, X),
    ],
)
def test_the_scores_and_the_saved_model_use_the_preparation(flags, raw, prepared):
    save_shards(raw)
    if flags == "--no-center":
        expected = X @ np.linalg.svd(X, full_matrices=False).Vh[:2].T
    else:
        expected = exact_scores(prepared, 2)
    line = f"reduce 'in/*.npy' -k 2 {flags} --model model.npz -o out/"
    run(line)
    Path("out/part-1.npy").unlink()
    assert "1 file written, 2 skipped" in run(line).stderr
    scores = np.concatenate([np.load(f"out/part-{number}.npy") for number in range(3)])
    assert_same_up_to_sign(scores, expected)
    run("transform model.npz 'in/*.npy' -k 1 -o first.npy")
    assert_allclose(np.load("first.npy"), scores[:, :1], atol=1e-10)
    assert_allclose(xpca.load("model.npz").transform(raw), scores, atol=1e-10)
    assert json.loads(run("info model.npz --json").stdout)["version"] == 2


def test_info_lists_the_preparation():
    run("fit X.parquet -k 1 --preprocess l2 --no-center --feature-weight w.npy -o model.npz")
    assert "l2, not centred, weighted (3 of 4 columns kept)" in run("info model.npz").stdout


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n0\n2\n1\n",
        "\ufeffweight\r\n0.5\r\nFALSE\r\n2\r\nTRUE\r\n\r\n",
        "0.5, 0, 2, 1",
        "0.5 0 2 1\n",
        "d,c,b,a\n1,2,0,0.5\n",
        "feature,weight\nd,1\nc,2\nunused,9\nb,0\na,0.5\n",
        "a;0,5\nb;0\nc;2\nd;1\n",
        "a\t0.5\nb\t0\nc\t2\nd\t1\n",
        ",0\n0,0.5\n1,0\n2,2\n3,1\n",
        '"","x"\n"1",0.5\n"2",0\n"3",2\n"4",1\n',
    ],
)
def test_weights_are_read_as_people_save_them(text):
    Path("w.csv").write_bytes(text.encode())
    run("fit X.parquet -k 1 --feature-weight w.csv -o model.npz")
    assert list(xpca.load("model.npz").feature_weight) == list(WEIGHTS)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1\n2\n3\n", "3 numbers for 4 columns"),
        ("1\n-2\n3\n4\n", "--feature-weight must be finite and not negative"),
        ("1\nmany\n3\n4\n", "'many' is not a number"),
        ("0,5\n0,1\n2,0\n1,0\n", "w.csv"),
        ("a,1\nb,1\nc,1\n", "no line for the column 'd'"),
        ("a,1\na,2\nb,1\nc,1\nd,1\n", "'a' twice"),
        ("", "w.csv"),
    ],
)
def test_bad_weights_are_named(text, words):
    Path("w.csv").write_text(text)
    assert words in refusal("fit X.parquet -k 1 --feature-weight w.csv -o model.npz")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--feature-weight absent.csv -o m.npz", "absent.csv is not a file"),
        ("--scale-by pareto -o m.npz", "correlation, binomial"),
        ("--preprocess sqrt -o m.npz", "--preprocess must be"),
        ("--feature-weight w.npy -o w.npy --force", "overwrite the input"),
    ],
)
def test_a_mistake_is_refused(flags, words):
    assert words in refusal(f"fit X.parquet -k 1 {flags}")


def test_scores_never_replace_the_weights():
    line = "reduce X.parquet -k 1 --feature-weight w.npy -o w.npy --force"
    assert "overwrite the input" in refusal(line)


def test_anndata_gives_weights_from_var_and_carries_obs():
    anndata = pytest.importorskip("anndata")
    cells = [f"cell {number}" for number in range(len(X))]
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B"] * 150), "age": range(300)}, cells)
    var = pd.DataFrame({"highly_variable": WEIGHTS > 0}, list("abcd"))
    with anndata.settings.override(allow_write_nullable_strings=True):
        anndata.AnnData(X, obs, var).write_h5ad("X.h5ad")
    line = "reduce X.h5ad -k 2 --feature-weight highly_variable --keep kind,age -o s.csv"
    assert "Read " in run(line).stderr
    table = pd.read_csv("s.csv", index_col=0)
    assert (list(table.index), list(table.kind)) == (cells, list(obs.kind))
    assert_same_up_to_sign(table[["PC1", "PC2"]].to_numpy(), exact_scores(X[:, WEIGHTS > 0], 2))
    assert "highly_variable" in refusal("fit X.h5ad --feature-weight variable -o m.npz")
