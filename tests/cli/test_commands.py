"""Each command gives the right numbers, and each mistake gives one line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import exact_scores, in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose

import xpca

X = matrix()


@pytest.fixture(autouse=True)
def _inputs(in_empty_folder):  # noqa: F811
    np.save("X.npy", X)


def test_reduce_writes_the_scores(solver):
    result = run(f"reduce X.npy -k 3 -o scores.npy --solver {solver}")
    assert_allclose(np.load("scores.npy"), exact_scores(X, 3), atol=1e-6)
    assert result.stdout == ""
    assert sorted(os.listdir()) == ["X.npy", "scores.npy"]


def test_a_fraction_gives_the_digits_29_components():
    from sklearn.datasets import load_digits

    np.save("digits.npy", load_digits().data)
    run("reduce digits.npy -k 0.95 -o scores.npy")
    assert np.load("scores.npy").shape == (1797, 29)


def test_the_summary_starts_with_the_shape_and_shows_the_order_and_the_device():
    save_shards(X, 11)
    lines = run("reduce 'in/*.npy' -k 2 -o scores.npy").stderr.splitlines()
    assert lines[0].endswith("300 rows × 8 columns")
    assert lines[1].endswith(", ".join(f"in/part-{number}.npy" for number in range(11)))
    assert lines[2].startswith("Device")
    assert "automatically" in lines[2]
    assert_allclose(np.load("scores.npy"), exact_scores(X, 2), atol=1e-9)


def test_quiet_prints_nothing_and_progress_prints_bars():
    assert run("reduce X.npy -k 2 -o a.npy -q").output == ""
    assert "rows/s" in run("reduce X.npy -k 2 -o b.npy --progress").stderr


@pytest.mark.parametrize("ending", ["npy", "parquet", "csv", "tsv.gz"])
def test_inverse_undoes_transform(ending):
    run("fit X.npy --scale --whiten -o model.npz")
    run(f"transform model.npz X.npy -o scores.{ending}")
    run(f"inverse model.npz scores.{ending} -o back.npy")
    assert_allclose(np.load("back.npy"), X, atol=1e-10)


def test_the_model_of_reduce_loads_in_python_with_its_options():
    run("reduce X.npy -k 3 -o scores.npy --model model.xpca --scale --whiten --tol 1e-9 --seed 7")
    pca = xpca.load("model.xpca")
    assert (pca.scale, pca.whiten, pca.tol, pca.random_state) == (True, True, 1e-9, 7)
    assert_allclose(pca.transform(X), np.load("scores.npy"), atol=1e-12)
    assert_allclose(np.cov(np.load("scores.npy").T), np.eye(3), atol=1e-9)


def test_info_describes_a_model():
    run("fit X.npy -k 3 -o model.npz")
    facts = json.loads(run("info model.npz --json").stdout)
    assert (facts["n_samples"], facts["n_features"], facts["n_components"]) == (300, 8, 3)
    assert_allclose(facts["explained_variance"], np.linalg.eigvalsh(np.cov(X.T))[:-4:-1])
    text = run("info model.npz").stdout
    assert "300 rows × 8 columns" in text
    assert f"{facts['explained_variance_ratio'][2]:.2%}" in text.splitlines()[-1]


def test_transpose_reads_samples_from_columns():
    np.save("genes.npy", np.ascontiguousarray(X.T))
    result = run("reduce genes.npy --transpose -k 2 -o scores.npy")
    assert "300 rows × 8 columns" in result.stderr.splitlines()[0]
    assert_allclose(np.load("scores.npy"), exact_scores(X, 2), atol=1e-9)


def test_weights_come_from_a_column():
    weights = np.random.default_rng(1).uniform(0, 3, len(X))
    pd.DataFrame(X, columns=list("abcdefgh")).assign(w=weights).to_csv("X.csv", index=False)
    result = run("reduce X.csv --weights w -k 2 -o scores.npy")
    assert "300 rows × 8 columns" in result.stderr.splitlines()[0]
    assert_allclose(np.load("scores.npy"), exact_scores(X, 2, weights), atol=1e-9)


def test_missing_values_are_refused_or_imputed():
    random = np.random.default_rng(2)
    whole = random.standard_normal((300, 2)) @ random.standard_normal((2, 12))
    whole += 0.01 * random.standard_normal(whole.shape)
    np.save("gaps.npy", np.where(random.random(whole.shape) < 0.05, np.nan, whole))
    assert "--missing impute" in refusal("reduce gaps.npy -k 2 -o scores.npy")
    run("reduce gaps.npy -k 2 -o scores.npy --missing impute --model model.npz")
    run("transform model.npz gaps.npy -o again.npy")
    run("inverse model.npz again.npy -o filled.npy")
    assert_allclose(np.load("again.npy"), np.load("scores.npy"), atol=1e-12)
    assert_allclose(np.load("filled.npy"), whole, atol=0.1)


def test_tables_keep_their_labels_and_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    frame.insert(0, "name", [f"row {number}" for number in range(len(X))])
    frame.to_csv("X.csv", index=False)
    frame[frame.columns[::-1]].to_parquet("reversed.parquet")
    summary = run("reduce X.csv -k 6 --exclude g,h -o scores.csv --model model.npz").stderr
    assert all(line in summary for line in ("a, b, c, d, e, f", "Carried     name", "g, h"))
    scores = pd.read_csv("scores.csv")
    assert list(scores) == ["name", *(f"PC{number}" for number in range(1, 7))]
    assert_allclose(scores.iloc[:, 1:], exact_scores(X[:, :6], 6), atol=1e-9)
    run("transform model.npz reversed.parquet -o again.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet")[list(scores)], scores)
    run("inverse model.npz scores.csv -o back.csv")
    pd.testing.assert_frame_equal(pd.read_csv("back.csv"), frame.iloc[:, :7])


def test_a_fit_that_stops_short_warns_even_when_quiet():
    np.save("flat.npy", np.random.default_rng(0).standard_normal((600, 200)))
    result = run("fit flat.npy -k 5 --solver gradient --max-iter 1 -o model.npz -q")
    assert result.stderr.startswith("Warning")
    assert "NOT converged" in run("info model.npz").stdout


def test_workers_of_a_cluster_read_the_shards():
    distributed = pytest.importorskip("distributed")
    save_shards(X)
    settings = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(protocol="tcp", **settings) as cluster:
        flags = f"-k 2 --scheduler {cluster.scheduler_address}"
        run(f"reduce 'in/*.npy' -o scores.npy --checkpoint saved {flags}")
        run(f"reduce 'in/*.npy' -o out/ {flags}")
        run(f"reduce 'in/*.npy' -o table.csv --diagnostics {flags}")
    errors = (exact_scores(X, 8)[:, 2:] ** 2).sum(axis=1)
    assert_allclose(pd.read_csv("table.csv").squared_error, errors)
    assert_allclose(np.load("scores.npy"), exact_scores(X, 2), atol=1e-9)
    assert_allclose(np.load("out/part-2.npy"), exact_scores(X, 2)[200:], atol=1e-9)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("reduce absent.npy -k 2 -o s.npy", "absent.npy"),
        ("reduce 'no/*.npy' -k 2 -o s.npy", "no/*.npy"),
        ("reduce X.npy -k 2", "--output"),
        ("reduce X.npy -k many -o s.npy", "many"),
        ("reduce X.npy -k 0 -o s.npy", "-k must be a count of at least 1"),
        ("reduce X.npy -k 9 -o s.npy", "-k 9 is too many"),
        ("reduce X.npy -k 2 -o s.npy --model ''", "empty"),
        ("reduce X.npy -k 2 -o out/ --model out/X.npy", "of their own"),
        ("reduce X.npy -k 2 -o s.xlsx", ".parquet"),
        ("reduce X.npy -k 2 -o s.npy --output-format csv", "--output-format contradicts"),
        ("reduce X.npy -k 2 -o no/s.npy", "no folder"),
        ("reduce X.npy -k 2 -o X.npy/", "X.npy"),
        ("reduce X.npy -k 2 -o s.npy --model no/m.npz", "no folder"),
        ("reduce X.npy -k 2 -o s.npy --model ./s.npy", "of their own"),
        ("reduce X.npy -k 2 -o s.npy --memory lots", "2GB"),
        ("reduce X.npy -k 2 -o s.npy --memory 100", "Set --memory"),
        ("reduce X.npy -k 2 -o s.npy --device abacus", "abacus"),
        ("reduce X.npy -k 2 -o s.npy --device cuda:99", "cuda"),
        ("reduce X.npy -k 2 -o s.npy --solver magic", "krylov"),
        ("reduce X.npy -k 2 -o s.npy --colour", "--colour"),
        ("fit X.npy -k 2 -o .", "not a regular file"),
        ("fit X.npy -k 2 -o m.npz --checkpoint .", "not a checkpoint"),
        ("transform X.npy X.npy -o s.npy", "not an xpca model"),
        ("info absent.npz", "absent.npz"),
        ("squash X.npy", "squash"),
        ("--colour", "--colour"),
    ],
)
def test_a_mistake_gives_one_line(line, words):
    assert words in refusal(line)


def test_a_cluster_needs_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "'dask' extra" in refusal("fit X.npy -o m.npz --scheduler unused")


def test_the_wrong_width_is_refused():
    run("fit X.npy -k 2 -o model.npz")
    np.save("narrow.npy", X[:, :5])
    assert "5" in refusal("transform model.npz narrow.npy -o s.npy")
    assert "5" in refusal("inverse model.npz narrow.npy -o s.npy")


def test_names_cannot_drive_the_terminal():
    pd.DataFrame(X[:, :2], columns=["a\x1b]0;title\x07", "b"]).to_parquet("X.parquet")
    output = run("fit X.parquet -o model.npz").output + run("info model.npz").output
    assert output.count(r"a\x1b]0;title\x07") == 2


def imports_and_output(line):
    command = [sys.executable, "-X", "importtime", "-m", "xpca", *line.split()]
    environment = {**os.environ, "PYTHONPATH": str(Path(xpca.__file__).parents[1])}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}, result.stdout


def test_help_imports_nothing_heavy():
    imported, output = imports_and_output("--help")
    assert "click" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "pyarrow"}
    assert all(name in output for name in ("reduce", "inverse", "report", "devices"))


def test_tables_import_nothing_that_would_break_the_budget():
    table = pd.DataFrame(matrix(3000, 3), columns=list("abc")).assign(label="text")
    table.to_csv("1.csv", index=False)
    table.to_parquet("2.parquet")
    imported, _ = imports_and_output("reduce 1.csv 2.parquet -k 1 -o s.csv")
    assert "pyarrow" in imported
    assert not imported & {"pandas", "sklearn"}


def test_demo_reports_both_reductions():
    output = run("demo --rows 2000").stdout
    assert "1,797 rows × 29 columns" in output
    assert "2,000 rows × 32 columns" in output
    errors = [float(line.split()[3]) for line in output.splitlines() if line.startswith("Check")]
    assert len(errors) == 2
    assert max(errors) < 1e-4


@pytest.mark.parametrize(("axes", "shape"), [(1, (30, 80)), (2, (300, 8))])
def test_sample_axes_say_how_to_read_more_dimensions(axes, shape):
    np.save("cube.npy", X.reshape(30, 10, 8))
    assert f"--sample-axes {axes}" in refusal("reduce cube.npy -k 2 -o s.npy")
    run(f"reduce cube.npy --sample-axes {axes} -k 2 -o s.npy")
    assert_allclose(np.load("s.npy"), exact_scores(X.reshape(shape), 2), atol=1e-9)


@pytest.mark.parametrize(
    ("flags", "written"),
    [
        ("X.dat --format csv -o s.tsv", "s.tsv"),
        ("X.dat --format csv -o out/", "out/X.csv"),
        ("X.dat --format csv --output-format tsv -o out/", "out/X.tsv"),
        ("X.npy --format csv -o out/", "out/X.csv"),
        ("X.npy --format csv -o s.csv", "s.csv"),
    ],
)
def test_format_applies_where_no_name_says_it(flags, written):
    np.savetxt("X.dat", X, delimiter=",")
    assert "--format" in refusal("reduce X.dat -k 2 -o s.npy")
    run(f"reduce -k 2 {flags}")
    scores = pd.read_csv(written, sep="\t" if written.endswith("tsv") else ",")
    assert_allclose(scores, exact_scores(X, 2), atol=1e-9)


def test_the_summary_names_the_array_and_a_model_finds_its_own():
    np.savez("arrays.npz", wanted=X, other=X[::-1])
    assert "wanted" in run("fit arrays.npz --key wanted -k 2 -o m.npz").stderr.splitlines()[2]
    pd.DataFrame({"text": list(X), "image": list(X[::-1])}).to_parquet("both.parquet")
    run("fit both.parquet --columns text -k 2 -o text.npz")
    run("transform text.npz both.parquet -o s.npy")
    assert_allclose(np.load("s.npy"), exact_scores(X, 2), atol=1e-9)
