"""The float64 reference, and the accuracy contract as assertions. Shares no code with xpca."""

from functools import cached_property

import array_api_compat as compat
import numpy as np
from numpy.testing import assert_array_equal

DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-8}
EPS64 = float(np.finfo(np.float64).eps)
# Extended precision keeps the reference's own rounding out of a float64 residual, but has no BLAS.
_MOST_EXTENDED_OPERATIONS = 5e6
# Over millions of like rows, a running sum drifts even in extended precision.
_SHORT_SUM = 64


def to_numpy(array) -> np.ndarray:
    """Any array, sparse matrix or data frame, dense and on the host, in its own type."""
    if hasattr(array, "toarray"):
        array = array.toarray()
    if compat.is_cupy_array(array):
        return array.get()
    if compat.is_torch_array(array):
        return array.numpy(force=True)
    if compat.is_array_api_obj(array) and compat.is_array_api_strict_namespace(
        xp := compat.array_namespace(array)
    ):
        array = array.to_device(xp.Device("CPU_DEVICE"))
    return np.asarray(array)


def to_float64(array) -> np.ndarray:
    return to_numpy(array).astype(np.float64)


def with_spectrum(n_rows, n_columns, variances, *, dtype="float64", offset=0.0, seed=0):
    """Data whose covariance has these leading eigenvalues (then zeros), along random axes."""
    rng = np.random.default_rng(seed)
    variances = np.asarray(variances, np.float64)[: min(n_rows - 1, n_columns)]
    scores = rng.standard_normal((n_rows, len(variances)))
    scores = np.linalg.qr(np.column_stack([np.ones(n_rows), scores]))[0][:, 1:]
    axes = np.linalg.qr(rng.standard_normal((n_columns, len(variances))))[0]
    return ((scores * np.sqrt(variances * (n_rows - 1))) @ axes.T + offset).astype(dtype)


def decaying(n_rows, n_columns, **options):
    """Everyday data: variance 1/i along the i-th axis, and means away from zero."""
    variances = 1 / np.arange(1, n_columns + 1)
    return with_spectrum(n_rows, n_columns, variances, **{"offset": 0.5, **options})


def _column_sums(matrix):
    """NumPy adds pairwise, but only along contiguous memory."""
    return np.ascontiguousarray(matrix.T).sum(axis=1)


def _running_sums(vector):
    runs = np.pad(vector, (0, -len(vector) % 1024)).reshape(-1, 1024).cumsum(axis=1)
    before = np.concatenate([[0], runs[:-1, -1].cumsum()])
    return (runs + before[:, None]).ravel()[: len(vector)]


class Reference:
    """The SVD of the explicitly centred, scaled and weighted data."""

    def __init__(self, X, *, scale=False, weights=None, center=True, feature_weight=None):
        X = to_float64(X)
        column_weights = (
            np.ones(X.shape[1]) if feature_weight is None else to_float64(feature_weight)
        )
        self.kept = column_weights > 0
        X = np.where(self.kept, X, 0)
        weights = np.ones(len(X)) if weights is None else to_float64(weights)
        # A row without weight is not a sample.
        self.n_rows, self.n_columns = np.count_nonzero(weights), X.shape[1]
        shares = weights.astype(np.longdouble) / weights.max()
        shares /= shares.sum()
        # Taking a row off first is exact at a large offset, and leaves constant columns at 0.
        origin = X[np.argmax(shares)].astype(np.longdouble)
        shifted = X - origin
        offset = _column_sums(shares[:, None] * shifted)
        centred = shifted - offset
        mean, variances = origin + offset, _column_sums(shares[:, None] * centred**2)
        self.mean = (mean * center).astype(np.float64)
        self.spread = np.sqrt(variances if center else variances + mean**2).astype(np.float64)
        # 1 − Σs², as a sum over pairs of rows, in which nothing cancels.
        freedom = 2 * np.sum(shares[1:] * _running_sums(shares)[:-1])
        if isinstance(scale, str):
            variances = variances / freedom if scale == "correlation" else mean * (1 - mean / 2)
        if np.ndim(scale):
            variances = np.where(self.kept, scale, 1).astype(np.longdouble) ** 2
        self.is_scaled = bool(np.ndim(scale) or scale)
        self.scale = np.sqrt(np.where((variances > 0) & self.is_scaled, variances, 1)).astype(float)
        self.factors = np.sqrt(column_weights) / self.scale
        self._standardized = (centred + mean * (not center)) * self.factors
        self._factor = self._standardized * np.sqrt(shares / freedom)[:, None]
        self.total_variance = float(np.sum(self._factor**2))

    @classmethod
    def of(cls, pca, X, weights=None):
        """Under the options of `pca`."""
        options = {name: getattr(pca, name) for name in ("scale", "center", "feature_weight")}
        return cls(X, weights=weights, **options)

    @cached_property
    def _svd(self):
        return np.linalg.svd(self._factor.astype(np.float64), full_matrices=False)

    @cached_property
    def variances(self) -> np.ndarray:
        return self._svd.S[: np.count_nonzero(self.kept)] ** 2

    @property
    def components(self) -> np.ndarray:
        """Signed by the contract's rule."""
        axes = self._svd.Vh
        return axes * np.sign(_deciding_entries(axes, 0.999))[:, None]

    @property
    def standardized(self) -> np.ndarray:
        """The centred and scaled rows, without weights."""
        return self._standardized.astype(np.float64)

    @property
    def covariance(self) -> np.ndarray:
        factor = self._factor.astype(np.float64)
        return factor.T @ factor

    def residual_norms(self, components, variances) -> np.ndarray:
        """‖Cv − λv‖ for each pair, over λ₁."""
        extended = self._factor.size * len(components) <= _MOST_EXTENDED_OPERATIONS
        dtype = np.longdouble if extended else np.float64
        largest = dtype(self.variances[0] or 1)
        factor, axes = (self._factor / np.sqrt(largest)).astype(dtype), components.T.astype(dtype)
        scores, step = factor @ axes, _SHORT_SUM
        image = np.zeros(axes.shape, np.longdouble)
        for start in range(0, len(factor), step):
            image += factor[start : start + step].T @ scores[start : start + step]
        residuals = image - axes * (variances / largest)
        return np.linalg.norm(residuals, axis=0).astype(np.float64)


