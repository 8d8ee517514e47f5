"""Find a card through CuPy, or say what is missing. Importing this module doesn't import CuPy."""

import re
from functools import cache
from types import ModuleType
from typing import NamedTuple

from xpca._backend.base import Backend
from xpca._errors import InputError, Message, Option

_OLDEST_CUPY = 14
_OLDEST_CARD_FOR_CUDA_13 = (7, 5)
_INSTALL = (
    'pip install "cupy-cuda13x[ctk]" ("cupy-cuda12x[ctk]" if nvidia-smi shows CUDA version 12, '
    "or for a V100, GTX 10xx or older card)"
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
        raise InputError(
            Option("device"), f" must be 'cpu', 'cuda', 'cuda:N' or 'auto', not {device!r}."
        )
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
        raise _no_gpu("CuPy finds no NVIDIA driver", f"Install the driver and run {_INSTALL}")
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        remedy = f"Check nvidia-smi and CUDA_VISIBLE_DEVICES, and match the driver with {_INSTALL}"
        raise _no_gpu(str(error), remedy) from error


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
    free, total = _backend(index).free_bytes(), facts["totalGlobalMem"]
    return CardSummary(facts["name"].decode(), _capability(index), free, total)


def _cupy() -> ModuleType:
    try:
        import cupy
    except ImportError as error:
        # CuPy wraps the cause in a page of advice.
        broken = f"is installed but doesn't load ({error.__cause__ or error})"
        problem = "is not installed" if error.name == "cupy" else broken
        raise _no_gpu(f"CuPy {problem}", f"Run {_INSTALL}") from error
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        cause = f"CuPy {cupy.__version__} is older than {_OLDEST_CUPY}"
        raise _no_gpu(cause, f"Uninstall it and run {_INSTALL}")
    return cupy


@cache
def _backend(index: int) -> Backend:
    runtime, lead = _cupy().cuda.runtime, f"CuPy can't use cuda:{index}"
    try:
        from xpca._backend.cuda.backend import CudaBackend

        card = CudaBackend(index)
        card.load_libraries()
    except Exception as error:  # CuPy's errors for a missing library or compiler share no base.
        remedy = f"Check nvidia-smi, and if a CUDA library is missing, run {_INSTALL}"
        if runtime.runtimeGetVersion() >= 13_000 and _capability(index) < _OLDEST_CARD_FOR_CUDA_13:
            remedy = 'CUDA 13 dropped this card: replace cupy-cuda13x with "cupy-cuda12x[ctk]"'
        raise _no_gpu(str(error).strip(), remedy, lead) from error
    return card


def _capability(index: int) -> tuple[int, int]:
    facts = _cupy().cuda.runtime.getDeviceProperties(index)
    return facts["major"], facts["minor"]


def _no_gpu(cause: str, remedy: str, lead: str = "No GPU can be used") -> NoGpuError:
    return NoGpuError(Message(f"{lead}: {cause}. {remedy}, or use ", Option("device", "cpu"), "."))
