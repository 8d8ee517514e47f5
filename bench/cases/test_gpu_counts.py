"""What a default fit asks of a card, as the stand-in for CUDA counts it. Run `make test-cuda`."""

import backends
import pytest

import xpca
from xpca._backend import backend_of
from xpca._bench.reference import Reference
from xpca._bench.workloads import generate

pytestmark = pytest.mark.gpu

ON_THE_CARD = ("kernel", "library", "copy")


@pytest.fixture
def count(capsys):
    """Fits float32 data that has an offset. Prints the counts, and gives them."""
    counting = backends.counting()

    def count(n, d, k):
        data = generate(n, d) + 100
        resident = backends.load("cupy").asarray(data)
        assert backend_of(resident).low_precision  # Its first-use check is no part of a fit.
        with counting() as record:
            pca = xpca.PCA(k).fit(resident)
        assert pca.report_.converged
        Reference(data).check_contract(pca)
        totals, passes = record.totals(), pca.report_.passes
        flops = sum(value for name, value in totals.items() if name.endswith(" flops"))
        # The counters see cuBLAS only. Each of these kernels multiplies the data by 32 columns.
        fused = any(work.name == "round_columns" for work in record)
        flops += fused * 2 * 64 * data.size
        moved = sum(totals.get(f"{kind} bytes", 0) for kind in ON_THE_CARD)
        counts = {
            "passes": passes,
            "bytes a pass": moved / data.nbytes / passes,
            "calls a pass": sum(totals.get(kind, 0) for kind in ON_THE_CARD) / passes,
            "on tensor cores": totals.get("float16 flops", 0) / flops,
        }
        with capsys.disabled():
            figures = ", ".join(f"{name} {value:.3g}" for name, value in counts.items())
            print(f"\n{n:,} × {d:,}, k = {k}: {figures}")
        return counts

    return count


def test_a_tall_fit_is_one_pass_on_tensor_cores(count):
    counts = count(100_000, 512, 32)
    assert counts["passes"] == 1
    assert counts["bytes a pass"] <= 4.5
    assert counts["on tensor cores"] >= 0.8


def test_an_iterative_fit_moves_few_bytes_in_few_calls(count):
    counts = count(10_000, 3000, 20)
    assert counts["bytes a pass"] <= 3.5
    assert counts["calls a pass"] <= 40
