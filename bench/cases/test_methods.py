"""Every public method and option beside its peer or its floor, on shapes not tuned to."""

import pickle
import shlex
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.preprocessing import StandardScaler

import xpca
from bench.harness.calls import row_call
from xpca._bench.fits import xpca_fit
from xpca._bench.peers import sklearn_fit, sklearn_twin
from xpca._bench.race import baseline, ours, peer
from xpca._bench.records import METHODS
from xpca._bench.reference import Reference, error_from
from xpca._bench.workloads import Recipe

INPUTS = {"small": Recipe(1500, 40, 5), "large": Recipe(90_000, 330, 24)}
BATCHES = 10


def reconstruct(pca, rows):
    return pca.inverse_transform(pca.transform(rows))


BY_HAND = {
    "reconstruct": reconstruct,
    "reconstruction_error": lambda pca, rows: np.square(rows - reconstruct(pca, rows)).sum(axis=1),
    "hotelling_t2": lambda pca, rows: (
        np.square(pca.transform(rows)) @ (1 / pca.explained_variance_)
    ),
}


@pytest.fixture(scope="module", params=INPUTS)
def workload(request, quick):
    return INPUTS[request.param].build(request.param, quick)


@pytest.fixture(scope="module")
def model(workload):
    return xpca_fit(workload.data, workload.k)


@pytest.fixture
def race_method(race, workload):
    def run(name, contenders, **keywords):
        facts = {"call": name, "input": workload.name}
        label = f"{name}, {workload.name}"
        return race(
            METHODS, label, contenders, about=workload.about, facts=facts, rounds=3, **keywords
        )

    return run


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score_samples", *BY_HAND])
def test_row_method(race_method, workload, model, method):
    rows = model.transform(workload.data) if method == "inverse_transform" else workload.data
    race_method(method, **row_call(model, method, rows, BY_HAND.get(method)))


@pytest.mark.parametrize("method", ["score", "get_covariance", "get_precision"])
def test_whole_method(race_method, workload, model, method):
    rows = [workload.data] * (method == "score")
    true = getattr(sklearn_twin(model, np.float64), method)(*(x.astype(float) for x in rows))
    contenders = [
        ours("xpca", partial(getattr(model, method), *rows)),
        peer("scikit-learn", partial(getattr(sklearn_twin(model), method), *rows)),
    ]
    race_method(method, contenders, error=error_from(true))


def test_feature_names(race_method, model):
    twin = sklearn_twin(model)
    contenders = [
        ours("xpca", model.get_feature_names_out),
        peer("scikit-learn", twin.get_feature_names_out),
    ]
    _, results = race_method("get_feature_names_out", contenders)
    assert list(results["xpca"]) == list(twin.get_feature_names_out())


def test_set_output(race_method, workload):
    pytest.importorskip("pandas")
    model = xpca_fit(workload.data, workload.k).set_output(transform="pandas")
    call = row_call(model, "transform", workload.data)
    twin = sklearn_twin(model).set_output(transform="pandas")
    call["contenders"][1] = peer("scikit-learn", partial(twin.transform, workload.data))
    race_method("transform to pandas", **call)


def test_fit_transform(race_method, workload):
    data, k = workload.data, workload.k
    contenders = [
        ours("xpca", lambda: xpca.PCA(k, progress=False).fit_transform(data)),
        peer("scikit-learn", lambda: PCA(k).fit_transform(data)),
    ]
    race_method("fit_transform", contenders, error=workload.reference.scores_error)


def test_partial_fit(race_method, workload):
    def by_batches(estimator):
        pca = estimator(workload.k)
        for batch in np.array_split(workload.data, BATCHES):
            pca.partial_fit(batch)
        return SimpleNamespace(explained_variance_=pca.explained_variance_)

    contenders = [
        ours("xpca", partial(by_batches, xpca.PCA)),
        peer("IncrementalPCA", partial(by_batches, IncrementalPCA)),
    ]
    race_method(f"partial_fit of {BATCHES} batches", contenders, error=workload.reference.fit_error)


