from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet
from reading import matrix, read, read_all

import xpca


@pytest.fixture
def table(tmp_path):
    def write_and_read(content, group=16, name="x.parquet", **options):
        parquet.write_table(pa.table(content), tmp_path / name, row_group_size=group)
        return read(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 5)],
    ids=str,
)
@pytest.mark.parametrize("rows", [7, 16, 35])
def test_a_list_column_is_the_features_and_all_else_is_carried(table, kind, rows):
    X = matrix(dtype=np.float32)
    others = {"id": list(range(40)), "tags": [["a"]] * 40, "w": abs(X[:, 0]).tolist()}
    result = table({"vector": pa.array(list(X), kind), **others}, rows=rows, weights="w")
    assert_array_equal(result.values, X)
    assert_array_equal(result.weights, others["w"])
    assert result.carried == others
    assert (result.reader.layout.dtype, result.reader.layout.names) == ("float32", None)


def test_several_list_columns_need_a_choice(table):
    columns = {"a": [[1.0, 2.0]] * 3, "b": [[3, 4]] * 3}
    with pytest.raises(ValueError, match="one of 'a', 'b' with columns"):
        table(columns)
    for choice in ({"columns": "b"}, {"key": "b"}, {"keep": "a"}):
        assert_array_equal(table(columns, **choice).values, columns["b"])


@pytest.mark.parametrize("odd", [[1.0], None])
def test_an_uneven_list_is_placed(table, odd):
    with pytest.raises(ValueError, match=r"x\.parquet: Row 20, column 'a': the list has"):
        table({"a": [[1.0, 2.0]] * 20 + [odd, [1.0, 2.0, 3.0]]})


def test_columns_of_every_numeric_type(table):
    columns = {
        "a.b": pa.array([2**31 - 1, None], pa.int32()),
        "a": [True, False],
        "c": [Decimal("1.5"), Decimal("2.25")],
        "d": np.float16([0.5, 1]),
        "code": ["12", "007"],
        "kind": pa.array(["x", "y"]).dictionary_encode(),
    }
    result = table(columns)
    assert_array_equal(result.values, [[2**31 - 1, 1, 1.5, 0.5], [np.nan, 0, 2.25, 1]])
    assert result.carried == {"code": ["12", "007"], "kind": ["x", "y"]}


def test_ids_and_numbers_stored_as_text_are_not_guessed(table):
    with pytest.raises(ValueError, match="'n' looks like an ID"):
        table({"a": matrix()[:, 0], "n": np.arange(40) * 3})
    columns = {"a": [1.0, 2.0, 0.0], "b": ["1.5", "2.5", "oops"]}
    with pytest.raises(ValueError, match="'b' holds numbers that are stored as text"):
        table(columns)
    with pytest.raises(ValueError, match="Row 2, column 'b': 'oops'"):
        table(columns, columns=["a", "b"])


def test_a_pandas_index_is_carried(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame(matrix(4, 2), [7, 3, 9, 1], ["a", "b"])
    frame.rename_axis("sample").to_parquet(tmp_path / "x.parquet")
    result = read(tmp_path / "x.parquet")
    assert_array_equal(result.values, frame)
    assert result.carried == {"sample": [7, 3, 9, 1]}


@pytest.mark.parametrize("labels", [{}, {"name": list(map("n{}".format, range(20_000)))}])
def test_a_row_group_larger_than_the_budget(table, labels):
    X = matrix(20_000, 60)
    columns = {f"c{index}": column for index, column in enumerate(X.T)} | labels
    result = table(columns, group=15_000, memory=24_000_000, rows=3000)
    assert_array_equal(result.values, X)
    assert result.carried == labels
    assert result.reader.buffer_bytes < 16_000_000


def test_shards_are_matched_by_name_and_their_types_widened(tmp_path, table):
    table({"a": [1.5], "b": [2.5], "n": pa.array([1], pa.int8())}, name="1.parquet")
    table({"n": [1000], "b": np.float32([3.5]), "a": np.float32([4.5])}, name="2.parquet")
    result = read(tmp_path, keep="n")
    assert_array_equal(result.values, [[1.5, 2.5], [4.5, 3.5]])
    assert result.carried == {"n": [1, 1000]}
    (tmp_path / "3.parquet").write_bytes((tmp_path / "1.parquet").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"3\.parquet: .*truncated"):
        read(tmp_path)


def test_a_model_takes_its_list_column_by_name(tmp_path):
    text, image = matrix(), matrix(seed=1)
    both, other = tmp_path / "both.parquet", tmp_path / "other.parquet"
    parquet.write_table(pa.table({"image_emb": list(image), "text_emb": list(text)}), both)
    parquet.write_table(pa.table({"image_emb": list(image)}), other)
    pca = xpca.PCA(2).fit(xpca.Files(both, columns="text_emb"))
    assert_allclose(pca.transform(both), (text - pca.mean_) @ pca.components_.T)
    with pytest.raises(ValueError, match="no column 'text_emb', which the model was fitted on"):
        pca.transform(other)
    scores = pca.transform(xpca.Files(other, columns="image_emb"))
    assert_allclose(scores, (image - pca.mean_) @ pca.components_.T)


def test_an_id_stored_as_floats_is_refused(table):
    with pytest.raises(ValueError, match="'user_id' looks like an ID"):
        table({"a": [0.5, 0.1, 0.2], "user_id": [1234.0, None, 17.0]})


@pytest.mark.parametrize("nested", [False, True])
def test_carried_text_counts_by_its_decoded_size_and_not_in_a_fit(table, nested):
    texts = ["short"] * 2000 + ["x" * 10_000] * 1000
    result = table({"a": matrix(3000)[:, 0], "t": [[t] for t in texts] if nested else texts}, 3000)
    assert 10_000 < result.reader.carried_row_bytes < 11_000
    assert result.reader.loaded_row_bytes > 10_000
    values_only = result.reader.values_only()
    assert values_only.loaded_row_bytes < 100
    assert not read_all(values_only, 1000).carried
