"""Peak memory of a fit and a transform of each format, on data ten times the size of the budget.

Each runs in a new process, whose heap holds no freed memory that it could reuse unseen.
"""

import math
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from scipy import sparse

from bench.cases.test_files import folder  # noqa: F401
from bench.harness import field_formats, formats
from xpca._bench.race import ours
from xpca._bench.workloads import cell_counts, generate

# ruff: noqa: F811
pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc"),
]
BUDGET = 64_000_000
FORMATS = {
    **formats.BINARY,
    "CSV": formats.TEXT["CSV"],
    **field_formats.DENSE,
    "Feather, one batch": field_formats.ONE_BATCH,
    "Parquet, repeated text": field_formats.REPEATED_TEXT,
    "PLINK": field_formats.PLINK,
    ".h5ad, dense": formats.SPARSE[".h5ad"],
    ".h5ad": formats.SPARSE[".h5ad"],
    "10x folder": field_formats.TENX,
}
# A small file of the same format comes first, which loads the libraries and compiles the kernels.
JOB = """
import re, sys, numpy, xpca
small, path, out, budget = sys.argv[1:]
def job(path):
    xpca.PCA(2, memory=budget).fit(path).transform(path, out=out)
def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
job(small)
xpca.PCA(2).fit(numpy.random.default_rng(0).standard_normal((60_000, 128), "f4").cumsum(axis=1))
with open("/proc/self/clear_refs", "w") as file:
    file.write("5")
before = status("VmRSS")
job(path)
print(status("VmHWM") - before)
"""


def a_tenth_of_the_data(name, size):
    """Rows that take about `size` bytes once they are decoded."""
    if name in (".h5ad", "10x folder"):
        return cell_counts(size // (100 * 12), 500, 100).astype(np.float64)
    if name == "PLINK":  # Large both ways, with three populations.
        random, width = np.random.default_rng(0), math.isqrt(size)
        frequencies = random.uniform(0.1, 0.9, (3, width))[np.arange(size // 4 // width) % 3]
        return random.binomial(2, frequencies).astype(np.int8)
    if name == "Parquet, repeated text":
        return generate(size // 1000, 3, "float32")
    return generate(size // (1024 if name == "CSV" else 512), 128, "float32")


@pytest.mark.parametrize("name", FORMATS)
def test_peak_memory(race, quick, folder, name):
    form = FORMATS[name]
    pytest.importorskip(form.library)
    part = a_tenth_of_the_data(name, 500_000 if quick else BUDGET)
    stack = partial(sparse.vstack, format="csr") if sparse.issparse(part) else np.vstack
    small, path = folder / f"small{form.ending}", folder / f"data{form.ending}"
    form.write(small, part[:500])
    form.write(path, stack([part] * 10))
    command = [sys.executable, "-c", JOB, small, path, folder / "scores.parquet", str(BUDGET)]
    contender = ours("xpca", partial(subprocess.check_output, command), once=True)
    about = f"{10 * part.shape[0]:,} × {part.shape[1]:,}, under {BUDGET // 10**6} MB"
    record, results = race("Memory by format", name, [contender], rounds=1, about=about)
    record.ours.peak_bytes = int(results["xpca"])
    assert record.ours.peak_bytes <= BUDGET