def test_merge(race_method, workload, model):
    first, second = (xpca.PCA(workload.k).partial_fit(x) for x in np.array_split(workload.data, 2))
    covariance = model.get_covariance().astype(np.float64)
    contenders = [
        ours("xpca", partial(first.merge, second)),
        baseline("one d × d eigh", partial(np.linalg.eigh, covariance)),
    ]
    race_method("merge", contenders, error=workload.reference.fit_error)


@pytest.mark.parametrize("from_rows", [False, True], ids=["model", "rows"])
def test_control_limits(race_method, workload, model, from_rows):
    data, k, n = workload.data, workload.k, len(workload.data)
    if not from_rows:
        model = xpca_fit(data, k, solver="eigh")  # Keeps its state at any width.
    floor = baseline("one F quantile", partial(stats.f.ppf, 0.95, k, n - k))
    if from_rows:
        floor = baseline("reconstruction_error", partial(model.reconstruction_error, data))
    limits = partial(model.control_limits, 0.05, data if from_rows else None)
    _, results = race_method(
        "control_limits" + " from rows" * from_rows, [ours("xpca", limits), floor]
    )
    # The data is normal, so about 5% of its rows lie past each limit.
    t2, squared_error = results["xpca"]
    assert np.mean(model.hotelling_t2(data) > t2) == pytest.approx(0.05, abs=0.02)
    assert np.mean(model.reconstruction_error(data) > squared_error) == pytest.approx(
        0.05, abs=0.02
    )


def test_save_and_load(race_method, workload, model, tmp_path):
    def by_model_file():
        model.save(tmp_path / "model.npz")
        return xpca.load(tmp_path / "model.npz")

    def by_pickle():
        (tmp_path / "model.pickle").write_bytes(pickle.dumps(model))
        return pickle.loads((tmp_path / "model.pickle").read_bytes())

    contenders = [ours("xpca", by_model_file), baseline("pickle", by_pickle)]
    race_method("save and load", contenders, error=workload.reference.fit_error)


def test_scale(race_method, workload):
    data, k = workload.data, workload.k
    contenders = [
        ours("xpca", partial(xpca_fit, data, k, scale=True)),
        peer("scikit-learn", lambda: sklearn_fit(StandardScaler().fit_transform(data), k)),
    ]
    reference = Reference(data / data.std(axis=0, dtype=np.float64))
    race_method("fit, scale=True", contenders, error=reference.fit_error)


@pytest.mark.parametrize(
    ("option", "value"), [("whiten", True), ("precision", "mixed"), ("memory", "32MB")]
)
def test_option(race_method, workload, option, value):
    data, k = workload.data, workload.k
    contenders = [
        ours("xpca", partial(xpca_fit, data, k, **{option: value})),
        peer("scikit-learn", partial(sklearn_fit, data, k)),
    ]
    race_method(f"fit, {option}={value!r}", contenders, error=workload.reference.fit_error)


@pytest.mark.parametrize("rule", ["mle", "threshold"])
def test_count_rule(race_method, workload, rule):
    other = peer(
        "scikit-learn", partial(sklearn_fit, workload.data, "mle"), once=workload.name == "large"
    )
    if rule == "threshold":
        other = baseline("all components", partial(xpca_fit, workload.data, None))
    contenders = [ours("xpca", partial(xpca_fit, workload.data, rule)), other]
    race_method(f"fit, n_components={rule!r}", contenders, error=workload.reference.fit_error)


def test_ascent(race_method, workload):
    data, reference = workload.data, workload.reference
    contenders = [
        ours("xpca", partial(xpca.ascent.first_n_components, data, 2), once=True),
        baseline("solver='gradient'", partial(xpca_fit, data, 2, solver="gradient")),
    ]
    race_method(
        "ascent.first_n_components, 2",
        contenders,
        error=lambda axes: reference.scores_error(data @ axes.T),
    )


@pytest.mark.parametrize(
    "arguments", [["-c", "import xpca"], ["-m", "xpca", "--help"]], ids=["import", "help"]
)
def test_start(race, pytestconfig, arguments):
    def python(*arguments):
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=pytestconfig.rootpath, check=True, capture_output=True)

    contenders = [
        ours("xpca", partial(python, *arguments)),
        baseline("import numpy", partial(python, "-c", "import numpy")),
    ]
    race("Start-up", shlex.join(["python", *arguments]), contenders, in_child=True)
