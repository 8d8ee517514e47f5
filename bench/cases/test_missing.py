"""A fit of data with gaps, judged by the filled values."""

from functools import partial

import numpy as np

import xpca
from xpca._bench.race import ours, peer, tuned

COMPONENTS, NOISE, MISSING = 10, 0.5, 0.1


def xpca_fill(data):
    return xpca.PCA(COMPONENTS, missing="impute", progress=False).fit(data).reconstruct(data)


def statsmodels_fill(data, **settings):
    from statsmodels.multivariate.pca import PCA

    return PCA(data, COMPONENTS, standardize=False, missing="fill-em", **settings).projection


def test_impute(race, quick):
    rng = np.random.default_rng(0)
    n, d = 2000 if quick else 40_000, 100
    axes = rng.standard_normal((COMPONENTS, d)) / np.sqrt(np.arange(1, COMPONENTS + 1))[:, None]
    truth = rng.standard_normal((n, COMPONENTS)) @ axes + rng.normal(0, 0.3, d)
    truth += rng.normal(0, NOISE, (n, d))
    gaps = rng.random((n, d)) < MISSING
    data = np.where(gaps, np.nan, truth)

    def error(filled):
        return np.sqrt(np.mean((filled - truth)[gaps] ** 2)) / NOISE - 1

    theirs = partial(statsmodels_fill, data)
    contenders = [
        ours("xpca", partial(xpca_fill, data)),
        peer("statsmodels fill-em", theirs, needs="statsmodels", once=True),
        tuned("statsmodels fill-em, eig", partial(theirs, method="eig"), needs="statsmodels"),
    ]
    about = f"{n:,} × {d}, float64, k = {COMPONENTS}, {MISSING:.0%} missing"
    record, _ = race(
        "Missing values",
        "fit and fill",
        contenders,
        error=error,
        limit=0.1,
        data=data,
        about=about,
        target=5,
        rounds=3,
    )
    assert record.ours.error == min(row.error for row in record.rows if row.error is not None)
