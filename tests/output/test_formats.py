"""What is written: formats, types and carried text."""

import csv
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from commands import (
    exact_scores,
    in_empty_folder,  # noqa: F401
    matrix,
    refusal,
    run,
    run_child,
)
from numpy.testing import assert_allclose

import xpca
from xpca._cli.fitting import Fitting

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


@pytest.mark.parametrize(
    "encode",
    [
        pa.array,
        lambda texts: pa.array(texts).dictionary_encode(),
        pytest.param(
            partial(pa.array, type=pa.string_view()),
            marks=pytest.mark.skipif(
                int(pa.__version__.partition(".")[0]) < 21,
                reason="this Arrow can't write string views to Parquet",
            ),
        ),
    ],
)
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


@pytest.mark.parametrize("ending", ENDINGS)
def test_transform_writes_to_a_path(ending):
    xpca.PCA(3).fit(X).transform(X, out=Path(f"s.{ending}"))
    assert_allclose(read(f"s.{ending}"), exact_scores(X, 3), atol=1e-9)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_large_carried_text_is_written_within_the_budget(ending):
    texts = pa.array([f"={number:05}" * 1700 for number in range(80)])
    text = pa.DictionaryArray.from_arrays(np.arange(12_000) % 80, texts)
    columns = dict(zip("abc", matrix(12_000, 3).T, strict=True))
    pq.write_table(pa.table({"text": text, **columns}), "X.parquet", store_schema=False)
    status, errors = run_child(f"reduce X.parquet -k 1 -o s.{ending} --memory 64MB", show_peak)
    assert status == 0, errors
    assert int(errors.partition("Peak")[2].split()[0]) < 64e6
    written = pq.read_table("s.parquet") if ending == "parquet" else pyarrow.csv.read_csv("s.csv")
    assert written["text"][-1].as_py().removeprefix("'") == texts[-1].as_py()


def show_peak():
    """Have the job end by printing the most that Arrow has held."""
    pools = {
        pool.backend_name: pool for pool in (pa.system_memory_pool(), pa.default_memory_pool())
    }
    Fitting.finish = lambda _: print(
        "Peak", sum(p.max_memory() for p in pools.values()), file=sys.stderr
    )
