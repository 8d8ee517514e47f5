"""Fits on a GPU, at ten times the longer side of the CPU's workloads.

With --quick the same code also runs with the CPU in the card's place, so that CI exercises it.
"""

from functools import partial

import backends
import numpy as np
import pytest

from bench.harness.fits import race_fits, xpca_fit
from bench.harness.tuning import tuned_randomized
from xpca._bench import gpu
from xpca._bench.gpu_peers import gpu_peers, sklearn_gpu_fit
from xpca._bench.machine import HOST
from xpca._bench.peers import is_partial_count, torch_peer
from xpca._bench.race import baseline, ours, variant
from xpca._bench.records import GPU_FIT
from xpca._bench.workloads import DENSE, Workload

COPIES = 3  # The matrix, and the copies that peers make of it.
COPY_BYTES = 1 << 28


@pytest.fixture(params=[pytest.param("card", marks=pytest.mark.gpu), "rehearsal"])
def device(request, quick):
    if request.param == "card":
        backends.load("cupy")
        if quick:
            gpu.current().product_side = 256
        return gpu.current()
    if not quick:
        pytest.skip("the rehearsal on the CPU needs --quick")
    return HOST


def enlarged(name, quick, room):
    recipe = DENSE[name].scaled(10)
    if not quick and recipe.n * recipe.d * np.dtype(recipe.dtype).itemsize > room:
        pytest.skip("too little memory")
    return recipe.build(name, quick)


@pytest.mark.parametrize("name", DENSE)
def test_resident(race, quick, device, name):
    host = enlarged(name, quick, min(device.free_bytes() / COPIES, HOST.free_bytes()))
    workload = Workload(name, device.upload(host.data), host.k)
    fit = partial(xpca_fit, workload.data, workload.k)
    contenders = [
        ours("xpca", fit),
        *(variant(f"xpca, {p} precision", partial(fit, precision=p)) for p in ("full", "mixed")),
        *gpu_peers(workload),
    ]
    if is_partial_count(workload):
        contenders += [torch_peer(workload), *tuned_randomized(workload, sklearn_gpu_fit)]
    race_fits(race, GPU_FIT, workload, contenders, device, target=2)


@pytest.mark.parametrize("streamed", [False, True], ids=["kept", "streamed"])
@pytest.mark.parametrize("name", ["tall", "embeddings"])
def test_from_host(race, quick, device, name, streamed):
    """A budget of a quarter of the data stands for a card that is too small for it."""
    host = enlarged(name, quick, min(device.free_bytes(), HOST.free_bytes()) / 2)
    memory = max(host.data.nbytes // 4, 32 << 20) if streamed else None
    sample = min(host.data.nbytes, COPY_BYTES)
    contenders = [
        ours("xpca", partial(xpca_fit, host.data, host.k, device=device.name, memory=memory)),
        baseline("pinned copy", device.uploader(sample), target=0.8),
    ]
    judged = Workload(
        f"{name}, {'streamed' if streamed else 'kept on the card'}", host.data, host.k
    )
    record = race_fits(race, "Fit on the GPU from host memory", judged, contenders, device)
    transfers = record.ours.passes if streamed else 1
    copy = record.named("pinned copy")
    copy.seconds *= transfers * host.data.nbytes / sample
    copy.note = f"scaled to {transfers} × the data"
