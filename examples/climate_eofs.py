"""The empirical orthogonal functions (EOFs) of a netCDF field, with land left out.

    python climate_eofs.py temperatures.nc sst

The variable has the dimensions time, lat and lon, and no values over land. Needs xarray
and netCDF4.
"""

import sys

import numpy as np
import xarray

import xpca

field = xarray.open_dataset(sys.argv[1])[sys.argv[2]].transpose("time", "lat", "lon")
is_sea = field.isel(time=0, drop=True).notnull()
area = is_sea * np.cos(np.deg2rad(field.lat)).clip(0)

pca = xpca.PCA(4, feature_weight=area.values.ravel())
time_series = pca.fit_transform(xpca.Files(field, sample_axes=1))
maps = pca.components_.reshape(-1, *area.shape)
eofs = xarray.DataArray(maps, area.coords, ("mode", *area.dims)).where(is_sea)
print("Share of the variance:", np.round(pca.explained_variance_ratio_, 3))
