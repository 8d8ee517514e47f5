"""What is written: formats, types, carried text, and `transform(X, out=...)`."""

import csv
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import exact_scores, files, in_empty_folder, matrix, refusal, run  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import xpca
from xpca._output import atomic

X = matrix()
ENDINGS = ["npy", "parquet", "csv", "tsv", "csv.gz"]
TEXTS = ["007", "a,b", 'say "x"', "two\nlines", " é ", "NA", "-", "-5", "=1+1", "@SUM(A1)", "\t+A1"]


def read(path, dtype=np.float64):
    if path.endswith("npy"):
        return np.load(path)
    if path.endswith("parquet"):
        return pd.read_parquet(path).to_numpy()
    separator = "\t" if "tsv" in path else ","
    return pd.read_csv(path, sep=separator, float_precision="round_trip").to_numpy(dtype)


def save_table(**carried):
    count = len(next(iter(carried.values())))
    pq.write_table(pa.table({**carried, "a": X[:count, 0], "b": X[:count, 1]}), "X.parquet")


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_format_holds_every_type_exactly(ending, dtype):
    np.save("X.npy", matrix(6000))
    run("reduce X.npy -k 3 -o full.npy --model model.npz --memory 400kB")
    run(f"transform model.npz X.npy -o s.{ending} --dtype {dtype} --memory 400kB")
    scores = read(f"s.{ending}", dtype)
    assert scores.dtype == dtype
    assert_allclose(scores, np.load("full.npy").astype(dtype), rtol=0, atol=1e-13)


@pytest.mark.parametrize(("unit", "words"), [(1e5, "65504"), (1e-9, "too small")])
def test_results_outside_float16_are_an_error(unit, words):
    np.save("X.npy", unit * X)
    assert words in refusal("reduce X.npy -k 2 -o s.npy --dtype float16")
    run("reduce X.npy -k 2 -o s.npy --dtype float16 --whiten")
    assert_allclose(np.load("s.npy").astype(float).std(axis=0, ddof=1), 1, rtol=1e-3)


