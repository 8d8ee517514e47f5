"""Work that could hold a copy of the data, or a matrix over its rows, stays within `memory`."""

import numpy as np
from allocations import peak_bytes
from matplotlib.figure import Figure

import xpca
from xpca._bench import workloads


def test_imputing_keeps_no_filled_copy():
    data = workloads.generate(40_000, 50, "float64")
    data[np.random.default_rng(0).random(data.shape) < 0.1] = np.nan
    model = xpca.PCA(3, missing="impute", memory="6MB")
    assert peak_bytes(lambda: model.fit(data)) < 6e6 < data.nbytes / 2


def test_kernel_pca_keeps_no_matrix():
    data = workloads.generate(4000, 20, "float64")
    model = xpca.KernelPCA(5, kernel="rbf", memory="20MB")
    assert peak_bytes(lambda: model.fit(data).transform(data)) < 20e6


def test_a_density_keeps_no_scores():
    data = workloads.generate(1_500_000, 2, "float64")
    model, ax, scores = xpca.PCA(memory="4MB").fit(data), Figure().subplots(), xpca.plot.scores
    assert peak_bytes(lambda: scores(model, data, ax=ax)) < data.nbytes / 2
