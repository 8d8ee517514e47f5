"""Where work goes, and what a user without a GPU is told."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from xpca._backend import CPU
from xpca._backend.cuda import discovery as cuda
from xpca._backend.gpu import GpuBackend
from xpca._cli import main
from xpca._fit import placement
from xpca._fit.placement import resolved_device
from xpca._sources import Layout, open_source
from xpca._sources.device import placement as names

SMALL = Layout(10_000, 100, "float32", 400)
LARGE = Layout(20_000_000, 4096, "float32", 16_384)


def backend_for(layout, device, count):
    return names.backend_for(layout, resolved_device(device, count))


def card_named(name, capability=(9, 0)):
    return GpuBackend(np, name, capability, 80 << 30)


@pytest.fixture
def install(monkeypatch):
    """Puts a module in CuPy's place. None makes its import fail."""

    def install(module):
        monkeypatch.setitem(sys.modules, "cupy", module)
        cuda.card_count.cache_clear()

    yield install
    cuda.card_count.cache_clear()


def cupy_with(driver=13000, cards=1, version="14.2.0"):
    def count():
        if not cards:
            raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return cards

    facts = {"name": b"NVIDIA H100", "major": 9, "minor": 0, "totalGlobalMem": 80 * 10**9}
    runtime = SimpleNamespace(
        CUDARuntimeError=RuntimeError,
        driverGetVersion=lambda: driver,
        runtimeGetVersion=lambda: 13020,
        getDeviceCount=count,
        getDeviceProperties=lambda index: facts,
    )
    return SimpleNamespace(__version__=version, cuda=SimpleNamespace(runtime=runtime))


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        (None, "CuPy is not installed"),
        (cupy_with(version="13.6.0"), "13.6.0 is older than 14"),
        (cupy_with(driver=0), "no NVIDIA driver"),
        (cupy_with(cards=0), "no CUDA-capable device"),
    ],
)
def test_a_missing_gpu_is_an_error_with_the_install_command(install, cupy, cause):
    install(cupy)
    with pytest.raises(RuntimeError, match=f'{cause}.*pip install "cupy-cuda13x'):
        open_source(np.eye(3), device="cuda")
    assert backend_for(LARGE, "auto", 64) is CPU
    listing = CliRunner().invoke(main, ["devices"])
    assert listing.exit_code == 0
    for fact in ("thread", "BLAS", cause, "pip install"):
        assert fact in listing.output


def test_a_card_that_is_not_there_is_named(install):
    install(cupy_with(cards=2))
    with pytest.raises(RuntimeError, match=r"no GPU cuda:2\. Choose from cuda:0, cuda:1"):
        backend_for(SMALL, "cuda:2", 5)


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA"])
def test_an_unknown_device_lists_the_choices(device):
    with pytest.raises(ValueError, match="'cpu', 'cuda', 'cuda:N' or 'auto'"):
        backend_for(SMALL, device, 5)


def test_devices_lists_each_card(install, monkeypatch):
    install(cupy_with(cards=2))
    monkeypatch.setattr(cuda, "_backend", lambda _: SimpleNamespace(free_bytes=lambda: 7 * 10**10))
    assert CliRunner().invoke(main, ["devices"]).output.splitlines()[-4:] == [
        "CuPy    14.2.0, for CUDA 13.2",
        "Driver  CUDA 13.0",
        "cuda:0  NVIDIA H100, compute capability 9.0, 70GB free of 80GB",
        "cuda:1  NVIDIA H100, compute capability 9.0, 70GB free of 80GB",
    ]


@pytest.mark.parametrize("layout", [SMALL, LARGE._replace(n_rows=None)])
def test_auto_does_not_look_for_a_gpu_for_a_small_job(monkeypatch, layout):
    monkeypatch.setattr(placement, "backend_named", pytest.fail)
    assert backend_for(layout, "auto", 10) is CPU


def test_auto_takes_a_gpu_for_a_large_job(monkeypatch):
    card = card_named("cuda:0")
    monkeypatch.setattr(placement, "backend_named", lambda name: card)
    assert backend_for(LARGE, "auto", None) is card
    assert backend_for(LARGE, None, None) is CPU


@pytest.mark.parametrize("device", [None, "auto", "cuda", "cuda:1"])
def test_data_on_a_gpu_stays_on_its_own(device):
    home = card_named("cuda:1")
    assert backend_for(SMALL._replace(home=home), device, 5) is home
