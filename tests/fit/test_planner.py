"""The route that each shape, source and device should take. No data is read."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from xpca._backend import Backend, Rates
from xpca._backend.budget import Budget, parse_size
from xpca._backend.low_precision import LowPrecision
from xpca._fit.planner import Planner
from xpca._options import Options
from xpca._sources import Layout, Resources


class Product(LowPrecision):
    block_sums = None

    def __init__(self, name, flops, entry_seconds, n_probes=0):
        vars(self).update(name=name, flops=flops, entry_seconds=entry_seconds, n_probes=n_probes)

    def is_exact_for(self, itemsize):
        return self.name == "int16" and itemsize == 1


class Device(Backend):
    low_precision = None

    def __init__(self, is_host, rates, low_precision=None):
        super().__init__(np, "test")
        self.is_host, self.rates, self.low_precision = is_host, rates, low_precision

    def free_bytes(self):
        return 64 << 30


# Fixed rates, so that the table doesn't depend on the machine that runs it.
TWO_CORES = Rates({"float32": 4e11, "float64": 2e11}, 3.2e10, 8e-11, 2e-6)
DEVICES = {
    "x86": Device(True, TWO_CORES, Product("int16", 8e11, 6e-11)),
    "arm": Device(True, TWO_CORES),
    "h100": Device(
        False,
        Rates({"float32": 5e13, "float64": 5e13}, 2.5e12, 4e-12, 2e-5),
        Product("float16", 3e14, 7e-12, 32),
    ),
    "rtx4090": Device(
        False,
        Rates({"float32": 5e13, "float64": 1.2e12}, 9e11, 2e-11, 2e-5),
        Product("float16", 8e13, 1.5e-11, 32),
    ),
}


class Data(NamedTuple):
    """As much of a source as the planner looks at."""

    layout: Layout
    resources: Resources
    has_transpose: bool
    weights = None
    buffer_bytes = 0

    def transposed(self):
        n_rows, n_columns, _, row_bytes, *_ = layout = self.layout
        turned = layout._replace(
            n_rows=n_columns, n_columns=n_rows, row_bytes=row_bytes * n_rows / n_columns
        )
        return self._replace(layout=turned) if self.has_transpose else None


def route_for(device, shape, dtype, source, memory=None, **options):
    (n_rows, width), itemsize, backend = shape, np.dtype(dtype).itemsize, DEVICES[device]
    layout = Layout(
        None if source == "text" else n_rows,
        width,
        "float32" if dtype == "float32" else "float64",
        width * (0.08 if source == "sparse" else itemsize),
        density=0.01 if source == "sparse" else None,
        integer_bytes=itemsize * (dtype == "uint8"),
        read_seconds=width * {"parquet": 1e-8, "text": 1e-7}.get(source, 0),
    )
    resources = Resources(backend, Budget(backend, memory and parse_size(memory)))
    data = Data(layout, resources, has_transpose=source in ("array", "sparse"))
    route = Planner(data, Options(**options), layout.n_rows).first()
    precision = backend.low_precision.name if route.arithmetic.low else route.arithmetic.dtype
    return f"{route.solver.name} {'gram' if route.gram else 'covariance'} {precision}"


@pytest.mark.parametrize(
    ("device", "shape", "dtype", "source", "count", "expected"),
    [
        ("x86", (150, 4), "float32", "array", None, "eigh covariance float64"),
        ("x86", (20, 200), "float64", "array", 5, "svd covariance float64"),
        ("x86", (2_000_000, 64), "float32", "array", 10, "eigh covariance int16"),
        ("x86", (200_000, 1024), "float32", "array", 64, "eigh covariance int16"),
        ("x86", (200_000, 768), "uint8", "array", 40, "eigh covariance int16"),
        # Too few rows for the rounding to average out.
        ("x86", (3000, 768), "float32", "array", 200, "eigh covariance float32"),
        # The covariance is promised to partial_fit, so it must be right in float64.
        ("x86", (2_000_000, 200), "float64", "array", 10, "eigh covariance float64"),
        ("x86", (400_000, 1024), "float64", "array", 100, "eigh covariance int16"),
        ("x86", (1000, 1000), "float64", "array", None, "svd covariance float64"),
        ("x86", (20_000, 5000), "float32", "array", 50, "krylov covariance float32"),
        # Decoding is so slow that one pass wins.
        ("x86", (200_000, 5000), "float32", "parquet", 50, "eigh covariance int16"),
        ("x86", (100_000, 300), "float64", "text", 10, "eigh covariance float64"),
        ("x86", (1000, 100_000), "float32", "array", 50, "eigh gram int16"),
        ("x86", (20_000, 100_000), "float32", "array", 10, "krylov gram float32"),
        ("x86", (300, 100_000), "float32", "parquet", None, "svd covariance float64"),
        ("x86", (100_000, 20_000), "float32", "sparse", 50, "krylov covariance float32"),
        ("x86", (20_000, 3000), "float32", "array", "mle", "eigh covariance float32"),
        ("arm", (2_000_000, 16), "float32", "array", 4, "eigh covariance float64"),
        ("arm", (200_000, 1024), "float32", "array", 64, "eigh covariance float32"),
        ("h100", (2_000_000, 1024), "float32", "array", 64, "eigh covariance float16"),
        ("h100", (100_000, 512), "float32", "array", 32, "eigh covariance float16"),
        ("h100", (50_000, 384), "float32", "array", 64, "eigh covariance float16"),
        ("h100", (100_000, 30_000), "float32", "array", 20, "krylov covariance float32"),
        ("rtx4090", (150, 4), "float32", "array", None, "eigh covariance float32"),
        ("rtx4090", (2_000_000, 1024), "float32", "array", 64, "eigh covariance float16"),
        ("rtx4090", (2_000_000, 1024), "float64", "array", 32, "eigh covariance float16"),
    ],
)
def test_the_default_route(device, shape, dtype, source, count, expected):
    assert route_for(device, shape, dtype, source, n_components=count) == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"precision": "full"}, "eigh covariance float32"),
        ({"precision": "full", "tol": 1e-7}, "eigh covariance float64"),
        ({"solver": "svd"}, "svd covariance float64"),
        ({"solver": "gradient", "precision": "mixed"}, "gradient covariance float32"),
        ({"memory": "25MB"}, "krylov covariance float32"),
        ({"memory": "14MB"}, "gradient covariance float32"),
    ],
)
def test_options_change_the_route(options, expected):
    shape = (200_000, 1024)
    assert route_for("x86", shape, "float32", "array", n_components=64, **options) == expected


def test_a_direct_route_loses_where_only_one_worker_fits(monkeypatch):
    monkeypatch.setattr(Device, "threads", 2)
    route = partial(route_for, "arm", (2000, 100_000), "float32", "array", n_components=80)
    assert route() == route(memory="250MB", solver="eigh") == "eigh gram float32"
    assert route(memory="250MB") == "krylov gram float32"


def test_a_job_that_cannot_fit_is_refused_with_the_size():
    with pytest.raises(MemoryError, match=r"Set memory to [\d.]+GB or more, or use solver='auto'"):
        route_for("x86", (10**6, 20_000), "float32", "array", memory="1GB", solver="eigh")
