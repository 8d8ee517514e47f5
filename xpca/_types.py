"""Names for the kinds of value that every layer passes around."""

from typing import Any, Literal, TypeAlias

Array: TypeAlias = Any
"""An array of any Array API library. The standard has no type for this yet."""

Float: TypeAlias = Literal["float32", "float64"]
"""A result type, by a name that every library shares."""

Products: TypeAlias = Literal["bfloat16", "float32", "float64"]
"""The type of the large products. "bfloat16" stands for tensor cores: float32 in memory and in
the sums, with operands rounded to bfloat16 or finer."""

EPSILON: dict[Products, float] = {"bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
STORED_AS: dict[Products, Float] = {
    "bfloat16": "float32",
    "float32": "float32",
    "float64": "float64",
}
BYTES: dict[Products, int] = {"bfloat16": 4, "float32": 4, "float64": 8}
