"""A field's coordinates are read as xarray reads them, and shards must share them."""

import numpy as np
import pytest

import xpca
from xpca._sources import open_source

xarray = pytest.importorskip("xarray")

DAYS = np.arange(2).astype("datetime64[D]").astype("datetime64[ns]")
FIELD = xarray.DataArray(
    np.random.default_rng(0).standard_normal((12, 2, 2, 3, 4)),
    {"day": DAYS, "lat": [-10.1, 0, 10.1], "lon": [0, 90, 180, 270]},
    ("time", "day", "member", "lat", "lon"),
    "sst",
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT", 2, 3])
def test_shards_on_different_grids_are_refused(tmp_path, form):
    is_zarr = isinstance(form, int)
    pytest.importorskip("zarr" if is_zarr else "netCDF4")
    paths = [tmp_path / f"{name}.{'zarr' if is_zarr else 'nc'}" for name in "ab"]
    for field, path in zip([FIELD, FIELD.sortby("lat", ascending=False)], paths, strict=True):
        field.to_zarr(path, zarr_format=form) if is_zarr else field.to_netcdf(path, format=form)
    for data in (FIELD, paths[0]):
        grid = open_source(xpca.Files(data, sample_axes=1)).layout.grid
        assert grid == "3 from -10.1 to 10.1 × 4 from 0 to 270"
    with pytest.raises(ValueError, match=r"b\.\w+ is on the grid 3 from 10\.1 to -10\.1"):
        xpca.PCA(2).fit(xpca.Files(paths, sample_axes=1))
