"""A fit that is stopped at any block goes on from there, to the same bits."""

import os
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca._fit import checkpoint
from xpca._output.archive import read_archive, write_archive
from xpca._sources.local import LocalSource

X = matrix(3000, 40)
FIT = "fit 'in/*.npy' -k 2 --memory 600kB --checkpoint saved -o model.npz"


class Stopped(BaseException):
    pass


class Blocks:
    """Counts the rows that passes compute, and stops the job before a chosen block."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(checkpoint, "_TIME_PER_SAVE", 0)
        monkeypatch.setattr(checkpoint, "_SHARE_AT_RISK", 0)
        plain = LocalSource._run

        def counting(*arguments, **keywords):
            with closing(plain(*arguments, **keywords)) as finished:
                for block, result in finished:
                    if next(self._numbers) == self._stop:
                        raise Stopped
                    self.rows.append(block.values.shape[0])
                    yield block, result

        monkeypatch.setattr(LocalSource, "_run", counting)

    def run(self, line, stop=None):
        self._numbers, self._stop, self.rows = count(), stop, []
        if stop is None:
            run(line)
        else:
            with pytest.raises(Stopped):
                run(line)
        return self.rows


@pytest.fixture
def blocks(monkeypatch):
    save_shards(X)
    return Blocks(monkeypatch)


def assert_resumes(blocks, line):
    whole = blocks.run(line.replace("--checkpoint saved -o model.npz", "-o plain.npz"))
    expected = xpca.load("plain.npz")
    assert blocks.run(line) == whole
    assert len(whole) >= 3
    for stop in sorted({1, len(whole) // 2, len(whole) - 1}):
        os.remove("model.npz")
        assert blocks.run(line, stop) + blocks.run(line) == whole
        resumed = xpca.load("model.npz")
        assert_array_equal(resumed.components_, expected.components_)
        assert_array_equal(resumed.explained_variance_, expected.explained_variance_)
        assert resumed.report_.passes == expected.report_.passes
        assert not Path("saved").exists()


def test_every_solver_resumes_and_redoes_nothing(blocks, solver):
    assert_resumes(blocks, f"{FIT} --solver {solver} --scale")


def test_one_file_and_repeated_or_empty_files_resume(blocks):
    np.save("X.npy", X)
    np.save("empty.npy", X[:0])
    assert_resumes(blocks, FIT.replace("'in/*.npy'", "X.npy") + " --force")
    os.remove("plain.npz")
    os.remove("model.npz")
    assert_resumes(blocks, FIT.replace("'in/*.npy'", "X.npy X.npy empty.npy X.npy"))


def test_weighted_tables_resume(blocks):
    table = pd.DataFrame(X[:, :6], columns=list("abcdew"))
    for number in range(4):
        table[number::4].to_csv(f"in/{number}.csv", index=False)
    assert_resumes(blocks, FIT.replace("npy", "csv").replace("600kB", "50MB") + " --weights w")


def test_imputation_resumes(blocks):
    save_shards(np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X))
    assert_resumes(blocks, FIT.replace("600kB", "50MB") + " --missing impute")


@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize(
    "flags",
    [
        "--preprocess total:1e4,log1p --scale-by correlation",
        "--missing mean --no-center --feature-weight w.npy",
    ],
)
def test_prepared_data_resumes(blocks, flags, solver):
    np.save("w.npy", np.arange(40) % 3)
    if "mean" in flags:
        save_shards(np.where(np.random.default_rng(0).random(X.shape) < 0.02, np.nan, X))
    assert_resumes(blocks, f"{FIT.replace('600kB', '2MB')} {flags} --solver {solver}")


def test_other_preparation_is_another_job(blocks):
    np.save("w.npy", np.ones(40))
    line = f"{FIT} --feature-weight w.npy"
    blocks.run(line, stop=2)
    assert "--preprocess has changed" in refusal(f"{line} --preprocess l2")
    assert "--center has changed" in refusal(f"{line} --no-center")
    np.save("w.npy", np.arange(40))
    assert "--feature-weight has changed" in refusal(line)


def test_another_budget_resumes_at_the_same_row(blocks):
    before = blocks.run(FIT, stop=1)
    assert sum(before) + sum(blocks.run(FIT.replace("600kB", "400kB"))) == len(X)
    pca = xpca.load("model.npz")
    assert pca.n_samples_ == len(X)
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(X.T))[:-3:-1], rtol=1e-10)


def test_changed_options_and_inputs_are_named(blocks):
    blocks.run(FIT, stop=2)
    assert "-k has changed" in refusal(FIT.replace("-k 2", "-k 3"))
    assert "--scale has changed" in refusal(f"{FIT} --scale")
    assert "list of inputs" in refusal(FIT.replace("*", "part-[01]"))
    np.save("in/part-0.npy", 2 * X[:1000])
    assert "part-0.npy has changed" in refusal(FIT)
    assert sum(blocks.run(f"{FIT} --force")) == len(X)
    assert_allclose(xpca.load("model.npz").mean_, X.mean(axis=0) + X[:1000].mean(axis=0) / 3)


def test_a_damaged_pass_is_computed_again(blocks):
    blocks.run(FIT, stop=2)
    (path,) = Path("saved").glob("*.npz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert sum(blocks.run(FIT)) == len(X)
    assert_allclose(xpca.load("model.npz").mean_, X.mean(axis=0))


def test_a_reduction_stopped_while_writing_keeps_its_fit(blocks):
    line = "reduce 'in/*.npy' -k 2 --checkpoint saved --model model.npz -o scores.npy"
    blocks.run(line, stop=4)
    assert sorted(os.listdir()) == ["in", "model.npz", "saved"]
    assert sum(blocks.run(line)) == len(X)
    assert sorted(os.listdir()) == ["in", "model.npz", "scores.npy"]


def test_a_pass_whose_result_has_other_fields_is_computed_again(blocks):
    blocks.run(FIT, stop=2)
    (path,) = Path("saved").glob("*.npz")
    header, arrays = read_archive(path)
    header["total"]["type"].pop()
    header["total"]["of"].pop(0)
    with path.open("wb") as file:
        write_archive(file, header, arrays)
    assert sum(blocks.run(FIT)) == len(X)
    assert_allclose(xpca.load("model.npz").mean_, X.mean(axis=0))
