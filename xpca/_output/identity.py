"""Tell whether a value is the one that an earlier run saw."""

import hashlib
import pickle
from types import SimpleNamespace

import array_api_compat as compat
import numpy as np

from xpca._backend import Backend, to_numpy


def digest(value: object, protocol: int = 4) -> str:
    """A hash of anything picklable, which is the same in another process."""
    total = hashlib.sha256()
    pickler = _ByValue(SimpleNamespace(write=total.update), protocol)
    pickler.fast = True  # With a memo, the bytes would depend on which equal objects are shared.
    pickler.dump(value)
    return total.hexdigest()[:32]


class _ByValue(pickle.Pickler):
    """Only walks a value. Its bytes are never stored or loaded."""

    def persistent_id(self, obj: object) -> str | None:
        if isinstance(obj, Backend):
            return obj.name
        if isinstance(obj, type) or not compat.is_array_api_obj(obj):
            return None
        array = to_numpy(obj)
        entries = array.ravel("K").view(np.uint8)
        order = np.argsort(array.strides).tolist() if min(array.shape, default=0) > 1 else None
        return f"{array.dtype.str}{array.shape}{order}{hashlib.sha256(entries.data).hexdigest()}"
