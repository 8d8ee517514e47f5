"""The suite's options, and the `race` fixture that every benchmark uses."""

import os
from dataclasses import asdict
from pathlib import Path

import pytest

from bench.report.tables import race_lines
from xpca._bench import gpu, machine
from xpca._bench.cells import aligned
from xpca._bench.race import ACCURATE_ERROR, Rules, run
from xpca._bench.records import Race

RACES = pytest.StashKey[list[Race]]()


def pytest_addoption(parser):
    add = parser.getgroup("xpca benchmarks").addoption
    add("--quick", action="store_true", help="small inputs, one turn: checks accuracy, not speed")
    add(
        "--thorough",
        action="store_true",
        help="add the slowest peers, tuned peers and the whole sweep",
    )
    add("--rounds", type=int, default=4, help="turns for each contender that can win (default 4)")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device (select with -m gpu)")
    config.addinivalue_line("markers", "thorough: runs only with --thorough")
    os.environ.setdefault("XPCA_BENCH_CACHE", str(Path.home() / ".cache" / "xpca-bench"))
    config.stash[RACES] = []
    config.option.benchmark_quiet = True  # Its table has no place for peers: ours is printed.


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


@pytest.fixture(scope="session")
def quick(pytestconfig):
    return pytestconfig.getoption("quick")


@pytest.fixture(scope="session")
def thorough(pytestconfig):
    return pytestconfig.getoption("thorough")


@pytest.fixture
def race(benchmark, pytestconfig, quick):
    """Time contenders in turns and record the result. Use it once in a test.

    `error` takes a contender's result to its error, which must be at most `limit` for it to be
    accurate, as xpca must be. `data` gives the throughput. `in_child` says that the work is done
    in other processes. Other keywords are fields of `Race`. Returns the `Race`, and the results
    of xpca's contenders by name.
    """
    record = None

    def run_race(
        table,
        name,
        contenders,
        *,
        error=None,
        limit=ACCURATE_ERROR,
        must_be_accurate=True,
        data=None,
        rounds=None,
        device=machine.HOST,
        compiles=False,
        watches_load=False,
        in_child=False,
        **fields,
    ):
        nonlocal record
        rounds = 1 if quick else rounds or pytestconfig.getoption("rounds")
        compiles |= device is not machine.HOST
        turn_seconds = 0 if quick else 0.02
        rules = Rules(
            device,
            rounds,
            turn_seconds,
            error,
            limit,
            compiles,
            watches_load=watches_load and not quick,
        )
        record, results = run(table, name, contenders, rules, data, **fields)
        for row in record.rows if in_child else ():
            row.peak_bytes = None
        _register(benchmark, record.ours.times)
        assert record.ours.accurate or not must_be_accurate, (
            f"xpca is not accurate enough: {record.ours}"
        )
        return record, results

    yield run_race
    if record:  # Only now, because a test may add to it.
        benchmark.extra_info.update(asdict(record))
        pytestconfig.stash[RACES].append(record)


def _register(benchmark, times):
    """Hand xpca's times to pytest-benchmark, whose own runners can't take turns."""
    benchmark._mode = "race"
    stats = benchmark._make_stats(1)
    for seconds in times:
        stats.update(seconds)


def pytest_runtest_makereport(item, call):
    if call.excinfo and (benchmark := (item.funcargs or {}).get("benchmark")):
        benchmark.has_error = True  # The time of a wrong result is not saved.


def pytest_benchmark_update_machine_info(config, machine_info):
    machine_info.clear()
    machine_info.update(machine.describe(), quick=config.getoption("quick"))


def pytest_benchmark_update_json(output_json):
    output_json["ceilings"] = asdict(machine.HOST.ceilings)
    output_json["machine_info"]["card"] = gpu.describe()
    output_json["commit_info"] = {"id": output_json["commit_info"].get("id")}
    for entry in output_json["benchmarks"]:
        entry["params"] = None  # Objects, whose text may hold a path. `param` has the test's id.


def pytest_terminal_summary(terminalreporter, config):
    races = config.stash[RACES]
    if config.getoption("quick") and config.get_verbosity() < 1:
        return
    for table in dict.fromkeys(race.table for race in races):
        terminalreporter.section(table)
        terminalreporter.write_line(aligned(race_lines([r for r in races if r.table == table])))
