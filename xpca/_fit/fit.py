"""Where a fit starts: it is sent on by the kind of its data."""

from dataclasses import replace

from xpca._fit.batches import Accumulated
from xpca._fit.data import fit_data
from xpca._fit.impute import fit_with_gaps
from xpca._fit.route import check_request
from xpca._model.model import Model
from xpca._options import Options
from xpca._sources import Source


def fit(source: Source, options: Options) -> Model:
    """Doesn't warn: see the report's `converged` and `shortfall`."""
    check_request(source.layout.n_rows, source.layout.n_columns, options)
    if source.layout.single_pass:
        model = Accumulated.of_source(source, options).model
        report = replace(model.report, reason="the data can be read only once")
        return replace(model, report=report, moments_wanted=False)
    if options.missing == "impute":
        return fit_with_gaps(source, options)
    return fit_data(source, options)
