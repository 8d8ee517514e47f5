"""The d × d covariance: held whole, held as a factor, or applied in a pass over the rows."""

import math

import numpy as np

from xpca._accuracy import Errors
from xpca._backend import backend_of, to_numpy
from xpca._operators.data import DataOperator
from xpca._operators.held import Factor, Matrix, factor_drift
from xpca._operators.moments import Moments, about_zero
from xpca._operators.preprocessing import Preprocessing
from xpca._operators.product import BlockProduct
from xpca._operators.rounding import Sketch
from xpca._operators.sums import Arithmetic, is_low_precision
from xpca._types import Array, Float


class Covariance(DataOperator):
    def product(self, vectors: Array, dtype: Float, blocks: int, n_probes: int) -> Array:
        preprocessing, backend, shift = self.preprocessing, self.backend, self.shift(dtype)
        columns = preprocessing.columns
        factors = backend.asarray(preprocessing.factors)[:, None]
        # What is left of the mean is taken off the scores, and off the product.
        remainder = backend.asarray(preprocessing.remainder(shift))
        thin = self._for_pass(vectors * factors, dtype)
        with self._serial_work(vectors):
            centre = self._for_pass(remainder @ backend.asarray(thin, "float64"), dtype)
        unit = columns.weight / columns.n_rows
        f = BlockProduct(thin, dtype, shift, centre, weight_unit=unit, n_probes=n_probes)
        product, sums = self._run(f, blocks)
        product -= remainder[:, None] * sums
        product *= factors * (unit / columns.divisor)
        return product

    def scaling_errors(self, values: np.ndarray, vectors: Array) -> Errors:
        return self.preprocessing.scaling_errors(values, axes=vectors)


def refined_moments(
    moments: Moments, preprocessing: Preprocessing, matrix: Matrix, sketch: Sketch
) -> Moments:
    """`moments` with a refined covariance for their scatter, whose error `sketch` measures."""
    factors = preprocessing.factors / math.sqrt(moments.divisor)
    units = np.divide(1, factors, out=np.zeros(len(factors)), where=factors > 0)
    scatter = to_numpy(matrix.matrix) * units * units[:, None]
    columns = preprocessing.centred
    if not preprocessing.is_centred:
        scatter -= columns.weight * np.outer(columns.mean, columns.mean)
    probes = sketch.probes._replace(units=units)
    rounding = columns.rounding._replace(
        worst=0.0, dither=0.0, bias=0.0, sketch=Sketch(sketch.error * units[:, None], probes)
    )
    return columns._replace(scatter=scatter, rounding=rounding)


def held_covariance(
    moments: Moments, preprocessing: Preprocessing, arithmetic: Arithmetic | None = None
) -> Matrix | Factor:
    """The covariance from `moments` of the form "scatter" or "factor".

    With the `arithmetic` that took them, the matrix knows whether refining could improve it.
    """
    backend = backend_of(moments.shift)
    moments = moments if preprocessing.is_centred else about_zero(moments)
    factors = preprocessing.factors / math.sqrt(moments.divisor)
    on_device = backend.asarray(factors)
    if moments.factor is not None:
        return Factor(moments.factor * on_device, factor_drift(moments.factor, moments.squares))
    matrix = moments.scatter * on_device
    matrix *= on_device[:, None]
    rounding = preprocessing.columns.rounding

    def bound(values: np.ndarray, vectors: Array, images: Array) -> Errors:
        errors = rounding.errors(values, vectors, factors, preprocessing.diagonal)
        return errors.plus(preprocessing.scaling_errors(values, vectors))

    refinable = arithmetic is not None and is_low_precision(arithmetic, rounding)
    return Matrix(backend.mirrored(matrix), bound, refinable)
