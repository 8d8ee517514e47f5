"""Names for the kinds of value that every layer passes around."""

from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
"""An array of any Array API library. The standard has no type for this yet."""

Float: TypeAlias = Literal["float32", "float64"]
"""A result type, by a name that every library shares."""

EPSILON: dict[Float, float] = {"float32": 2.0**-23, "float64": 2.0**-52}
BYTES: dict[Float, int] = {"float32": 4, "float64": 8}
