"""The report, on races with made-up times whose ratios are known."""

import json
from dataclasses import asdict

import pytest
from click.testing import CliRunner

from xpca._bench.machine import describe
from xpca._bench.records import DEFAULT, FIT, Race, Row


def fit_race(name, default_seconds):
    rows = [
        Row("xpca", "ours", 1.0, error=1e-7, accurate=True),
        Row(DEFAULT, "peer", default_seconds, error=1e-5, accurate=True),
        Row("torch.pca_lowrank", "peer", 0.1, error=0.2, accurate=False),
        Row("scikit-learn-intelex", "peer", note="not installed"),
    ]
    return Race(FIT, name, rows, target=3)


@pytest.fixture
def report(tmp_path):
    """Add a run of these races to a page, and return the page."""
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    from bench.report.__main__ import main

    def add(*races):
        run = {
            "machine_info": {**describe("A processor"), "quick": False, "card": None},
            "ceilings": {"flops": {"float32": 1e11}, "bandwidth": 1e10},
            "benchmarks": [{"extra_info": asdict(race)} for race in races],
        }
        (tmp_path / "run.json").write_text(json.dumps(run))
        arguments = [str(tmp_path / "run.json"), "--docs", str(tmp_path)]
        CliRunner().invoke(main, arguments, catch_exceptions=False)
        return (tmp_path / "performance.md").read_text(encoding="utf-8")

    return add


def test_only_counting_peers_set_the_ratio(report):
    page = report(fit_race("one", 2.0), fit_race("two", 8.0))
    assert "| one | 2.00× (3×, missed) | 2.00× |" in page
    assert "| two | 8.00× (3×, met) | 8.00× |" in page
    assert "| Geometric mean of 2 | 4.00× (2.5×, met) |" in page
    assert "scikit-learn-intelex (not installed)" in page


def test_a_later_run_replaces_only_its_own_races(report):
    report(fit_race("one", 2.0), fit_race("two", 8.0))
    page = report(fit_race("one", 32.0))
    assert "| Geometric mean of 2 | 16.0× " in page


def test_names_stay_text(report):
    assert r"| a\|b \<i> $^$ |" in report(fit_race("a|b <i> $^$", 2.0))
