"""The report, on races with made-up times whose ratios are known."""

import json
from dataclasses import asdict

import pytest
from click.testing import CliRunner

from xpca._bench.machine import describe
from xpca._bench.records import DEFAULT, FIT, Race, Row


def fit_race(name, default_seconds, accurate=True):
    rows = [
        Row("xpca", "ours", 1.0, [1.0], error=1e-7, accurate=True),
        Row(DEFAULT, "peer", default_seconds, [default_seconds], error=1e-5, accurate=accurate),
        Row("torch.pca_lowrank", "peer", 0.1, [0.1], error=0.2),
        Row("scikit-learn-intelex", "peer", note="not installed"),
    ]
    return Race(FIT, name, rows, about="9 × 3, float32, k = 2", target=3)


@pytest.fixture
def report(tmp_path):
    """Add a run of these races, and return the manual's page, the results and the output."""
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    from bench.report.__main__ import main

    def add(*races):
        run = {
            "machine_info": {**describe(), "quick": False, "card": None},
            "ceilings": {"flops": {"float32": 1e11}, "bandwidth": 1e10},
            "benchmarks": [{"extra_info": asdict(race)} for race in races],
        }
        (tmp_path / "run.json").write_text(json.dumps(run))
        arguments = [str(tmp_path / "run.json"), "--docs", str(tmp_path)]
        printed = CliRunner().invoke(main, arguments, catch_exceptions=False).output
        pages = [tmp_path / "performance.md", tmp_path / "results.md"]
        return *(page.read_text(encoding="utf-8") for page in pages), printed

    return add


def test_only_accurate_peers_set_the_ratio(report):
    page, results, printed = report(fit_race("one", 2.0), fit_race("tall", 8.0))
    assert "4.00× in geometric mean over 2" in page
    assert "missed" not in page
    assert "| one | 2.00× | 3×, missed |" in results
    assert "| tall | 8.00× | 3×, met |" in results
    assert "| one (the least gain) | 9×3 float32, k=2 | scikit-learn default | 2.00× |" in printed


def test_a_ratio_against_an_inaccurate_peer_says_so(report):
    page, results, printed = report(fit_race("tall", 42.0, accurate=False))
    assert page.count("42.0×") == page.count("42.0× (inaccurate)") == 1
    assert results.count("42.0×") == results.count("42.0× (inaccurate)") == 1
    assert "42" not in printed


def test_a_later_run_replaces_only_its_own_races(report):
    report(fit_race("one", 2.0), fit_race("two", 8.0))
    assert "16.0× in geometric mean over 2" in report(fit_race("one", 32.0))[0]


def test_names_stay_text(report):
    assert r"| a\|b \<i> $^$ |" in report(fit_race("a|b <i> $^$", 2.0))[0]
