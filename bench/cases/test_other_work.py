"""Transforming rows, and fits with sample weights."""

from functools import partial

import numpy as np
import pytest

import xpca
from bench.harness.calls import row_call
from xpca._bench import workloads
from xpca._bench.fits import xpca_fit
from xpca._bench.race import baseline, ours
from xpca._bench.reference import WeightedReference
from xpca._bench.workloads import Recipe

TABLE = "Transform"


def test_transform(race, quick):
    workload = Recipe(250_002, 768, 64).build("transform", quick)
    data = workload.data
    model = xpca_fit(data, workload.k)
    call = row_call(model, "transform", data)
    call["contenders"].append(baseline("bare product", lambda: data @ model.components_.T))
    race(TABLE, workload.name, **call, data=data, about=workload.about, target=1.3, rounds=8)


def test_one_row(race):
    data = workloads.generate(2000, 768)
    call = row_call(xpca_fit(data, 64), "transform", data[:1])
    race(TABLE, "transform of one row", **call, about="768 to 64", target=1, rounds=8)


@pytest.mark.parametrize(
    "name", ["narrow", "tall", "images", pytest.param("square", marks=pytest.mark.thorough)]
)
def test_weights(race, quick, name):
    workload = workloads.dense(name, quick)
    data, k = workload.data, workload.k
    weights = np.random.default_rng(0).uniform(0.1, 2, len(data))
    contenders = [
        ours("weighted", lambda: xpca.PCA(k, progress=False).fit(data, sample_weight=weights)),
        baseline("unweighted", partial(xpca_fit, data, k), target=1 / 1.3),
    ]
    error = WeightedReference(data, weights).fit_error
    race("Weights", name, contenders, error=error, data=data, about=workload.about, rounds=3)