def test_carried_text_is_quoted_and_unchanged():
    save_table(label=TEXTS)
    assert run("reduce X.parquet -k 1 -o s.csv -q --no-escape-formulas").stderr == ""
    with open("s.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row[0] for row in rows] == ["label", *TEXTS]
    assert_allclose([row[1:] for row in rows[1:]], exact_scores(X[: len(TEXTS), :2], 1))


@pytest.mark.parametrize("encode", [pa.array, lambda texts: pa.array(texts).dictionary_encode()])
def test_formulas_are_escaped_by_default(encode):
    save_table(**{"=label": encode(TEXTS)})
    warning = run("reduce X.parquet -k 1 -o s.csv -q").stderr
    assert "4 cells" in warning
    assert "--no-escape-formulas" in warning
    with open("s.csv", newline="", encoding="utf-8") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=label", *TEXTS[:-3], *(f"'{text}" for text in TEXTS[-3:])]


def test_python_warns_of_formulas_too():
    save_table(label=["=1+1", "-2", "z"])
    with pytest.warns(UserWarning, match="1 cell of text in s.csv"):
        xpca.PCA(1).fit("X.parquet").transform("X.parquet", out="s.csv")


def test_parquet_carries_any_type_and_csv_names_what_it_cannot():
    save_table(label=["x", None, "z"], id=[2**62, 5, 7], tags=[{"p": 1}, {"p": 2}, None])
    assert "'tags'" in refusal("reduce X.parquet --keep id -k 1 -o s.csv")
    run("reduce X.parquet --keep id -k 1 -o s.parquet")
    carried = pq.read_table("X.parquet").drop_columns(["a", "b"])
    assert pq.read_table("s.parquet").drop_columns("PC1").equals(carried)


def test_bytes_that_csv_cannot_hold_are_named():
    save_table(digest=[b"a", b"\xff", b"c"])
    assert "'digest' holds bytes" in refusal("reduce X.parquet -k 1 -o s.csv")


def test_a_carried_column_may_not_be_named_like_a_score():
    save_table(PC1=list("xyz"))
    assert "--exclude" in refusal("reduce X.parquet -k 1 -o s.csv")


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
    dead, alive = (f"{atomic._draft_prefix()}{pid}-00.part" for pid in (2**30, os.getpid()))
    Path(dead).touch()
    Path(alive).touch()
    atomic.check_output("a")
    assert os.listdir() == [alive]


@pytest.mark.parametrize("ending", ENDINGS)
def test_transform_writes_to_a_path(ending):
    xpca.PCA(3).fit(X).transform(X, out=Path(f"s.{ending}"))
    assert_allclose(read(f"s.{ending}"), exact_scores(X, 3), atol=1e-9)


def test_transform_fills_an_array_or_a_memory_map():
    tall = matrix(6000)
    pca = xpca.PCA(3, memory="200kB").fit(tall)
    mapped = np.lib.format.open_memmap("s.npy", "w+", np.float32, (6000, 3))
    private = np.load("s.npy", mmap_mode="c")
    for out in (np.empty((6000, 3)), np.empty((3, 6000)).T, private, mapped):
        assert pca.transform(tall, out=out) is out
        assert_allclose(out, exact_scores(tall, 3), atol=1e-6)
    assert_array_equal(np.load("s.npy"), mapped)


def test_transform_fills_an_array_of_any_library(backend):
    if backend.name == "jax":
        pytest.skip("JAX arrays can't be written to")
    from reference import to_numpy

    out = backend.asarray(np.zeros((300, 2), np.float32))
    xpca.PCA(2).fit(X).transform(X, out=out)
    assert_allclose(to_numpy(out), exact_scores(X, 2), atol=1e-6)


@pytest.mark.parametrize(
    ("out", "words"),
    [(np.empty((299, 2)), "shape"), (np.empty(300), "shape"), (np.empty((300, 2), int), "float")],
)
def test_transform_refuses_an_unsuitable_array(out, words):
    with pytest.raises(ValueError, match=words):
        xpca.PCA(2).fit(X).transform(X, out=out)


def test_transform_never_writes_over_its_input():
    np.save("X.npy", X)
    pca, copy, mapped = xpca.PCA(2).fit(X), X.copy(), np.load("X.npy", mmap_mode="r")
    for data, out in (
        ("X.npy", "X.npy"),
        (mapped[:9], "X.npy"),
        (copy, copy[:, :2]),
        ("X.npy", np.load("X.npy", mmap_mode="r+")[:, :2]),
    ):
        with pytest.raises(ValueError, match="the input"):
            pca.transform(data, out=out)
    assert_array_equal(np.load("X.npy"), X)
    assert_array_equal(copy, X)


@pytest.mark.parametrize("library", ["torch", "array_api_strict"])
def test_transform_never_writes_over_a_view_in_another_library(library):
    xp, pca, copy = pytest.importorskip(library), xpca.PCA(2).fit(X), X.copy()
    for data, out in ((xp.asarray(copy), copy[:, 1:3]), (copy, xp.asarray(copy)[:, 1:3])):
        with pytest.raises(ValueError, match="the input"):
            pca.transform(data, out=out)
    assert_array_equal(copy, X)


def test_transform_never_writes_over_a_stored_input():
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    pca, store = xpca.PCA().fit(X), zarr.create_array("X.zarr", data=X)
    with h5py.File("X.h5", "w") as file:
        file["X"] = X
        for data, out in ((file["X"], file["X"]), (zarr.open("X.zarr"), store), ("X.zarr", store)):
            with pytest.raises(ValueError, match="the input"):
                pca.transform(data, out=out)
        scores = pca.transform(file["X"], out=file.create_dataset("scores", X.shape, X.dtype))
        assert_allclose(scores[:], exact_scores(X, 8), atol=1e-9)
        assert_array_equal(file["X"][:], X)
    assert_array_equal(store[:], X)
