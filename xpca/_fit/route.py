"""One way to solve a problem, and the goal that it must reach."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from xpca._accuracy import MAX_ITER, Goal, negligible_variance
from xpca._errors import InputError, Option
from xpca._fit.count import RULES
from xpca._operators.preprocessing import Preprocessing, too_few_rows
from xpca._operators.sums import Arithmetic
from xpca._options import COUNT_RULES, Options
from xpca._solvers import SOLVERS, Solver
from xpca._types import Float


class Route(NamedTuple):
    solver: Solver
    arithmetic: Arithmetic
    reason: str = ""
    gram: bool = False
    """Whether it decomposes the n × n Gram matrix in place of the d × d covariance."""
    refinements: int = 0
    """How often the held matrix has been corrected by a more precise product, with this one."""
    time_limit: float = math.inf
    """Nominal seconds of iterating, past which a direct route is cheaper."""


def check_request(n_rows: int | None, n_columns: int, options: Options) -> None:
    """Refuse what no route could serve, before any work."""
    if n_rows == 1:
        raise InputError(too_few_rows(1))
    for name in ("scale", "feature_weight"):
        if isinstance(vector := getattr(options, name), tuple) and len(vector) != n_columns:
            raise InputError(
                Option(name),
                f" has {len(vector)} entries, but the data has {n_columns} columns. Pass one for "
                "each column.",
            )
    _require_count(n_rows, options.n_kept(n_columns), options)


def _require_count(n_rows: int | None, n_columns: int, options: Options) -> None:
    count, most = options.n_components, min(n_rows or n_columns, n_columns)
    if isinstance(count, int) and count > most:
        rows = "" if n_rows is None else f"n_samples={n_rows} rows and "
        raise InputError(
            Option("n_components", count),
            f" is too many: data of {rows}n_features={n_columns} columns has at most {most} "
            "components. Ask for fewer.",
        )
    if count in COUNT_RULES and options.solver != "auto" and SOLVERS[options.solver].is_iterative:
        raise InputError(
            Option("n_components", count),
            " needs the whole spectrum, which ",
            Option("solver", options.solver),
            " doesn't compute. Use ",
            Option("solver", "auto"),
            ", 'eigh' or 'svd'.",
        )


def goal_of(options: Options, dtype: Float, count: int) -> Goal:
    """The goal of finding `count` pairs."""
    max_iter = options.max_iter or MAX_ITER
    return Goal(count, count, options.tolerance(dtype), dtype, max_iter, options.seed)


def data_goal(options: Options, dtype: Float, preprocessing: Preprocessing) -> Goal:
    columns, n_columns = preprocessing.columns, len(preprocessing.variances)
    _require_count(columns.n_rows, n_columns, options)
    wanted, goal = options.n_components, goal_of(options, dtype, min(columns.counted, n_columns))
    if isinstance(wanted, str):
        return goal._replace(n_wanted=partial(_count_by_rule, wanted, preprocessing, dtype))
    if isinstance(wanted, float):
        return goal._replace(n_wanted=wanted, max_count=max(1, preprocessing.max_rank))
    return goal if wanted is None else goal_of(options, dtype, wanted)


def _count_by_rule(
    name: str, preprocessing: Preprocessing, dtype: Float, spectrum: np.ndarray
) -> int:
    spectrum = spectrum.copy()
    spectrum[preprocessing.max_rank :] = 0
    spectrum[spectrum <= negligible_variance(spectrum[0], dtype)] = 0
    # The rules allow for the row that centring takes.
    n_samples = preprocessing.columns.counted + (not preprocessing.is_centred)
    return RULES[name](spectrum, n_samples, len(preprocessing.variances))
