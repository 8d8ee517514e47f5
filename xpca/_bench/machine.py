"""What the machine is, what it can do at best, and how much memory a call takes on it."""

import ctypes
import platform
import re
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from xpca import __version__
from xpca._backend import CPU

_PACKAGES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "torch",
    "jax",
    "dask",
    "dask-ml",
    "scanpy",
    "statsmodels",
)
_PROBE_SECONDS = 0.06


@dataclass(frozen=True)
class Ceilings:
    flops: dict[str, float]
    """Of a large matrix product, by float type."""
    bandwidth: float
    """Bytes read per second."""

    def floor(self, flops: float, nbytes: float, dtype: Any) -> float:
        """The least time for this much arithmetic and this much reading."""
        rate = self.flops["float64" if np.dtype(dtype) == np.float64 else "float32"]
        return max(flops / rate, nbytes / self.bandwidth)


class Host:
    """The CPU, as a place to time calls. `Gpu` is the same for a GPU."""

    name = "cpu"
    xp: Any = np
    product_side = 2048
    product_types: tuple[str, ...] = ("float32", "float64")

    def free_bytes(self) -> int:
        return CPU.free_bytes()

    def upload(self, data: np.ndarray) -> Any:
        return data

    def uploader(self, nbytes: int) -> Callable[[], object]:
        """A call that brings this many bytes to the device in the fastest way."""
        return np.ones(nbytes, np.uint8).copy

    def finish(self) -> None:
        """Wait for the work that a call has queued."""

    def settle(self) -> None:
        """Wait for idle thread pools to stop spinning: they would slow the next library down."""
        for _ in range(50):
            before = time.process_time()
            time.sleep(0.005)
            if time.process_time() - before < 0.001:
                return

    def busy_share(self) -> float:
        """The share of their time that as many threads as BLAS uses now wait for a core."""

        def waiting_share(values: np.ndarray) -> float:
            start, used = time.perf_counter(), time.thread_time()
            while (elapsed := time.perf_counter() - start) < _PROBE_SECONDS:
                np.sin(values, out=values)  # Releases the GIL, for about a millisecond.
            return 1 - (time.thread_time() - used) / elapsed

        self.settle()
        threads = _blas().get("num_threads", 1)
        with ThreadPoolExecutor(threads) as pool:
            return max(0.0, sum(pool.map(waiting_share, np.ones((threads, 300_000)))) / threads)

    def watch_memory(self) -> Callable[[], int | None]:
        """A function that gives the peak rise in resident memory from now on. It needs Linux."""
        if platform.libc_ver()[0] != "glibc":
            return lambda: None
        ctypes.CDLL(None).malloc_trim(0)  # Or a call would reuse freed pages unseen.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _peak_resident_bytes()
        return lambda: _peak_resident_bytes() - before

    def best_seconds(self, call: Callable[[], object]) -> float:
        def finished_call() -> None:
            call()
            self.finish()

        return min(timeit.repeat(finished_call, number=1, repeat=6))

    @cached_property
    def ceilings(self) -> Ceilings:
        # Far larger than any cache. Which side reads faster depends on the BLAS.
        matrix = self.xp.ones((32_768, 4096), "float32")
        row, column = self.xp.ones(4096, "float32"), self.xp.ones(32_768, "float32")
        reading = min(map(self.best_seconds, [lambda: matrix @ row, lambda: column @ matrix]))
        flops = {dtype: self._product_rate(dtype) for dtype in self.product_types}
        return Ceilings(flops, matrix.nbytes / reading)

    def _product_rate(self, dtype: str) -> float:
        left, right, out = self.xp.ones((3, self.product_side, self.product_side), dtype)
        seconds = self.best_seconds(lambda: self.xp.matmul(left, right, out=out))
        return 2 * self.product_side**3 / seconds


HOST = Host()


def _peak_resident_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def _blas() -> dict[str, Any]:
    """The BLAS library with the most threads, since some packages bring a serial one."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return max(pools, key=lambda pool: pool["num_threads"], default={})


def _processor() -> str:
    """On Linux, `platform` gives only the architecture."""
    facts = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", facts.read_text() if facts.exists() else "")
    return name[1] if name else platform.processor() or platform.machine()


def describe() -> dict[str, Any]:
    """The hardware and the libraries, with nothing that identifies the machine or its user."""
    installed = {package.name.replace("_", "-"): package for package in metadata.distributions()}
    blas = _blas()
    return {
        "xpca": __version__,
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "memory": psutil.virtual_memory().total,
        "system": platform.system(),
        "python": platform.python_version(),
        "blas": {key: blas.get(key) for key in ("internal_api", "architecture", "num_threads")},
        "packages": {name: installed[name].version for name in _PACKAGES if name in installed},
    }
