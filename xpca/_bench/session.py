"""The races of `xpca bench`: every solver and every peer, on each device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from xpca._bench import gpu
from xpca._bench.fits import solver_contenders, warm_up_solvers
from xpca._bench.gpu_peers import gpu_peers
from xpca._bench.machine import HOST, Host, describe
from xpca._bench.peers import fit_peers, is_partial_count, peer_bytes, torch_has_gpu, torch_peer
from xpca._bench.race import Contender, Rules, run, stored_bytes
from xpca._bench.records import GPU_FIT, Race
from xpca._bench.reference import LeadingReference
from xpca._bench.workloads import DENSE, Recipe, Workload, cell_counts
from xpca._errors import InputError, Option

CPU_FIT = "Fit on the CPU"
GPU_FROM_HOST = "Fit on the GPU from host memory"

# Small enough that all the solvers and peers take about a minute on two cores.
_STANDARD = {
    "narrow": Recipe(400_000, 48, 8),
    "embeddings": Recipe(25_000, 768, 32),
    "square": Recipe(5000, 2000, 20),
    "wide": Recipe(600, 30_000, 10),
}
_CELLS, _GENES, _MOLECULES = 20_000, 3000, 150
# A GPU gets the workloads of the published benchmarks, at ten times their longer side.
_ON_A_GPU = ("narrow", "tall", "images", "embeddings", "square")
_GPU_COPIES = 3  # The matrix, and the copies that peers make of it.
_MOST_TO_CHECK = 12_000
_MOST_WORK = 1e11  # n·d·min(n, d): an SVD of several seconds.


@dataclass(frozen=True)
class Session:
    rounds: int
    thorough: bool = False
    memory: int | None = None
    """The most bytes that a contender may take beyond the matrix."""

    def own(self, workload: Workload, on_cpu: bool, on_gpu: bool) -> Iterator[Race]:
        """The races on one matrix."""
        side = min(workload.data.shape)
        if side > _MOST_TO_CHECK and not isinstance(workload.reference, LeadingReference):
            raise InputError(
                f"Checking so many components takes all {side:,} variances in float64, which is "
                "too slow. Give ",
                Option("n_components"),
                f" a count under {side // 10:,}.",
            )
        if on_cpu:
            yield self._on_cpu(workload)
        if on_gpu:
            yield self._on_gpu(workload)

    def standard(self, size: float, on_cpu: bool, on_gpu: bool) -> Iterator[Race | str]:
        """Races on generated matrices, whose longer side is multiplied by `size`.

        In place of one that is too large comes a sentence that says so.
        """
        if on_cpu:
            for name, recipe in _STANDARD.items():
                recipe, room = recipe.scaled(size), HOST.free_bytes() / 2
                yield _too_large(name, recipe, room) or self._on_cpu(recipe.build(name))
            cells, genes = max(100, round(_CELLS * size)), max(100, round(_GENES * min(size, 1)))
            yield self._on_cpu(Workload("sparse", cell_counts(cells, genes, _MOLECULES), 30))
        if on_gpu:
            for name in _ON_A_GPU:
                recipe = DENSE[name].scaled(10 * size)
                room = min(gpu.current().free_bytes() / _GPU_COPIES, HOST.free_bytes() / 2)
                yield _too_large(name, recipe, room) or self._on_gpu(recipe.build(name))

    def _on_cpu(self, workload: Workload) -> Race:
        return self._race(CPU_FIT, workload, HOST, fit_peers(workload, self.thorough))

    def _on_gpu(self, workload: Workload) -> Race:
        device = gpu.current()
        if sparse.issparse(workload.data) or 2 * stored_bytes(workload.data) > device.free_bytes():
            # No peer takes sparse data there, or data that the card can't hold.
            return self._race(GPU_FROM_HOST, workload, device, [])
        resident = Workload(workload.name, device.upload(workload.data), workload.k)
        peers = gpu_peers(resident)
        if is_partial_count(resident) and torch_has_gpu():
            peers.append(torch_peer(resident))
        copy = peer_bytes(resident, "randomized")
        peers = [replace(peer, memory=peer.memory or copy) for peer in peers]
        return self._race(GPU_FIT, resident, device, peers)

    def _race(self, table: str, workload: Workload, device: Host, peers: list[Contender]) -> Race:
        warm_up_solvers()
        data, most_work = workload.data, math.inf if self.thorough else _MOST_WORK
        settings = {"memory": self.memory, "device": device.name}
        contenders = solver_contenders(data, workload.k, most_work, **settings) + peers
        rules = Rules(
            device,
            self.rounds,
            error=workload.reference.fit_error,
            compiles=device is not HOST,
            cheap_seconds=0.4,
            watches_load=True,
            memory=self.memory or math.inf,
        )
        return run(table, workload.name, contenders, rules, data, about=workload.about)[0]


def _too_large(name: str, recipe: Recipe, room: float) -> str:
    size = recipe.n * recipe.d * np.dtype(recipe.dtype).itemsize
    return f"{name} is left out: there is too little memory for it." * (size > room)


def machine() -> dict[str, Any]:
    return {**describe(), "card": gpu.describe()}
