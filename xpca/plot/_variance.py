"""How the variance is shared among components, and how fast a solver converged."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from xpca._backend import CPU
from xpca._model.model import Model
from xpca.plot._arguments import Fitted, model_of
from xpca.plot._canvas import BLUE, GREY, INK, ORANGE, axes_or_new, percent

# Past this many features, the variances of the dropped components take seconds to find.
MOST_FEATURES_FOR_SPECTRUM = 2000
_FEWEST_SHOWN = 10
_MOST_BARS = 100


def scree(pca: Fitted, *, ax: Axes | None = None) -> Axes:
    """Each component's share of the variance as a bar, their running total, and the chosen k.

    Where the model has a stored covariance, the next components follow in grey.
    """
    model = model_of(pca)
    kept = len(model.variances)
    shares = np.concatenate([model.ratios, _dropped_shares(model)])
    numbers = np.arange(1, len(shares) + 1)
    few = len(shares) <= _MOST_BARS

    ax = axes_or_new(ax)
    if few:
        ax.bar(numbers, shares, color=[BLUE if number <= kept else GREY for number in numbers])
    else:
        edges = np.arange(len(shares) + 1) + 0.5
        ax.stairs(shares, edges, fill=True, color=GREY)
        ax.stairs(shares[:kept], edges[: kept + 1], fill=True, color=BLUE)
    ax.axvline(kept + 0.5, color=INK, linestyle="--", linewidth=1)
    ax.set_title(f"k = {kept} keeps {percent(model.ratios.sum())} of the variance")
    ax.set(xlabel="Component", ylabel="Share of variance", ylim=(0, 1.05 * shares.max() or 1))
    _count_along(ax)
    ax.set_xlim(0.3, 1.01 * len(shares) + 0.7)
    ax.yaxis.set_major_formatter(PercentFormatter(1))

    total = _second_scale(ax, "Cumulative share")
    total.plot(numbers, np.cumsum(shares), color=ORANGE, marker="." if few else "")
    total.set_ylim(0, 1.05)
    total.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def _dropped_shares(model: Model) -> np.ndarray:
    kept, n_features = model.components.shape
    shown = min(max(2 * kept, _FEWEST_SHOWN), n_features, int(model.n_samples))
    wanted = kept < shown and n_features <= MOST_FEATURES_FOR_SPECTRUM and model.total_variance > 0
    covariance = model.covariance() if wanted else None
    if covariance is None:
        return np.empty(0)
    shares, _ = CPU.leading_eigh(covariance / model.total_variance, shown)
    return shares[kept:shown].clip(min=0)


def convergence(pca: Fitted, *, ax: Axes | None = None) -> Axes:
    """The share of the variance that the solver had captured at each iteration.

    A second, logarithmic scale shows how far below the final share that was.
    """
    model = model_of(pca)
    report = model.report
    captured = np.asarray(report.history, np.float64)
    if len(captured) == 0:
        captured = model.variances.sum(keepdims=True)
    shares = captured / (model.total_variance or 1)
    steps = np.arange(1, len(shares) + 1)

    ax = axes_or_new(ax)
    ax.plot(steps, shares, color=BLUE, marker="o" if len(steps) <= _MOST_BARS else "", markersize=4)
    outcome = "converged" if report.converged else "stopped short"
    length = "in one step" if len(steps) == 1 else f"after {len(steps)} iterations"
    ax.set_title(f"{report.solver}: {outcome} {length}")
    ax.set(xlabel="Iteration", ylabel="Captured variance", ylim=(0, 1.08 * shares.max() or 1))
    _count_along(ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))

    gaps = shares[-1] - shares
    if np.any(climbing := gaps > 0):
        rest = _second_scale(ax, "Share still to capture")
        rest.semilogy(steps[climbing], gaps[climbing], color=ORANGE, linestyle="--", marker=".")
    return ax


def _count_along(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))


def _second_scale(ax: Axes, label: str) -> Axes:
    twin = ax.twinx()
    twin.set_ylabel(label, color=ORANGE)
    twin.tick_params(axis="y", which="both", labelcolor=ORANGE)
    return twin
