"""The values and arrays of a model file, each checked as it is read."""

from types import UnionType
from typing import Any, NamedTuple

import numpy as np

from xpca._output.archive import DamagedError


class Entries(NamedTuple):
    """A JSON object, and the arrays that belong to it."""

    values: dict[str, Any]
    arrays: dict[str, np.ndarray]
    prefix: str = ""
    """Starts the name of each of this section's arrays."""

    @property
    def kind(self) -> str:
        return self.value("kind", str | None) or "pca"

    def value(self, name: str, kind: type | UnionType) -> Any:
        require(isinstance(self.values.get(name), kind), self.prefix + name)
        return self.values.get(name)

    def has_array(self, name: str) -> bool:
        return self.prefix + name in self.arrays

    def array(
        self, name: str, *shape: int | None, finite: bool = True, float32: bool = False
    ) -> np.ndarray:
        """A float64 array, or a `float32` one if allowed. None in `shape` is any length."""
        name = self.prefix + name
        require(name in self.arrays, name)
        array = np.asarray(self.arrays[name])
        require(array.dtype.kind == "f" and array.itemsize in ((4, 8) if float32 else (8,)), name)
        require(array.ndim == len(shape), name)
        require(
            all(size in (None, got) for size, got in zip(shape, array.shape, strict=True)), name
        )
        extremes = (array.min(initial=0), array.max(initial=0))
        require(not finite or bool(np.isfinite(extremes).all()), name)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def section(self, name: str) -> "Entries":
        """The JSON object `name`, with the arrays called `name/...`."""
        return Entries(self.value(name, dict), self.arrays, f"{self.prefix}{name}/")

    def add_section(self, name: str, section: "Entries") -> None:
        self.values[name] = section.values
        self.arrays.update({f"{name}/{key}": array for key, array in section.arrays.items()})


def require(condition: bool, entry: str) -> None:
    if not condition:
        raise DamagedError(f"its entry {entry!r} is missing or wrong")
