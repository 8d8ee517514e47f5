"""`xpca bench`: what it runs, checks and writes. No test looks at how long anything took."""

import json
from pathlib import Path

import backends
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from click.testing import CliRunner
from sklearn.decomposition import PCA

from xpca._bench import gpu, machine, peers, session
from xpca._bench.race import Rules
from xpca._bench.workloads import Workload
from xpca._cli import main

X = reference.decaying(300, 20)
SOLVERS = ["xpca", "xpca eigh", "xpca svd", "xpca krylov", "xpca gradient"]


@pytest.fixture(autouse=True)
def _in_a_new_folder_without_waiting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(machine.Host, "settle", lambda self: None)
    monkeypatch.setattr(machine, "_PROBE_SECONDS", 0.001)
    monkeypatch.setattr(session, "Rules", lambda *a, **k: Rules(*a, **k, turn_seconds=0))


def invoke(arguments):
    return CliRunner().invoke(main, ["bench", "--rounds", "2", *arguments.split()])


def bench(arguments, device="cpu"):
    """What was printed, and the races that were saved."""
    result = invoke(f"{arguments} --device {device} --json out.json")
    assert result.exit_code == 0, result.output
    return result.output, json.loads(Path("out.json").read_text())["races"]


def rows_of(race):
    return {row["name"]: row for row in race["rows"]}


def test_a_file_is_raced_by_every_solver_and_judged_in_float64():
    data = (X + 300).astype(np.float32)
    np.save("x.npy", data)
    output, (race,) = bench("x.npy -k 3")
    rows = rows_of(race)
    assert race["about"] == "300 × 20, float32, k = 3"
    assert all(rows[name]["accurate"] and rows[name]["times"] for name in SOLVERS)
    found = PCA(3).fit(data).explained_variance_
    true_error = np.abs(found / reference.Reference(data).variances[:3] - 1).max()
    assert true_error > 1e-2
    assert rows["scikit-learn default"]["error"] == pytest.approx(true_error, rel=1e-6)
    (line,) = (line for line in output.splitlines() if line.startswith("scikit-learn default"))
    assert "× (inaccurate)" in line
    assert race["verdict"] in output


@pytest.mark.parametrize(
    ("name", "flags", "about"),
    [
        ("x.csv", "-k 0.9", "300 × 20, float64, k = 0.9"),
        ("x.npz", "--rows 100", "100 × 20 CSR, 2,000 entries, float64, k = 10"),
        ("bytes.npy", "--rows 5", "5 × 20, uint8, k = 4"),
    ],
)
def test_other_files(name, flags, about):
    pd.DataFrame(X).add_prefix("x").assign(kind="a").to_csv("x.csv", index=False)
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X))
    np.save("bytes.npy", (100 + 50 * X).astype(np.uint8))
    _, (race,) = bench(f"{name} {flags}")
    assert race["about"] == about
    assert race["rows"][0]["error"] < 1e-8
    assert not [row for row in race["rows"] if "failed" in row["note"]]


def test_a_peer_that_would_not_fit_is_skipped():
    np.save("x.npy", reference.decaying(20_000, 40))
    rows = rows_of(bench("x.npy -k 2 --memory 5MB")[1][0])
    assert rows["xpca"]["times"]
    assert rows["scikit-learn default"]["times"]
    assert rows["scikit-learn full"]["times"] == []
    assert "of memory" in rows["scikit-learn full"]["note"]


def test_a_matrix_that_would_not_fit_is_refused(monkeypatch):
    np.save("x.npy", np.zeros((1_000_000, 4)))
    monkeypatch.setattr(type(machine.CPU), "free_bytes", lambda self: 40_000_000)
    assert "with --rows 312500" in invoke("x.npy").output


def test_a_busy_machine_gets_no_verdict(monkeypatch):
    monkeypatch.setattr(machine.Host, "busy_share", lambda self: 0.5)
    np.save("x.npy", X)
    output, _ = bench("x.npy")
    assert "too noisy to tell which is faster: other work took 50%" in output


def test_the_standard_set():
    _, races = bench("--size 0.002")
    assert [race["name"] for race in races] == ["narrow", "embeddings", "square", "wide", "sparse"]
    assert all(race["rows"][0]["accurate"] for race in races)


def test_the_page_keeps_a_name_as_text():
    pytest.importorskip("matplotlib")
    pytest.importorskip("jinja2")
    np.save("a&lt;b.npy", X)
    bench("a&lt;b.npy --html page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "a&amp;lt;b.npy" in page
    assert page.count("data:image/svg+xml") == 2


@pytest.mark.gpu
def test_a_gpu_is_raced_too(monkeypatch):
    backends.load("cupy")
    # Measuring the card's top rates would take minutes on the stand-in for CUDA.
    monkeypatch.setattr(gpu.Gpu, "ceilings", machine.Ceilings({}, 1.0))
    scipy.sparse.save_npz("x.npz", scipy.sparse.csr_array(X.astype(np.float32)))
    (race,) = bench("x.npz -k 3", device="cuda")[1]
    assert all(rows_of(race)[name]["accurate"] for name in SOLVERS)
    np.save("x.npy", X.astype(np.float32))
    _, races = bench("x.npy -k 3 --force", device="all")
    assert [race["table"] for race in races] == ["Fit on the CPU", "Fit on the GPU"]
    assert all(rows_of(races[1])[name]["accurate"] for name in SOLVERS)
    assert any(row["role"] == "peer" and row["accurate"] for row in races[1]["rows"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-k 3", "need a FILE"),
        ("x.npy --size 2", "use --rows"),
        ("x.npy -k 2.5", "neither a count"),
        ("x.npy -k 21", "20"),
        ("x.npy --json x.npy --force", "overwrite the input"),
        ("x.npy --json old.json", "--force"),
        ("gaps.npy", "the peers take none"),
        ("huge.npz -k 0.9", "-k a count under 2,000"),
        ("absent.npy", "No such file"),
    ],
)
def test_refusals_leave_the_files_alone(arguments, message):
    np.save("x.npy", X)
    np.save("gaps.npy", np.where(np.eye(300, 20), np.nan, X))
    scipy.sparse.save_npz("huge.npz", scipy.sparse.eye_array(20_000, format="csr"))
    Path("old.json").write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = invoke(f"{arguments} --device cpu")
    assert result.exit_code != 0
    assert message in result.output
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("shape", [(600, 60), (599, 60), (500, 400), (40, 501)])
@pytest.mark.parametrize("k", [5, 35, 0.5, None])
def test_the_default_solver_is_the_one_that_scikit_learn_takes(shape, k):
    data = np.random.default_rng(0).random(shape)
    assert peers.default_solver(Workload("", data, k)) == PCA(k).fit(data)._fit_svd_solver
