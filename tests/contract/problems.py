"""What the contract suite draws: data, weights and options, each small enough to print."""

import os
from dataclasses import dataclass

import hypothesis
import numpy as np
import reference
from hypothesis import strategies as st

SOLVERS = ["auto", "eigh", "svd", "krylov", "gradient"]

# Each gives `size` falling variances, the first near 1.
SPECTRA = {
    "harmonic": lambda size: 1 / np.arange(1, size + 1),
    "flat": lambda size: np.linspace(1, 0.9, size),
    "equal": np.ones,
    "tied": lambda size: 0.5 ** (np.arange(size) // 3),
    "nearly tied": lambda size: 0.5 ** (np.arange(size) // 3) * np.linspace(1, 1 - 1e-6, size),
    "spiked": lambda size: np.where(np.arange(size) < 2, 1, 1e-4) * np.linspace(1, 0.5, size),
    "steep": lambda size: np.geomspace(1, 1e-5, size),
    "ill-conditioned": lambda size: np.geomspace(1, 1e-12, size),
    "rank-deficient": lambda size: 1 / np.arange(1, size // 3 + 2),
}
QUIRKS = [
    "",
    "sorted",
    "outlier",
    "swamping outlier",
    "constant column",
    "repeated column",
    "mixed units",
    "zeros",
    "constant stretch",
    "repeated batches",
    "few values",
    "periodic rows",
    "dead column",
    "outlying first row",
    "outlying column",
]
OFFSETS = {"float16": [0, 3], "float32": [0, 3, 1e4], "float64": [0, 3, 1e4, 1.7e9]}
UNITS = {"float32": [1, 1e-15, 1e15], "float64": [1, 1e-15, 1e15, 1e-100, 1e100]}
WEIGHTS = {
    "even": lambda rng, size: np.full(size, 0.3),
    "uniform": lambda rng, size: rng.uniform(0.1, 1, size),
    "skewed": lambda rng, size: rng.lognormal(0, 2, size),
    "leading zeros": lambda rng, size: (np.arange(size) >= (size - 2) // 2) * 2.0,
    "one heavy": lambda rng, size: np.where(np.arange(size) == size // 3, 1e13, 1),
    "huge": lambda rng, size: rng.uniform(0.1, 1, size) * 1e30,
}


def examples(count: int):
    """A decorator: `count` examples, times XPCA_TEST_EFFORT, drawn from xpca_TEST_SEED if set."""
    effort = float(os.environ.get("XPCA_TEST_EFFORT", 1))
    settings = hypothesis.settings(max_examples=max(1, round(count * effort)))
    if "XPCA_TEST_SEED" not in os.environ:
        return settings
    return lambda test: hypothesis.seed(int(os.environ["XPCA_TEST_SEED"]))(settings(test))


@dataclass(frozen=True)
class Data:
    n_rows: int
    n_columns: int
    spectrum: str = "harmonic"
    dtype: str = "float64"
    offset: float = 0
    unit: float = 1
    quirk: str = ""
    weighting: str | None = None
    seed: int = 0

    def values(self) -> np.ndarray:
        variances = SPECTRA[self.spectrum](min(self.n_rows - 1, self.n_columns))
        values = reference.with_spectrum(self.n_rows, self.n_columns, variances, seed=self.seed)
        rng = np.random.default_rng(self.seed)
        values = self._with_quirk(values, self.offset * rng.uniform(0.5, 1, self.n_columns), rng)
        if self.dtype == "bool":
            return values > 0
        if np.dtype(self.dtype).kind != "f":
            limits = np.iinfo(self.dtype)
            return np.clip(limits.max - 100 + 50 * values, limits.min, limits.max).astype(
                self.dtype
            )
        return (values * self.unit).astype(self.dtype)

    def _with_quirk(self, values, offsets, rng):
        match self.quirk:
            case "sorted":
                values[: self.n_rows // 2] += 3 * rng.standard_normal(self.n_columns)
            case "outlier":
                values[rng.choice([0, -1])] *= 300
            case "swamping outlier":
                values[self.n_rows // 3, : rng.integers(1, self.n_columns + 1)] += (
                    10 ** rng.uniform(2, 4)
                )
            case "constant column":
                values[:, self.n_columns // 2] = 0.1
            case "repeated column":
                values[:, -1] = values[:, 0]
            case "mixed units":
                return (values + offsets) * 10.0 ** rng.integers(-3, 3, self.n_columns)
            case "zeros":
                return (values + offsets) * (rng.random(values.shape) < 0.2)
            case "constant stretch":
                start = rng.integers(self.n_rows // 2)
                values = values + offsets
                values[start : start + int(self.n_rows * rng.uniform(0.15, 0.85))] = 0
                return values
            case "repeated batches":
                values = np.resize(values[: max(2, self.n_rows // 50)], values.shape)
            case "few values":
                values = np.clip(np.round(2 * values), -1, 2) / 2.55
            case "periodic rows":
                values[:: 2 ** rng.integers(1, 8)] += 100 * (rng.random(self.n_columns) < 0.2)
            case "dead column":
                values = values + offsets
                values[:, rng.integers(self.n_columns)] *= 1e-33 if self.n_columns > 1 else 1
                return values
            case "outlying first row":
                values[0] *= 3e4 if self.dtype != "float16" else 3e3
            case "outlying column":
                values[:, rng.integers(self.n_columns)] *= 3e3
        return values + offsets

    def weights(self) -> np.ndarray | None:
        rng = np.random.default_rng(self.seed)
        return self.weighting and WEIGHTS[self.weighting](rng, self.n_rows)


def shapes(rows, columns):
    return st.tuples(st.integers(*rows), st.integers(*columns))


SMALL = st.one_of(
    shapes((20, 400), (2, 40)),
    shapes((2, 8), (1, 8)),
    shapes((3, 40), (40, 300)),
    shapes((100, 300), (60, 150)),
)
# Large enough for threads, several tiles, warm starts and the planner's other routes.
LARGE = st.one_of(
    shapes((60_000, 120_000), (3, 24)),
    shapes((10_000, 16_000), (100, 200)),
    shapes((900, 1_400), (700, 1_000)),
    shapes((100, 250), (5_000, 9_000)),
)
MILLIONS = shapes((1_000_000, 3_000_000), (2, 5))


@st.composite
def data(draw, sizes=SMALL) -> Data:
    dtype = draw(
        st.sampled_from([*["float32", "float64"] * 5, "float16", "uint8", "int32", "bool"])
    )
    quirk, units = (
        draw(st.sampled_from([*[""] * 5, *QUIRKS])),
        st.sampled_from(UNITS.get(dtype, [1])),
    )
    return Data(
        *draw(sizes),
        spectrum=draw(st.sampled_from(list(SPECTRA))),
        dtype=dtype,
        offset=draw(st.sampled_from(OFFSETS.get(dtype, [0]))),
        # A dead column in a tiny unit would be past the stated range.
        unit=1 if quirk == "dead column" else draw(st.just(1) | units),
        quirk=quirk,
        weighting=draw(st.sampled_from([*[None] * 10, *WEIGHTS])),
        seed=draw(st.integers(0, 99)),
    )


def any_count(most: int):
    few, rules = st.integers(1, min(most, 6)), st.sampled_from([None, "mle", "threshold"])
    return st.one_of(few, st.integers(1, most), st.sampled_from([0.3, 0.9, 0.999]), rules)


def few_components(most: int):
    return st.integers(1, min(most, 12))


@st.composite
def problems(draw, data=data(), counts=any_count) -> tuple[Data, dict]:  # noqa: B008
    """Data, and options for `PCA` other than the solver."""
    drawn = draw(data)
    optional = {
        "scale": st.just(True),
        "whiten": st.just(True),
        "tol": st.sampled_from([1e-2, 1e-6, 1e-11]),
        "precision": st.sampled_from(["full", "mixed"]),
        "random_state": st.integers(1, 9),
        # A multiple of the least budget that the fit accepts, which sets the size of its blocks.
        "memory": st.sampled_from([1, 1.5, 4]),
    }
    required = {"n_components": counts(min(drawn.n_rows, drawn.n_columns))}
    return drawn, draw(st.fixed_dictionaries(required, optional=optional))
