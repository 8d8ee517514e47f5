"""An output appears whole or not at all, and never in place of an input."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from commands import (
    files,
    in_empty_folder,  # noqa: F401
    matrix,
    refusal,
    run,
)

from xpca._output import atomic, local

X = matrix()


def test_an_existing_output_needs_force_and_stays_private():
    np.save("X.npy", X)
    Path("s.npy").write_text("earlier")
    Path("s.npy").chmod(0o600)
    assert "--force" in refusal("reduce X.npy -k 2 -o s.npy")
    assert "--force" in refusal("reduce X.npy -k 2 -o t.npy --model s.npy")
    run("reduce X.npy -k 2 -o s.npy --force")
    assert np.load("s.npy").shape == (300, 2)
    assert stat.S_IMODE(os.stat("s.npy").st_mode) == 0o600


@pytest.mark.parametrize(
    "line",
    [
        "reduce X.npy -o X.npy",
        "reduce X.npy -o soft.npy",
        "reduce soft.npy -o X.npy",
        "reduce X.npy -o hard.npy",
        "reduce X.npy -o ./",
        "reduce X.npy -o s.npy --model X.npy",
        "reduce X.npy -o s.npy --checkpoint X.npy",
        "fit '[X].npy' -o X.npy",
        "transform model.npy X.npy -o model.npy",
    ],
)
def test_an_input_is_never_overwritten(line):
    np.save("X.npy", X)
    os.symlink("X.npy", "soft.npy")
    os.link("X.npy", "hard.npy")
    run("fit X.npy -o model.npy")
    assert "overwrite the input" in refusal(f"{line} --force")


@pytest.mark.parametrize("nameless", [True, False])
def test_a_file_appears_only_when_whole(nameless, monkeypatch):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with atomic.atomic_write("a") as file:
        file.write(b"first")
        assert not Path("a").exists()
    with pytest.raises(ZeroDivisionError), atomic.atomic_write("a") as file:
        file.write(b"second" * (1 // 0))
    with pytest.raises(FileExistsError), atomic.atomic_write("b", replace=False):
        Path("b").write_bytes(b"of another program")
    assert files() == {"a": b"first", "b": b"of another program"}


def test_only_the_drafts_of_dead_processes_are_removed():
    dead, alive = (f"{local._draft_prefix()}{pid}-00.part" for pid in (2**30, os.getpid()))
    Path(dead).touch()
    Path(alive).touch()
    atomic.check_output("a")
    assert os.listdir() == [alive]
