"""What a card does under any library, with array-api-strict and PyTorch's CPU standing in."""

import numpy as np
import pytest

from xpca._backend import backend_of, card, to_numpy
from xpca._backend.card import Card, nominal_rates

strict = pytest.importorskip("array_api_strict")

TILE = np.random.default_rng(0).standard_normal((300, 600))


def strict_card(capability=(9, 0), kind=Card):
    return kind(strict, strict.Device("device1"), capability, 80 << 30)


@pytest.mark.parametrize("size", [1, 256, 257, 600])
def test_panels_add_up_to_the_scatter(size):
    backend = strict_card()
    first, second = TILE[:200, :size], TILE[200:, :size]
    total = backend.add_scatter(None, backend.asarray(first), "float64")
    total = backend.add_scatter(total, backend.asarray(second), "float64", sign=-1.0)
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
    h100, rtx4090, t4 = (nominal_rates(version).flops for version in [(9, 0), (8, 9), (7, 5)])
    assert h100["float64"] == h100["float32"] < h100["bfloat16"]
    assert rtx4090["float64"] < rtx4090["float32"] / 30
    assert t4["bfloat16"] == t4["float32"]


class Miscounting(Card):
    def matmul(self, left, right, products):
        return super().matmul(left, right, products) * 1.02


class Refusing(Card):
    def matmul(self, left, right, products):
        raise RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")


@pytest.mark.parametrize(
    ("passed", "capability", "kind", "expected"),
    [
        (True, (8, 0), Card, True),
        (False, (9, 0), Card, False),
        (True, (7, 5), Card, False),
        (True, (9, 0), Miscounting, False),
        (True, (9, 0), Refusing, False),
    ],
)
def test_when_auto_takes_tensor_cores(monkeypatch, passed, capability, kind, expected):
    monkeypatch.setattr(card, "MIXED_HAS_PASSED_ON_A_GPU", passed)
    assert strict_card(capability, kind).mixed_by_default is expected


def test_pytorch_products_ignore_a_lowered_precision_and_autocast():
    torch = pytest.importorskip("torch")
    tile = torch.asarray(TILE, dtype=torch.float32)
    backend, before = backend_of(tile), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"), backend.active():
            product = backend.transposed_times(tile, tile, "float32")
            assert (tile.mT @ tile).dtype == torch.float32
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision(before)
    np.testing.assert_allclose(to_numpy(product), TILE.T @ TILE, atol=1e-3)
