"""A card that CuPy can't use is told which build to install."""

import sys
from types import SimpleNamespace

import pytest

from xpca._backend.cuda import discovery


@pytest.mark.parametrize(("minor", "advice"), [(0, "CUDA 13 dropped this card"), (5, "nvidia-smi")])
def test_a_v100_is_sent_to_cuda_12_and_a_t4_is_not(monkeypatch, minor, advice):
    runtime = SimpleNamespace(
        runtimeGetVersion=lambda: 13_000,
        getDeviceProperties=lambda index: {"major": 7, "minor": minor},
    )
    cupy = SimpleNamespace(__version__="14.2.0", cuda=SimpleNamespace(runtime=runtime))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "xpca._backend.cuda.backend", None)
    with pytest.raises(discovery.NoGpuError, match=f"{advice}.*cupy-cuda12x"):
        discovery._backend.__wrapped__(0)