def assert_contract(pca, X, *, weights=None, scores=True) -> Reference:
    """Assert that `pca`, fitted on `X`, converged and keeps the whole accuracy contract.

    `X` holds the values in memory, in any library, also if the fit read them from elsewhere.
    """
    fit = _Fit(pca, X, weights)
    _assert_honest(fit)
    assert pca.report_.converged, f"not converged: {pca.report_}"
    _assert_accurate(fit)
    _assert_derived_attributes(fit)
    if scores:
        assert_scores(pca, pca.transform(X), fit.reference)
    return fit.reference


def assert_honest(pca, X, *, weights=None) -> Reference:
    """Assert what holds even for a fit that stopped short: its form, and a truthful report."""
    fit = _Fit(pca, X, weights)
    _assert_honest(fit)
    return fit.reference


def assert_scores(pca, scores, reference: Reference) -> None:
    """Assert that `scores` are the reference's rows along the model's own axes, to rounding."""
    scores, axes = to_numpy(scores), to_numpy(pca.components_)
    eps = float(max(np.finfo(scores.dtype).eps, np.finfo(axes.dtype).eps))
    rows = reference.standardized
    assert scores.shape == (len(rows), len(axes))
    expected = rows @ axes.T.astype(np.float64)
    sizes = np.linalg.norm(rows, axis=1, keepdims=True) + np.sqrt(reference.total_variance)
    # The model's float64 mean is itself rounded.
    varying = reference.spread > 0
    bound = 20 * eps * sizes + 2 * EPS64 * np.linalg.norm(
        (reference.mean * reference.factors)[varying]
    )
    if pca.whiten:
        deviations = np.sqrt(to_float64(pca.explained_variance_))
        assert_array_equal(scores[:, deviations == 0], 0, "whitened scores without variance")
        scores, expected = scores * deviations, expected * (deviations > 0)
    assert_within(scores, expected, bound, "scores")


def assert_within(actual, expected, bound, what="values") -> None:
    """Assert |actual − expected| ≤ bound entry by entry, and name the worst entry if not."""
    actual = to_float64(actual)
    assert actual.shape == np.shape(expected), f"{what}: {actual.shape} for {np.shape(expected)}"
    actual, expected, bound = np.broadcast_arrays(actual, expected, bound)
    wrong = ~(np.abs(actual - expected) <= bound)
    if wrong.any():
        with np.errstate(all="ignore"):
            excess = np.where(wrong, np.abs(actual - expected) / bound, 0)
        at = np.unravel_index(np.argmax(excess), excess.shape)
        raise AssertionError(
            f"{what}{list(map(int, at))} is {actual[at]:.17g}, not {expected[at]:.17g} "
            f"± {bound[at]:.3g} ({excess[at]:.3g} times the bound)"
        )


