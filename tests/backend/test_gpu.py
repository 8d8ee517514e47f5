"""What a card does under any library, with array-api-strict standing in."""

import numpy as np
import pytest

from xpca._backend import to_numpy
from xpca._backend.gpu import GpuBackend, nominal_rates

strict = pytest.importorskip("array_api_strict")

TILE = np.random.default_rng(0).standard_normal((300, 600))


def strict_card(capability=(9, 0), kind=GpuBackend):
    return kind(strict, strict.Device("device1"), capability, 80 << 30)


@pytest.mark.parametrize("size", [1, 256, 257, 600])
def test_panels_add_up_to_the_scatter(size):
    backend = strict_card()
    first, second = TILE[:200, :size], TILE[200:, :size]
    total = backend.add_scatter(None, backend.asarray(first))
    total = backend.add_scatter(total, backend.asarray(second), sign=-1.0)
    expected = first.T @ first - second.T @ second
    np.testing.assert_allclose(to_numpy(backend.mirrored(total)), expected, atol=1e-10)


@pytest.mark.parametrize("size", [20, 280])
def test_leading_pairs_stay_on_the_card_wherever_they_are_solved(size):
    backend, matrix = strict_card(), TILE[:, :size].T @ TILE[:, :size]
    spectrum, vectors = backend.leading_eigh(backend.asarray(matrix), 3)
    assert backend.owns(vectors)
    np.testing.assert_allclose(spectrum[:3], np.linalg.svdvals(TILE[:, :size])[:3] ** 2)
    np.testing.assert_allclose(matrix @ to_numpy(vectors), to_numpy(vectors) * spectrum[:3])


def test_rates_tell_the_classes_of_card_apart():
    h100, rtx4090 = (nominal_rates(version).flops for version in [(9, 0), (8, 9)])
    assert h100["float64"] == h100["float32"]
    assert rtx4090["float64"] < rtx4090["float32"] / 30
