"""`-o DIR/`: one file for each shard, skipped when finished and never mixed with another job's."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import exact_scores, files, in_empty_folder, matrix, refusal, run, save_shards  # noqa: F401
from numpy.testing import assert_allclose

X = matrix()
REDUCE = "reduce 'in/*.npy' -k 2 -o out/"
TRANSFORM = "transform model.npz 'in/*.npy' -o out/"


@pytest.fixture(autouse=True)
def _shards(in_empty_folder):  # noqa: F811
    save_shards(X)


def written():
    return np.concatenate([np.load(path) for path in sorted(Path("out").glob("*.npy"))])


def test_the_model_may_go_into_the_new_folder():
    run(f"{REDUCE} --model out/model.npz")
    assert "3 skipped" in run("transform out/model.npz 'in/*.npy' -o out/").stderr


def test_running_again_writes_only_what_is_missing():
    run(f"{REDUCE} --model model.npz")
    first = os.stat("out/part-0.npy")
    os.remove("out/part-1.npy")
    summary = run(f"{REDUCE} --model model.npz").stderr
    assert "the fit had finished" in summary
    assert "1 file written, 2 skipped" in summary
    assert os.stat("out/part-0.npy").st_ino == first.st_ino
    assert "0 files written, 3 skipped" in run(TRANSFORM).stderr
    assert_allclose(written(), exact_scores(X, 2), atol=1e-9)


def test_a_new_shard_is_added_to_a_transform_and_changes_a_reduction():
    run(f"{REDUCE} --model model.npz")
    np.save("in/part-3.npy", X[:7])
    assert "not from this job" in refusal(REDUCE)
    assert "1 file written, 3 skipped" in run(TRANSFORM).stderr
    assert_allclose(np.load("out/part-3.npy"), exact_scores(X, 2)[:7], atol=1e-9)


def test_outputs_of_another_model_are_noticed():
    run(REDUCE)
    run("fit 'in/*.npy' -k 3 -o model.npz")
    assert "another model" in refusal(TRANSFORM)
    assert "not from this job" in refusal(f"{REDUCE} --whiten")
    np.save("other.npy", X)
    assert "another model" in refusal("transform model.npz other.npy -o out/")
    run(f"{TRANSFORM} --force")
    assert_allclose(written(), exact_scores(X, 3), atol=1e-9)
    assert "another model" in refusal(REDUCE)


def test_other_output_options_are_noticed():
    run(REDUCE)
    assert "other options" in refusal(f"{REDUCE} --dtype float16")


def test_a_changed_input_is_noticed_even_with_its_size_and_time_kept():
    run(f"{REDUCE} --model model.npz")
    before = os.stat("in/part-1.npy")
    np.save("in/part-1.npy", X[:100])
    os.utime("in/part-1.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "part-1.npy already exists and came from another input" in refusal(TRANSFORM)
    assert "1 file written, 2 skipped" in run(f"{TRANSFORM} --force").stderr
    assert_allclose(np.load("out/part-1.npy"), exact_scores(X, 2)[:100], atol=1e-9)


def test_damaged_and_foreign_files_are_not_taken_as_finished():
    run(f"{REDUCE} --model model.npz")
    os.truncate("out/part-2.npy", 200)
    assert "part-2.npy already exists and has changed" in refusal(REDUCE)
    Path("other").mkdir()
    Path("other/part-0.npy").write_text("the user's own")
    assert "--force" in refusal("transform model.npz 'in/*.npy' -o other/")


@pytest.mark.parametrize("ending", ["npy", "parquet", "csv"])
def test_empty_shards_get_empty_outputs(ending):
    for number in (0, 2):
        np.save(f"in/part-{number}.npy", X[:0])
    run(f"{REDUCE} --format {ending}")
    os.remove(f"out/part-2.{ending}")
    run(f"{REDUCE} --format {ending}")
    read = {"npy": np.load, "parquet": pd.read_parquet, "csv": pd.read_csv}[ending]
    shapes = [read(f"out/part-{number}.{ending}").shape for number in range(3)]
    assert shapes == [(0, 2), (100, 2), (0, 2)]


def test_shards_of_the_same_name_keep_their_folders_and_their_format():
    for day, rows in (("monday", X[:100]), ("tuesday", X[100:])):
        Path(day).mkdir()
        pd.DataFrame(rows, columns=list("abcdefgh")).to_csv(f"{day}/data.csv.gz", index=False)
    run("reduce '*day/data.csv.gz' -k 2 -o out/")
    assert_allclose(pd.read_csv("out/tuesday/data.csv.gz"), exact_scores(X, 2)[100:], atol=1e-9)
    assert "twice" in refusal("reduce in/part-0.npy in/part-0.npy -k 2 -o again/")


def test_labels_are_kept_where_the_format_of_the_input_cannot_be_written():
    pd.DataFrame(X, columns=list("abcdefgh")).assign(label="x").to_csv("t.csv.bz2", index=False)
    run("reduce t.csv.bz2 -k 2 -o out/")
    assert list(pd.read_parquet("out/t.parquet")) == ["label", "PC1", "PC2"]


def test_the_folder_keeps_only_what_resuming_needs():
    run(f"{REDUCE} --model model.npz")
    (kept,) = Path("out/.xpca/fit").iterdir()
    assert (8, 8) in {array.shape for array in np.load("model.npz").values()}
    assert (8, 8) not in {array.shape for array in np.load(kept).values()}
    assert not any(os.getcwd().encode() in data for data in files("out", hidden=True).values())


def test_a_flag_at_its_default_is_the_same_job():
    run(REDUCE)
    assert "3 skipped" in run(f"{REDUCE} --solver auto --seed 0 --no-escape-formulas").stderr


def test_a_partitioned_data_set_gives_one_that_reads_back():
    table = pd.DataFrame(X, columns=list("abcdefgh")).assign(lang=["de"] * 100 + ["en"] * 200)
    table.to_parquet("data", partition_cols=["lang"], basename_template="part-{i}.parquet")
    run("reduce data -k 2 -o out/")
    scores = pd.read_parquet("out")
    assert list(scores.lang) == list(table.lang)
    assert_allclose(scores[["PC1", "PC2"]], exact_scores(X, 2), atol=1e-9)
