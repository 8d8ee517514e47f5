"""Find a card through CuPy, or say what is missing. Importing this module doesn't import CuPy."""

import re
from functools import cache
from typing import Any, NamedTuple

from xpca._backend.base import Backend

_OLDEST_CUPY = 14
_INSTALL = (
    'pip install "cupy-cuda13x[ctk]" (or "cupy-cuda12x[ctk]" if nvidia-smi shows CUDA version 12)'
)


class NoGpuError(RuntimeError, ImportError):
    """A GPU was asked for, and CuPy, the driver or the card is missing."""


class CardSummary(NamedTuple):
    model: str
    capability: tuple[int, int]
    free_bytes: int
    total_bytes: int


def cuda_backend(device: str) -> Backend:
    """The backend for "cuda:N", or for "cuda", which is CuPy's current device."""
    match = re.fullmatch(r"cuda(?::([0-9]+))?", device)
    if match is None:
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', not {device!r}.")
    count = card_count()
    index = _cupy().cuda.get_device_id() if match[1] is None else int(match[1])
    if index >= count:
        names = ", ".join(f"cuda:{other}" for other in range(count))
        raise NoGpuError(f"There is no GPU {device}. Choose from {names}.")
    return _backend(index)


@cache
def card_count() -> int:
    """How many cards CuPy can use, which is at least one."""
    runtime = _cupy().cuda.runtime
    if not runtime.driverGetVersion():
        raise NoGpuError(
            "No GPU can be used: CuPy finds no NVIDIA driver. Install the driver, or use "
            f"device='cpu'. CuPy has to match it: {_INSTALL}."
        )
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise NoGpuError(
            f"No GPU can be used: {error}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use "
            f"device='cpu'. CuPy has to match the driver: {_INSTALL}."
        ) from error


def versions() -> dict[str, str]:
    """Of CuPy, and of the CUDA that it was built for and that the driver supports."""
    cupy = _cupy()
    runtime = cupy.cuda.runtime
    built, driver = (
        f"CUDA {number // 1000}.{number % 1000 // 10}" if number else "none found"
        for number in (runtime.runtimeGetVersion(), runtime.driverGetVersion())
    )
    return {"CuPy": f"{cupy.__version__}, for {built}", "Driver": driver}


def card_summary(index: int) -> CardSummary:
    facts = _cupy().cuda.runtime.getDeviceProperties(index)
    model, capability = facts["name"].decode(), (facts["major"], facts["minor"])
    return CardSummary(model, capability, _backend(index).free_bytes(), facts["totalGlobalMem"])


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        # CuPy wraps the cause in a page of advice.
        broken = f"is installed but doesn't load ({error.__cause__ or error})"
        problem = "is not installed" if error.name == "cupy" else broken
        raise NoGpuError(
            f"No GPU can be used: CuPy {problem}. Run {_INSTALL}, or use device='cpu'."
        ) from error
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise NoGpuError(
            f"No GPU can be used: CuPy {cupy.__version__} is older than {_OLDEST_CUPY}. "
            f"Uninstall it and run {_INSTALL}, or use device='cpu'."
        )
    return cupy


@cache
def _backend(index: int) -> Backend:
    try:
        from xpca._backend.cuda.backend import CudaBackend

        card = CudaBackend(index)
        card.load_libraries()
    except (ImportError, RuntimeError) as error:
        raise NoGpuError(
            f"CuPy can't use cuda:{index}: {str(error).strip()}. If a CUDA library is missing, run "
            f"{_INSTALL}. Otherwise check nvidia-smi, or use device='cpu'."
        ) from error
    return card
