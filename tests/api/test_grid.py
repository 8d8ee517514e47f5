"""A model refuses a field whose grid is not the one that it was fitted on."""

import pickle

import numpy as np
import pytest

import xpca

xarray = pytest.importorskip("xarray")

FIELD = xarray.DataArray(
    np.random.default_rng(0).standard_normal((12, 3, 4)),
    {"lat": [-10.1, 0, 10.1], "lon": [0, 90, 180, 270]},
    ("time", "lat", "lon"),
)
OTHERS = [
    FIELD[:, ::-1],
    FIELD.transpose("time", "lon", "lat"),
    FIELD.roll(lon=2, roll_coords=True),
]


def rows(field):
    return xpca.Files(field, sample_axes=1)


@pytest.mark.parametrize("fit", [xpca.PCA(2).fit, xpca.PCA(2).partial_fit, xpca.KernelPCA(2).fit])
def test_another_grid_is_refused(fit):
    model = pickle.loads(pickle.dumps(fit(rows(FIELD))))
    for other in OTHERS:
        with pytest.raises(ValueError, match=r"fitted on 3 from -10\.1 to 10\.1 × 4 from 0 to 270"):
            model.transform(rows(other))
    rounded = FIELD.assign_coords(lat=FIELD.lat.astype("float32")).rename(lat="latitude")
    bare = FIELD.values.reshape(12, -1)
    np.testing.assert_allclose(model.transform(rows(rounded)), model.transform(bare))


def test_rows_of_another_grid_are_not_added():
    pca = xpca.PCA(2).partial_fit(rows(FIELD))
    with pytest.raises(ValueError, match="grid"):
        pca.partial_fit(rows(OTHERS[0]))
    with pytest.raises(ValueError, match="grid"):
        pca.merge(xpca.PCA(2).partial_fit(rows(OTHERS[0])))
