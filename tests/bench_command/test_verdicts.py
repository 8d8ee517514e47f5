"""The verdicts and the reference, on made-up times and known spectra."""

import numpy as np
import pytest
import reference
import scipy.sparse
from numpy.testing import assert_allclose

from xpca._bench.race import Rules, ours, peer, run
from xpca._bench.records import Race, Row
from xpca._bench.reference import LeadingReference, Reference
from xpca._bench.tables import overall_verdict, verdict


def race(our_times, their_times, accurate=True, busy=0.02):
    rows = [
        Row("xpca", "ours", min(our_times), our_times, error=1e-7, accurate=True),
        Row("exact", "peer", min(their_times), their_times, accurate=accurate),
        Row("sloppy", "peer", 0.01, [0.01], error=0.2),
    ]
    return Race("Fit", "x", rows, busy_share=busy)


@pytest.mark.parametrize(
    ("made_up", "words"),
    [
        (race([9, 1, 1.01], [3, 3, 3]), "is 3.0 times as fast as the fastest accurate peer, exact"),
        (race([2, 2], [1, 1]), "takes 2.0 times as long as"),
        (race([1, 1.2, 1.2], [1.15, 1.15, 1.15]), "is level with"),
        (race([1, 1], [3, 3], accurate=False), "no peer was accurate"),
        (race([1, 1], [41, 41], busy=0.4), "too noisy to tell"),
        (race([1, 1, 1], [0.43, 41, 41]), "too noisy to tell"),
    ],
)
def test_verdict(made_up, words):
    assert words in verdict(made_up)


def test_overall_verdict():
    races = [race([1, 1], [2, 2]), race([1, 1], [8, 8]), race([1, 1], [99, 99], accurate=False)]
    assert "over 2 of 3 races, xpca is 4.0 times as fast" in overall_verdict(races)
    assert "too noisy to tell in 1 of 4" in overall_verdict([*races, race([1], [1], busy=0.5)])


@pytest.mark.parametrize("first_error", [0, 1])
def test_a_reserve_runs_only_if_no_peer_was_accurate(first_error):
    contenders = [
        ours("xpca", lambda: 0),
        peer("first", lambda: first_error),
        peer("reserve", lambda: 0, reserve=True),
    ]
    result, _ = run("Fit", "x", contenders, Rules(rounds=1, turn_seconds=0, error=float))
    assert len(result.named("reserve").times) == first_error


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(50, 12), (12, 50)])
def test_references_find_a_known_spectrum(form, shape):
    data = form(reference.with_spectrum(*shape, [9, 4, 1, 0.5], offset=10))
    assert_allclose(Reference(data).spectrum[:3], [9, 4, 1])
    assert_allclose(LeadingReference(data, 3).spectrum, [9, 4, 1])