class _Fit:
    """A fitted estimator's numbers in float64, beside the reference's."""

    def __init__(self, pca, X, weights):
        self.pca = pca
        self.reference = Reference.of(pca, X, weights)
        dtype = to_numpy(pca.components_).dtype
        self.eps, self.tiny = float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_subnormal)
        self.tol = pca.tol or DEFAULT_TOL[dtype.name]
        self.axes = to_float64(pca.components_)
        self.variances = to_float64(pca.explained_variance_)
        self.count = len(self.axes)
        self.largest = self.reference.variances[0]
        self.true_variances = self.reference.variances[: self.count]
        norms = self.reference.residual_norms(self.axes, self.variances)
        self.residual_unit = self.variances / (self.largest or 1) + 10 * self.eps / self.tol
        self.residuals = norms / self.residual_unit
        self.variance_bound = self.tiny + (
            self.tol * self.true_variances
            + 20 * self.eps * np.sqrt(self.true_variances) * np.sqrt(self.largest)
        )


def _assert_honest(fit: _Fit) -> None:
    pca, axes, width = fit.pca, fit.axes, fit.reference.n_columns
    assert axes.shape == (pca.n_components_, width)
    assert fit.variances.shape == (fit.count,)
    assert np.all(fit.variances >= 0), f"negative or NaN variances: {fit.variances}"
    assert np.all(np.diff(fit.variances) <= 0), f"variances out of order: {fit.variances}"
    bound = 20 * (fit.eps * np.sqrt(width) + EPS64 * width)
    assert_within(axes @ axes.T, np.eye(fit.count), bound, "V Vᵀ")
    # An entry that is 0.1% below the largest, to rounding, may count as either side of the line.
    lines = (0.999 - 4 * fit.eps, 0.999 + 4 * fit.eps)
    signed = np.any([_deciding_entries(axes, line) > 0 for line in lines], axis=0)
    assert signed.all(), f"components {np.flatnonzero(~signed)} have the wrong sign"

    claimed = to_float64(pca.report_.residuals)
    assert claimed.shape == (fit.count,)
    # The slack is the rounding of the reference's own float64 numbers.
    limit = 1.001 * claimed + 2 * EPS64 / fit.residual_unit
    assert_within(fit.residuals, np.zeros(fit.count), limit, "the report flatters: residual")
    assert not pca.report_.converged or np.all(claimed <= fit.tol), "converged above tol"


def _assert_accurate(fit: _Fit) -> None:
    assert_within(fit.residuals, np.zeros(fit.count), fit.tol, "residual")
    assert_within(fit.variances, fit.true_variances, fit.variance_bound, "variance")
    null = fit.true_variances <= (2 * fit.eps) ** 2 * fit.largest
    assert_array_equal(fit.variances[null], 0, "variances within rounding must be exactly 0")


def _assert_derived_attributes(fit: _Fit) -> None:
    pca, reference, rounding = fit.pca, fit.reference, 20 * fit.eps
    assert (pca.n_samples_, pca.n_features_in_) == (reference.n_rows, reference.n_columns)
    bound = 2 * fit.eps * np.abs(reference.mean) + rounding * reference.spread + fit.tiny
    assert_within(pca.mean_, reference.mean, bound, "mean_")
    if reference.is_scaled:
        assert_within(pca.scale_, reference.scale, rounding * reference.scale, "scale_")

    total = reference.total_variance
    ratios = fit.variances / (total or 1)
    # A subnormal variance has fewer digits than what is derived from it.
    bound = rounding * ratios + fit.tiny + fit.tiny / (total or 1)
    assert_within(pca.explained_variance_ratio_, ratios, bound, "ratio")
    assert np.all(to_numpy(pca.explained_variance_ratio_) <= 1)
    roots = np.sqrt(fit.variances)
    slack = rounding * roots + (np.sqrt(fit.variances + fit.tiny) - roots) * (roots > 0)
    factor = np.sqrt(reference.n_rows - 1)
    assert_within(pca.singular_values_, roots * factor, slack * factor, "singular_values_")
    bound = np.abs(fit.axes.T) * slack + fit.tiny
    assert_within(pca.loadings_, fit.axes.T * roots, bound, "loadings_")

    rest = reference.variances[fit.count : reference.n_rows]
    noise = rest.mean() if len(rest) else 0.0
    bound = (fit.variance_bound.sum() + rounding * total) / max(1, len(rest))
    assert_within(pca.noise_variance_, np.float64(noise), bound, "noise_variance_")
    assert float(pca.noise_variance_) >= 0


def _deciding_entries(axes: np.ndarray, line: float) -> np.ndarray:
    sizes = np.abs(axes)
    first = np.argmax(sizes >= line * sizes.max(axis=1, keepdims=True), axis=1)
    return axes[np.arange(len(axes)), first]
