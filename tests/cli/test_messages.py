"""Messages use the command's own words, and print on any terminal."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from commands import exact_scores, in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose

from xpca._cli import main
from xpca._cli.errors import as_line
from xpca._errors import InputError, Option

X = matrix()


@pytest.mark.parametrize(
    ("option", "flag"),
    [
        (Option("max_iter"), "--max-iter"),
        (Option("n_components", 9), "-k 9"),
        (Option("solver", "svd"), "--solver svd"),
        (Option("scale", True), "--scale"),
        (Option("scale", "binomial"), "--scale-by binomial"),
        (Option("header", False), "--no-header"),
        (Option("decimal", ","), "--decimal ','"),
        (Option("keep", ["unit price"]), "--keep 'unit price'"),
    ],
)
def test_an_option_is_worded_as_it_would_be_typed(option, flag):
    assert as_line(InputError("Pass ", option, ".")) == f"Pass {flag}."


def test_a_narrow_encoding_prints_every_line():
    np.save("X.npy", X)
    run("fit X.npy -o model.npz")
    for line, words in (("info model.npz", "300 rows x 8"), ("transform --help", "T^2")):
        result = CliRunner(charset="cp1251").invoke(main, line.split(), catch_exceptions=False)
        assert words in result.output


def test_globs_keep_their_natural_order_on_windows(monkeypatch):
    save_shards(X, 11)
    monkeypatch.setattr(sys, "argv", ["xpca", "reduce", "in/*.npy", "-k", "2", "-o", "s.npy"])
    windows = type(os)("os")
    vars(windows).update(vars(os), name="nt")
    monkeypatch.setattr("click.core.os", windows)
    main(standalone_mode=False)
    assert_allclose(np.load("s.npy"), exact_scores(X, 2), atol=1e-9)


def test_a_tilde_that_the_shell_left_is_the_home_folder(monkeypatch):
    np.save("X.npy", X)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, os.path.abspath("home"))
    run("reduce X.npy -k 2 -o ~/out/")
    assert Path("home/out/X.npy").exists()


@pytest.mark.parametrize("name", ["max_iter.npy", "scale=True.npy", "n_components=3.npy"])
def test_a_file_named_like_an_option_keeps_its_name(name):
    assert refusal(f"fit {name} -o model.npz").startswith(f"Error: {name}: No such file")


def test_the_summary_and_its_warning_name_flags():
    np.save("flat.npy", np.random.default_rng(0).standard_normal((600, 200)))
    summary = run("fit flat.npy -k 5 --solver gradient --max-iter 1 -o model.npz").stderr
    assert "--solver gradient" in summary
    assert "Raise --max-iter" in summary
    assert "max_iter" not in summary
