"""Shapes, types, layouts and spectra away from the nine workloads."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from sklearn.decomposition import PCA

import xpca
from bench.harness.calls import row_call
from bench.harness.fits import race_solvers
from xpca._bench.fits import xpca_fit
from xpca._bench.peers import sklearn_fit, warm_up
from xpca._bench.race import baseline, ours, peer
from xpca._bench.records import DEFAULT, SWEEP_CALLS, SWEEP_FIT
from xpca._bench.workloads import Recipe

MOST_VALUES = 1.3e8


@dataclass(frozen=True)
class Case(Recipe):
    layout: str = "C"

    def __str__(self):
        return f"{self.n}x{self.d}-k{self.k or 'all'}-{self.dtype}-{self.spectrum}-{self.layout}"


SELECTION = [
    Case(100, 2, 1),
    Case(100, 50, None, "float64", "flat", "pandas"),
    Case(100, 1000, 10, "float32", "clustered", "F"),
    Case(100, 100_000, 5, "uint8"),
    Case(100, 100_000, None, "float64", "flat"),
    Case(1000, 16, 3, "float64", "steep", "polars"),
    Case(1000, 128, None, "float32", "harmonic", "F"),
    Case(1000, 1000, 1, "float32", "flat"),
    Case(1000, 1000, None, "float64"),
    Case(1000, 10_000, 10, "float32", "steep"),
    Case(1000, 10_000, 100, "float64", "flat", "F"),
    Case(1000, 100_000, 1),
    Case(3000, 3000, 30, "float32", "clustered"),
    Case(3000, 3000, 300),
    Case(4000, 8000, 10, "float64", "harmonic", "F"),
    Case(10_000, 2, None, "float64"),
    Case(10_000, 64, 16, "uint8"),
    Case(10_000, 500, 50, "float64", "steep"),
    Case(10_000, 1000, 0.8, "float32", "clustered"),
    Case(10_000, 2000, 2, "float32", "steep"),
    Case(10_000, 2000, 20, "float32", "flat"),
    Case(50_000, 1500, 8, "float32", "clustered", "pandas"),
    Case(100_000, 8, None, "float64", "flat", "pandas"),
    Case(100_000, 100, 10, "float32", "harmonic", "F"),
    Case(100_000, 100, None, "float32", "steep"),
    Case(100_000, 784, 40, "uint8"),
    Case(100_000, 1000, 1),
    Case(1_000_000, 3, 2, "float64"),
    Case(1_000_000, 32, 4, "float32", "steep", "polars"),
    Case(1_000_000, 48, 6, "uint8", "clustered", "F"),
    Case(1_000_000, 64, None, "float32", "flat"),
    Case(10_000_000, 2, 1),
    Case(10_000_000, 6, 2, "float64", "harmonic", "F"),
]


def grid():
    """Every shape with every count and spectrum. Types and layouts rotate through them."""
    forms = itertools.cycle(
        itertools.product(["float32", "float64", "uint8"], ["C", "F", "pandas"])
    )
    rows, columns = [10**power for power in range(2, 8)], [2, 12, 128, 1000, 10_000, 100_000]
    for n, d in itertools.product(rows, columns):
        if n * d > MOST_VALUES:
            continue
        counts = [k for k in (1, 10, 100) if k < min(n, d)] + [None] * (min(n, d) <= 1000)
        for k, spectrum in itertools.product(counts, ["steep", "flat", "clustered", "harmonic"]):
            dtype, layout = next(forms)
            yield Case(n, d, k, dtype, spectrum, layout)


GRID = [pytest.param(case, marks=pytest.mark.thorough) for case in grid() if case not in SELECTION]


@pytest.fixture(scope="module", params=[*SELECTION, *GRID], ids=str)
def case(request):
    warm_up()
    return request.param


@pytest.fixture(scope="module")
def workload(case, quick):
    workload = case.build("", quick)
    workload.name = f"{workload.about}, {case.spectrum}, {case.layout}"
    return workload


@pytest.fixture(scope="module")
def data(case, workload):
    if case.layout in ("C", "F"):
        return np.asarray(workload.data, order=case.layout)
    columns = {f"x{index}": column for index, column in enumerate(workload.data.T.copy())}
    return pytest.importorskip(case.layout).DataFrame(columns)


@pytest.fixture(scope="module")
def model(workload, data):
    return xpca_fit(data, workload.k)


def test_fit(race, thorough, workload, data):
    others = [peer(DEFAULT, partial(sklearn_fit, data, workload.k))]
    race_solvers(race, SWEEP_FIT, workload, data, others, thorough, about="", target=1, rounds=2)


@pytest.mark.parametrize("call", ["fit_transform", "transform", "one row", "inverse_transform"])
def test_call(race, workload, data, model, call):
    k = workload.k
    if call == "fit_transform":
        contenders = [
            ours("xpca", lambda: xpca.PCA(k, progress=False).fit_transform(data)),
            peer("scikit-learn", lambda: PCA(k, random_state=0).fit_transform(data)),
        ]
        # `test_fit` holds these variances to the contract.
        error = workload.reference.scores_error
        keywords = {"contenders": contenders, "error": error, "must_be_accurate": False}
    elif call == "inverse_transform":
        keywords = row_call(model, call, model.transform(data))
    else:
        keywords = row_call(model, "transform", data[:1] if call == "one row" else data)
    facts = {"case": workload.name, "call": call}
    race(SWEEP_CALLS, f"{workload.name}: {call}", **keywords, facts=facts, target=1, rounds=2)


@pytest.mark.parametrize(
    "recipe",
    [Recipe(10_000_000, 16, 4), Recipe(1_000_000, 200, 20), Recipe(60_000, 2000, 8)],
    ids=lambda recipe: f"{recipe.n}x{recipe.d}",
)
def test_growth(race, quick, recipe):
    workload = recipe.build(f"{recipe.d:,} columns", quick)
    data, k = workload.data, workload.k
    tenths = np.array_split(data, 10)
    contenders = [
        ours("all rows", partial(xpca_fit, data, k)),
        baseline("ten fits of a tenth", lambda: [xpca_fit(x, k) for x in tenths], target=1 / 1.1),
    ]
    error = workload.reference.fit_error
    race(
        "Growth with the rows",
        workload.name,
        contenders,
        error=error,
        about=workload.about,
        rounds=2,
    )
