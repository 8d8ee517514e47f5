"""Rules that choose the count of components from the whole spectrum.

`spectrum` holds the falling variances, with those within rounding exactly 0.
"""

import math

import numpy as np

# Variances this close, relatively, differ by no more than float32 data's rounding.
_TIED = 1e-6


def minka(spectrum: np.ndarray, n_samples: int, n_features: int) -> int:
    """The count with the most evidence under probabilistic PCA (Minka, 2000)."""
    spectrum = _free_part(spectrum, n_samples, n_features)
    rank = int(np.count_nonzero(spectrum))
    if rank < max(len(spectrum), 2):
        # Without noise, the evidence for the rank itself is unbounded.
        return max(rank, 1)
    # The rule needs more rows than columns. Wide data's transpose has the same spectrum.
    n_rows = n_samples if n_samples > n_features else n_features
    return 1 + int(np.argmax(_log_evidence(spectrum / spectrum[0], n_rows)))


def gavish_donoho(spectrum: np.ndarray, n_samples: int, n_features: int) -> int:
    """The count above the optimal hard threshold for unknown noise (Gavish and Donoho, 2014)."""
    spectrum = _free_part(spectrum, n_samples, n_features)
    aspect = len(spectrum) / max(n_samples - 1, n_features)
    root = math.sqrt(aspect**2 + 14 * aspect + 1)
    over_noise = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + root)
    noise = np.median(np.sqrt(spectrum)) ** 2 / _marchenko_pastur_median(aspect)
    return max(1, int(np.count_nonzero(spectrum > over_noise * noise)))


def _free_part(spectrum: np.ndarray, n_samples: int, n_features: int) -> np.ndarray:
    """Without the zero that centring leaves in wide data, which says nothing of its noise."""
    return spectrum[: max(1, min(n_samples - 1, n_features))]


def _log_evidence(spectrum: np.ndarray, n: int) -> np.ndarray:
    """Laplace's approximation for each count from 1 to d - 1, up to a constant."""
    d = len(spectrum)
    counts = np.arange(1, d)
    noises = np.cumsum(spectrum[::-1])[::-1][1:] / (d - counts)
    halves = (d - counts + 1) / 2
    prior = np.cumsum(np.vectorize(math.lgamma)(halves) - halves * math.log(math.pi) - math.log(2))
    likelihood = -n / 2 * (np.cumsum(np.log(spectrum[:-1])) + (d - counts) * np.log(noises))
    angles = d * counts - counts * (counts + 1) / 2
    volume = (angles + counts) * math.log(2 * math.pi / n) / 2
    return prior + likelihood + volume - _log_curvatures(spectrum, noises, n) / 2


def _log_curvatures(spectrum: np.ndarray, noises: np.ndarray, n: int) -> np.ndarray:
    """For each count, log det of the Hessian per row. Infinite for a count that splits a tie."""
    d = len(spectrum)
    curvatures = np.full(d - 1, np.inf)
    among_kept = kept_to_rest = 0.0
    # Each step moves one variance from the rest to the kept, and updates the sums over pairs.
    for index, (value, noise) in enumerate(zip(spectrum, noises, strict=False)):
        larger, smaller = spectrum[:index], spectrum[index + 1 :]
        above = _gaps(larger, value)
        kept_to_rest += np.log(_gaps(value, smaller)).sum() - np.log(above).sum()
        # The data can't place two axes within a tie, so there the prior's curvature stands in.
        tied = above <= _TIED * larger
        among_kept += np.log(np.where(tied, d / n, above / larger * (above / value))).sum()
        if value - smaller[0] > _TIED * value:
            against_noise = np.log(1 / noise - 1 / spectrum[: index + 1]).sum()
            curvatures[index] = among_kept + kept_to_rest + len(smaller) * against_noise
    return curvatures


def _gaps(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    return np.maximum(larger - smaller, _TIED * larger)


def _marchenko_pastur_median(aspect: float) -> float:
    """The median variance of pure unit noise, in a matrix with this ratio of sides."""
    from scipy.optimize import brentq  # Slow to load, and few fits need it.

    root = math.sqrt(aspect)

    def share_below(angle: float) -> float:
        # The law's integral in closed form, at the variance 1 + aspect - 2 root cos(angle).
        turn = math.atan2(root * math.sin(angle), 1 - root * math.cos(angle))
        return (angle + (root * math.sin(angle) - (1 - aspect) * turn) / aspect) / math.pi

    return 1 + aspect - 2 * root * math.cos(brentq(lambda a: share_below(a) - 0.5, 0, math.pi))


RULES = {"mle": minka, "threshold": gavish_donoho}
