"""Write `jobs-0.1.0.zip`: jobs that xpca 0.1.0 left half done. Run it with that release."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from click.testing import CliRunner

from xpca import _checkpoint
from xpca._cli import destinations, main


def run(line, owner=None, method=None, calls=0):
    """Run a command, and interrupt it once `method` has been called that many times."""
    if owner is None:
        assert CliRunner().invoke(main, shlex.split(line)).exit_code == 0
        return
    plain, left = getattr(owner, method), iter(range(calls, -1, -1))

    def interrupting(*arguments):
        if not next(left):
            raise KeyboardInterrupt
        return plain(*arguments)

    with mock.patch.object(owner, method, interrupting):
        assert CliRunner().invoke(main, shlex.split(line)).exit_code == 130


X = np.random.default_rng(0).standard_normal((90, 4)) / np.arange(1, 5) + 5
gaps = np.where(np.random.default_rng(1).random(X.shape) < 0.03, np.nan, X)
Path("in").mkdir()
for number, rows in enumerate(np.split(np.arange(90), 3)):
    np.save(f"in/part-{number}.npy", X[rows])
    table = pd.DataFrame(gaps[rows], columns=list("abcd")).assign(note="=1+1")
    table.to_csv(f"in/part-{number}.csv", index=False)

second_shard = (destinations._ShardWriter, "_publish", 2)
run("reduce 'in/*.npy' -k 2 --scale -o reduced/", *second_shard)
run("reduce 'in/*.csv' -k 1 --exclude d --missing impute --dtype float32 -o tables/", *second_shard)
run("fit 'in/*.npy' -k 3 --whiten -o model.npz")
run("transform model.npz 'in/*.npy' -o transformed/", *second_shard)
run("fit 'in/*.npy' -k 2 --checkpoint in-a-pass -o fitted.npz", _checkpoint._Pass, "_add", 2)
run("reduce 'in/*.npy' -k 2 --checkpoint fitted -o scores.npy", destinations._File, "_write")

# Stamps hold times that no copy keeps. With these, a test can give the copies their own.
statuses = {str(path.resolve()): path.stat() for path in Path("in").iterdir()}
states = {name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in statuses.items()}
Path("states.json").write_text(json.dumps(states))
shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip")
