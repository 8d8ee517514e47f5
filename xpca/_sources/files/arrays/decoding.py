"""Packed and masked values, as the CF conventions define them and as xarray reads them."""

from __future__ import annotations

from base64 import b64decode
from typing import Any, NamedTuple

import numpy as np

from xpca._sources.files.errors import FileError

# What netCDF leaves in floats that were never written, unless the variable names its own value.
_UNWRITTEN = 9.969209968386869e36


class Decoding(NamedTuple):
    dtype: np.dtype
    missing: tuple[np.generic, ...]
    scale: np.generic | None
    offset: np.generic | None
    integers_as: np.dtype | None
    """Classic netCDF has no unsigned types, and marks signed ones that stand for them."""
    attributes: tuple[str, ...]

    def __call__(self, stored: np.ndarray) -> np.ndarray:
        """The decoded values, which may overwrite the stored ones."""
        numbers = stored if self.integers_as is None else stored.view(self.integers_as)
        values = numbers.astype(self.dtype, copy=False)
        for mark in self.missing:
            np.putmask(values, stored == mark, np.nan)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values


def decoding_of(array: Any) -> Decoding | None:
    """How to turn the stored values of an HDF5, Zarr or netCDF array into what they mean."""
    attrs, stored = getattr(array, "attrs", {}), np.dtype(array.dtype)
    if stored.kind not in "iuf":
        return None
    names = ("scale_factor", "add_offset", "_FillValue", "missing_value")
    given = {name: attrs[name] for name in names if name in attrs}
    if hasattr(array, "store"):
        given |= _zarr_fill_value(array)
    given = {name: _numbers(name, value) for name, value in given.items()}
    scale, offset = (_single(name, given.get(name)) for name in names[:2])
    missing = [mark for name in names[2:] for mark in given.get(name, ()) if not np.isnan(mark)]
    if stored.kind == "f":  # A mark in float64 equals no float32 value.
        is_netcdf = "DIMENSION_LIST" in attrs or hasattr(array, "dimensions")
        missing += [_UNWRITTEN] if is_netcdf and "_FillValue" not in given else []
        missing = [stored.type(mark) for mark in missing if abs(mark) <= np.finfo(stored).max]
    kind = {"true": "u", "false": "i"}.get(text_of(attrs.get("_Unsigned", "")).lower())
    integers_as = None
    if kind and stored.kind in "iu" and kind != stored.kind:
        integers_as = np.dtype(stored.str.replace(stored.kind, kind))
        missing = [np.asarray(mark).astype(stored)[()] for mark in missing]
    if not missing and scale is None and offset is None and integers_as is None:
        return None
    attributes = (*given, *["_Unsigned"] * (integers_as is not None))
    dtype = _decoded_type(stored, scale, offset)
    return Decoding(dtype, tuple(missing), scale, offset, integers_as, attributes)


def text_of(value: object) -> str:
    """HDF5 gives text as bytes or as a string, by how it was written."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _zarr_fill_value(array: Any) -> dict[str, object]:
    """xarray keeps the value in the array's own field in Zarr 2, and in base64 in Zarr 3."""
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value is not None:
        return {"_FillValue": array.fill_value}
    if isinstance(mark := array.attrs.get("_FillValue"), str) and mark.endswith("="):
        return {"_FillValue": np.frombuffer(b64decode(mark), "<f8")}
    return {}


def _numbers(name: str, value: object) -> np.ndarray:
    numbers = np.ravel(np.asarray(value))
    try:
        return numbers if numbers.dtype.kind in "iuf" else numbers.astype(float)
    except (TypeError, ValueError):
        raise FileError(f"Its {name} is {value!r}, not a number. Correct the file.") from None


def _single(name: str, numbers: np.ndarray | None) -> np.generic | None:
    if numbers is not None and len(numbers) != 1:
        raise FileError(f"Its {name} has {len(numbers)} values, not one. Save it decoded.")
    return None if numbers is None else numbers[0]


def _decoded_type(
    stored: np.dtype, scale: np.generic | None, offset: np.generic | None
) -> np.dtype:
    """float32 where it holds the stored values and the file computes in it, else float64."""
    types = [number.dtype for number in (scale, offset) if number is not None]
    return np.result_type(np.float32, stored, *types)
