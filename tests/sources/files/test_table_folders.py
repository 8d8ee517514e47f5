"""Folders of Parquet files, whose names and logs say what belongs to the table."""

import sys

import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import parquet
from reading import matrix, read

X = matrix(6, 2)
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "lang": ["de"] * 2 + ["e n/x"] * 3 + [None]})


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "lang=*/*", "lang=*"])
def test_partition_folders_are_carried(tmp_path, pattern):
    root = tmp_path / "run=1"
    parquet.write_to_dataset(TABLE, root, ["lang"])
    (root / "_temporary").mkdir()
    parquet.write_table(TABLE, root / "_temporary/part.parquet")
    result, order = read(root / pattern), [5, 0, 1, 2, 3, 4]
    assert_array_equal(result.values, X[order])
    assert result.carried == {"lang": TABLE["lang"].take(order).to_pylist()}
    assert read(root / pattern, exclude="lang", keep="run").carried == {"run": ["1"] * 6}


def test_the_advice_for_a_mixed_folder_matches_its_files(tmp_path):
    for name in ("a.csv", "README"):
        (tmp_path / name).write_text("a,b\n1.5,2\n")
    with pytest.raises(ValueError, match=r"'README', 'a\.csv'.*\*\.csv"):
        read(tmp_path)


@pytest.mark.parametrize("partitions", [None, ["lang"]])
def test_only_the_live_rows_of_a_delta_table_are_read(tmp_path, monkeypatch, partitions):
    deltalake = pytest.importorskip("deltalake")
    for rows in (TABLE[:2], TABLE[2:5]):
        deltalake.write_deltalake(tmp_path, rows, mode="overwrite", partition_by=partitions)
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    for pattern in ("", "**/*.parquet"):
        result = read(tmp_path / pattern)
        assert_array_equal(result.values, X[2:5])
        assert result.carried == {"lang": ["e n/x"] * 3}
    with pytest.raises(ValueError, match="has removed it"):
        read(list(tmp_path.glob("**/part*.parquet")))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ValueError, match="'delta' extra"):
        read(tmp_path)


@pytest.mark.parametrize("log", ["metadata/v1.metadata.json", "data/.hoodie/hoodie.properties"])
def test_other_tables_with_a_log_are_refused(tmp_path, log):
    for path in (tmp_path / log, tmp_path / "data/1.parquet"):
        path.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(TABLE, path)
    with pytest.raises(ValueError, match=r"(Iceberg|Hudi) table may hold files that were replaced"):
        read(tmp_path / "data")
    assert_array_equal(read(tmp_path / "data/1.parquet").values, X)


def test_other_folders_that_start_with_an_underscore_hold_data(tmp_path):
    parquet.write_to_dataset(TABLE.rename_columns(["a", "b", "_lang"]), tmp_path, ["_lang"])
    for pattern in ("", "*/*.parquet"):
        assert len(read(tmp_path / pattern).carried["_lang"]) == 6
