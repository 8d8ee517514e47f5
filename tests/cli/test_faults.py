"""Kills, full disks, inputs that change and absurd sizes: nothing is lost or half written."""

import errno
import os
import shutil
import signal
import sys
import threading
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from commands import (  # noqa: F401
    files,
    in_empty_folder,
    limit_file_size,
    limit_memory,
    matrix,
    refusal,
    run,
    run_child,
    save_shards,
    signal_at,
)
from numpy.testing import assert_array_equal

import xpca
from xpca._sources import local

X = matrix(3000)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")


@pytest.fixture(autouse=True)
def _shards(in_empty_folder):  # noqa: F811
    save_shards(X, 2)


def scores():
    return {name: data for name, data in files().items() if name.startswith("out")}


def remove_results():
    for path in set(Path().iterdir()) - {Path("in")}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(("output", "stride"), [("out/", 1), ("out.npy", 2)])
def test_a_job_killed_at_any_step_goes_on_to_the_same_result(output, stride):
    line = f"reduce 'in/*.npy' -k 3 -o {output} --model model.npz --checkpoint saved"
    run(line)
    expected, components = scores(), xpca.load("model.npz").components_
    for step in count(0, stride):
        remove_results()
        status, _ = run_child(line, partial(signal_at, step))
        if status == 0:
            break
        assert status == -signal.SIGKILL
        assert scores().items() <= expected.items()
        if Path("model.npz").exists():
            assert_array_equal(xpca.load("model.npz").components_, components)
        # Once every output is whole, the checkpoint may be gone and the job is done.
        run(line + " --force" * (scores() == expected))
        assert scores() == expected
        assert not [name for name in files(hidden=True) if name.endswith(".part")]
        assert not Path("saved").exists()
    assert step > 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_at_any_step_leaves_the_old_output_or_the_new(number):
    line = "reduce 'in/*.npy' -k 3 -o out.npy --force"
    run(line)
    new = files()
    for step in count(0, 2):
        Path("out.npy").write_text("old")
        old = files()
        status, errors = run_child(line, partial(signal_at, step, number))
        assert files(hidden=True) in (old, new)
        if status == 0:
            break
        assert (status, errors) == (128 + number, "Error: Interrupted. Nothing is half written.\n")
    assert step > 4


@pytest.mark.parametrize(
    "line",
    [
        "reduce in/part-0.npy -o old.npy",
        "reduce in/part-0.npy -o old.csv",
        "reduce in/part-0.npy -o old.parquet",
        "reduce in/part-0.npy -o out/",
        "fit in/part-0.npy -o old.npy",
    ],
)
def test_a_disk_that_fills_up_keeps_the_old_output(line):
    for ending in ("npy", "csv", "parquet"):
        Path(f"old.{ending}").write_text("old")
    before = files()
    size = 1000 if line.startswith("fit") else 20_000
    status, errors = run_child(f"{line} --force", partial(limit_file_size, size))
    assert (status, len(errors.splitlines())) == (1, 1), errors
    assert f"Error: {line.split()[-1]}" in errors
    assert files() == before


def test_a_full_disk_that_shows_only_at_the_end_is_reported(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    assert "out.npy: No space left" in refusal("reduce 'in/*.npy' -o out.npy")


@pytest.mark.parametrize("output", ["out.npy", "out/"])
def test_too_little_space_is_refused_before_any_reading(output, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.delattr(local.LocalSource, "_run")
    assert "needs about 72kB" in refusal(f"reduce 'in/*.npy' -k 3 -o {output}")


def test_too_little_space_is_foreseen_from_the_size_of_a_text_table(monkeypatch):
    np.savetxt("X.csv", X, delimiter=",")
    usage = shutil.disk_usage(".")._replace(free=20_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.delattr(local.LocalSource, "_run")
    assert "needs about" in refusal("reduce X.csv -k 3 -o out.npy")


def test_bad_shards_are_named_before_any_reading(monkeypatch):
    monkeypatch.delattr(local.LocalSource, "_run")
    np.save("in/part-2.npy", X[:, :5])
    assert "part-2.npy" in refusal("reduce 'in/*.npy' -k 3 -o out.npy")
    os.truncate("in/part-1.npy", 5000)
    assert "part-1.npy" in refusal("reduce 'in/part-[01].npy' -k 3 -o out.npy")


def truncate(path):
    os.truncate(path, 4096)


def swap(path):
    np.save("other.npy", -np.load(path))
    os.replace("other.npy", path)


def edit(path):
    np.load(path, mmap_mode="r+")[-1] = 0


def change_before_block(change, number):
    """Have the second shard change just before this process loads its `number`-th block."""
    plain, numbers = local._apply, count()

    def apply(*arguments):
        if next(numbers) == number:
            change("in/part-1.npy")
        return plain(*arguments)

    local._apply = apply


@pytest.mark.parametrize("change", [truncate, swap, edit, os.remove])
@pytest.mark.parametrize(
    ("number", "output"), [(0, "out/"), (1, "out.npy"), (3, "out.npy"), (3, "out/")]
)
def test_a_shard_that_changes_midway_is_named(change, number, output):
    line = f"reduce 'in/*.npy' -k 3 -o {output}"
    status, errors = run_child(line, partial(change_before_block, change, number))
    assert (status, len(errors.splitlines())) == (1, 1), errors
    assert "part-1.npy" in errors
    assert set(scores()) <= ({"out/part-0.npy"} if number == 3 else set())


def test_a_failed_job_leaves_no_thread_running():
    bad = matrix(200_000)
    bad[150_000, 2] = np.inf
    np.save("bad.npy", bad)
    run("fit in/part-0.npy -k 2 -o model.npz")
    before = set(threading.enumerate())
    assert "150000" in refusal("transform model.npz bad.npy -o out.csv").replace(",", "")
    assert set(threading.enumerate()) <= before


def npy_claiming(shape, present):
    with open("huge.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + present)


@linux_only
@pytest.mark.parametrize(
    ("shape", "present", "words"),
    [
        ((10**12, 10**6), 64, "huge.npy"),
        ((2, 10**15), 64, "huge.npy"),
        ((30_000, 30_000), 4 * 30_000**2, "memory"),
    ],
)
def test_absurd_sizes_are_refused_under_a_memory_cap(shape, present, words):
    npy_claiming(shape, present)
    status, errors = run_child("fit huge.npy -o model.npz", partial(limit_memory, 500 << 20))
    os.remove("huge.npy")
    assert status == 1
    assert words in errors.splitlines()[-1]
    assert "Out of memory" not in errors
