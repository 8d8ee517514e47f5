"""Run the command in this process, or in a child that meets a fault."""

import multiprocessing
import os
import shlex
import signal
import sys
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from xpca._cli import main

_FILE_EVENTS = {"open", "os.link", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def run(line):
    """The result of a command that must succeed."""
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def refusal(line):
    """The one line of a command that must fail, and leave every visible file as it was."""
    before = files()
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code != 0
    assert len(result.output.splitlines()) == 1, result.output
    assert files() == before
    return result.stderr


def files(folder=".", hidden=False):
    """The bytes of each file under `folder`."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(p): p.read_bytes() for p in paths if hidden or ".xpca" not in p.parts}


def matrix(n_rows=300, n_columns=8, seed=0):
    """Columns with falling spreads, away from the origin."""
    noise = np.random.default_rng(seed).standard_normal((n_rows, n_columns))
    return noise / np.arange(1, n_columns + 1) + 5


def save_shards(X, count=3):
    Path("in").mkdir(exist_ok=True)
    for number, part in enumerate(np.array_split(X, count)):
        np.save(f"in/part-{number}.npy", part)


def exact_scores(X, k, weights=None):
    """Scores from NumPy's covariance, with the largest entry of each axis positive."""
    axes = np.linalg.eigh(np.cov(X.T, aweights=weights))[1][:, ::-1][:, :k]
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), range(k)])
    return (X - np.average(X, axis=0, weights=weights)) @ axes


def run_child(line, prepare):
    """The exit status and standard error of the command, in a process that calls `prepare`."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs POSIX processes")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "xpca._cli.destinations", "scipy.linalg", "filelock"])
    received, sent = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(shlex.split(line), prepare, sent))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode, received.recv() if received.poll() else ""


def _child(arguments, prepare, sent):
    from io import StringIO

    prepare()
    with redirect_stderr(StringIO()) as errors:
        try:
            main(arguments, prog_name="xpca")
        finally:
            sent.send(errors.getvalue())


def signal_at(step, number=signal.SIGKILL):
    """Have this process get a signal just before its `step`-th operation on the job's files."""
    here, steps = os.getcwd(), iter(range(1 << 30))
    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def hook(event, arguments):
        if event in _FILE_EVENTS:
            path = arguments[0]
            ours = isinstance(path, int) or os.path.abspath(os.fsdecode(path)).startswith(here)
            if ours and next(steps) == step:
                signal.raise_signal(number)

    sys.addaudithook(hook)


def limit_file_size(size):
    import resource

    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def limit_memory(room):
    import resource

    import psutil

    cap = psutil.Process().memory_info().vms + room
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
