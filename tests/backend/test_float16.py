"""The float16 product of each GPU backend. Expected values are NumPy's, in float64."""

import backends
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from xpca._backend import backend_of, to_numpy
from xpca._backend.gpu import GpuBackend

RNG = np.random.default_rng(0)
NORMAL = RNG.standard_normal((2500, 137))


@pytest.fixture(
    params=["torch", "jax", *(pytest.param(name, marks=pytest.mark.gpu) for name in backends.GPU)]
)
def library(request):
    if request.param in backends.GPU:
        yield backends.load(request.param)
    else:
        with backends.treated_as_gpu(request.param) as library:
            yield library


def sums_of(library, values, shift, roots=None, seed=0, view=lambda matrix: matrix):
    """What the product finds, and what is right, each column in units of its length."""
    values, shift = library.representable(values), library.representable(shift)
    tile = view(values).astype(np.float64) - shift
    tile *= 1 if roots is None else roots[:, None]
    lengths = np.sqrt((tile**2).sum(axis=0))
    lengths[lengths == 0] = 1
    probes = np.random.default_rng(1).standard_normal((len(lengths), 32)) / lengths[:, None]
    probes = probes.astype(np.float32)
    on_card = view(library.asarray(values))
    card = backend_of(on_card)
    if not card.has_tensor_cores:
        pytest.skip("this card has no tensor cores")
    with card.active():
        factors = None if roots is None else card.float64_backend.asarray(roots)
        found = card.low_precision.block_sums(
            on_card, card.asarray(shift), factors, card.asarray(probes), seed
        )
    weights = np.ones(len(tile)) if roots is None else roots
    right = weights @ tile, (tile**2).sum(axis=0), tile.T @ tile, tile.T @ (tile @ probes)
    return [
        (
            sums / lengths / np.linalg.norm(weights),
            squares / lengths**2,
            np.tril(scatter) / lengths / lengths[:, None],
            sketch / lengths[:, None],
        )
        for sums, squares, scatter, sketch in (map(to_numpy, found[:4]), right)
    ]


def assert_sums(found, right, scatter_error=1e-4, sum_error=3e-7):
    for ours, theirs, error in zip(
        found, right, (sum_error, sum_error, scatter_error, 3e-6), strict=True
    ):
        assert ours.dtype == np.float64
        assert np.abs(ours - theirs).max() <= error * max(1, np.abs(theirs).max())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shift", ["row", "column"])
def test_far_out_columns_of_any_unit(library, shift, weighted):
    if shift == "row":
        shift = (1e4 * np.logspace(-12, 12, 137)).astype(np.float32)
        values = shift + NORMAL * shift / 1e4
    else:
        shift = (1e4 * NORMAL[:, :1]).astype(np.float32)
        values = shift + NORMAL
    roots = np.random.default_rng(2).integers(0, 5, len(values)) / 3 if weighted else None
    assert_sums(*sums_of(library, values.astype(np.float32), shift, roots))


@pytest.mark.parametrize("stored", ["bool", "uint8", "int16", "int64", "float16", "float64"])
def test_any_type(library, stored):
    values = np.floor(np.abs(40 * NORMAL)).astype(stored)
    shift = np.full(137, 1, "float32" if stored == "float16" else "float64")
    in_float64 = library.has_float64 and stored != "float16"
    assert_sums(*sums_of(library, values, shift), sum_error=4e-15 if in_float64 else 3e-7)


@pytest.mark.parametrize(
    "view",
    [lambda m: m.mT, lambda m: m[3:-5:2, 7:-2:3], lambda m: m[:, 4:5], lambda m: m[4:5, :]],
    ids=["columns", "strided", "one column", "one row"],
)
def test_any_layout(library, view):
    values = NORMAL[:700].astype(np.float32)
    rows, columns = view(values).shape
    found = sums_of(library, values, np.ones(columns, np.float32), view=view)
    assert_sums(*found, scatter_error=4e-3 / rows**0.5)


def test_a_block_of_many_tiles_and_panels(library, monkeypatch):
    values = np.tile(NORMAL[:1500], 5).astype(np.float32)
    monkeypatch.setattr(backend_of(library.asarray(values)), "tile_bytes", 2_000_000)
    assert_sums(*sums_of(library, values, values[0]))


def test_equal_values_round_both_ways(library):
    # Rounded to the nearest float16, 1 + 2⁻¹² is 1, and the first two columns would be parallel.
    values = np.ones((20_000, 3), np.float32)
    values[:10_000, 1] += 2**-11 - 2**-20
    values[10_000:, 0] = 0
    found, right = sums_of(library, values, np.zeros(3, np.float32))
    assert abs(found[2] - right[2]).max() < 2e-5


def test_an_outlier_far_beyond_float16s_range(library):
    values = NORMAL.astype(np.float32)
    values[1234, 5] = 1e12
    assert_sums(*sums_of(library, values, np.zeros(137, np.float32)), scatter_error=2e-4)


def test_the_seed_fixes_the_dither(library):
    values, shift = NORMAL[:300].astype(np.float32), np.zeros(137, np.float32)
    first, again, other = (sums_of(library, values, shift, seed=s)[0][2] for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert_allclose(first, other, atol=1e-3)
    assert (first != other).mean() > 0.4


@pytest.mark.parametrize("bad", [np.nan, np.inf, 3e38])
def test_bad_values_and_overflow_show(library, bad):
    values = NORMAL[:300].astype(np.float32)
    values[77, 5] = bad
    card = backend_of(on_card := library.asarray(values))
    with card.active(), np.errstate(all="ignore"):
        shift, probes = (card.asarray(np.ones(shape, np.float32)) for shape in (137, (137, 32)))
        found = card.low_precision.block_sums(on_card, shift, None, probes, 0)
    assert np.isfinite(to_numpy(found.sums)[5]) == np.isfinite(bad)
    assert not np.isfinite(to_numpy(found.squares)[5])


@pytest.mark.parametrize(
    ("capability", "multiply", "offered"),
    [
        ((7, 0), lambda a, b: a.astype("float32") @ b, True),
        ((6, 1), lambda a, b: a.astype("float32") @ b, False),
        ((9, 0), lambda a, b: (a @ b).astype("float32"), False),
        ((9, 0), lambda a, b: a[..., :-8].astype("float32") @ b[:, :-8], False),
        ((9, 0), None, False),
    ],
    ids=["V100", "no tensor cores", "float16 sums", "loses rows", "no product"],
)
def test_the_product_is_offered_only_where_it_is_right(capability, multiply, offered):
    card = GpuBackend(np, "cpu", capability, 80 << 30)
    if multiply:
        card.float16_matmul = multiply
    with np.errstate(all="ignore"):
        assert (card.low_precision is not None) == offered
