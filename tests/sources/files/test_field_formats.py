"""The formats of embeddings, single cells and genotypes, beside their own libraries."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather
from reading import matrix, read, read_all
from scipy import io, sparse

import xpca
from xpca._sources.files import Files, open_files

X = matrix(dtype=np.float32)
TEXTS = [f"text number {i}" for i in range(40)]


def embeddings(values=X, texts=TEXTS):
    return pa.table({"text": texts, "vector": pa.array(list(values), pa.list_(pa.float32()))})


def write_stream(table, path, rows=9):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, rows)


ARROW_WRITERS = {
    "stream": write_stream,
    "file": lambda table, path: feather.write_feather(table, path, "uncompressed", chunksize=9),
    "lz4": lambda table, path: feather.write_feather(table, path, "lz4", chunksize=9),
    "polars": lambda table, path: pytest.importorskip("polars").from_arrow(table).write_ipc(path),
}


@pytest.mark.parametrize("writer", ARROW_WRITERS)
def test_arrow(tmp_path, writer):
    path = tmp_path / "x.arrow"
    for table in (embeddings(), pa.table({"text": TEXTS, **dict(zip("abcde", X.T, strict=True))})):
        ARROW_WRITERS[writer](table, path)
        for rows in (4, 25):
            result = read(path, rows=rows)
            assert_array_equal(result.values, X, strict=True)
            assert result.carried == {"text": TEXTS}
        assert result.reader.layout.n_rows == 40
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"x\.arrow: .*truncated"):
        open_files(Files(path))


def test_a_record_batch_larger_than_the_budget(tmp_path):
    values = np.tile(np.float32(range(256)), (20_000, 1))
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values.ravel(), 256)})
    feather.write_feather(table, tmp_path / "plain.feather", "uncompressed")
    feather.write_feather(table, tmp_path / "packed.feather", "zstd")
    reader = open_files(Files(tmp_path / "plain.feather"), memory=19_000_000)
    assert_array_equal(read_all(reader, 3000).values, values)
    with pytest.raises(ValueError, match="smaller batches"):
        open_files(Files(tmp_path / "packed.feather"), memory=19_000_000)


def test_a_hugging_face_folder_lists_its_shards(tmp_path):
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    for name, rows in zip([*names, "cache-1f.arrow"], np.s_[:25, 25:, :3], strict=True):
        write_stream(embeddings()[rows], tmp_path / name)
    (tmp_path / "dataset_info.json").write_text("{}")
    state = {"_data_files": [{"filename": name} for name in names]}
    (tmp_path / "state.json").write_text(json.dumps(state))
    assert_array_equal(read(tmp_path).values, X)


@pytest.mark.parametrize(
    ("ending", "dtype"), [("fvecs", "f4"), ("bvecs", "u1"), ("fbin", "f4"), ("i8bin", "i1")]
)
def test_vector_files(tmp_path, ending, dtype):
    values, path = (abs(X) * 9).astype(dtype), tmp_path / f"x.{ending}"
    if "vecs" in ending:
        content = b"".join(np.int32(5).tobytes() + row.tobytes() for row in values)
    else:
        content = np.uint32(values.shape).tobytes() + values.tobytes()
    path.write_bytes(content)
    assert_array_equal(read(path).values, values, strict=True)
    assert_array_equal(read(path, transpose=True).values, values.T)
    assert_array_equal(read(path.rename(tmp_path / "base"), format=ending).values, values)
    for damaged in (content[:-1], content + bytes(len(content) // 40)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"truncated|too long|differ in length"):
            read(path)


@pytest.fixture
def genotypes(tmp_path):
    calls = np.random.default_rng(0).choice(np.float32([0, 1, 2, np.nan]), (43, 21))
    names = {"iid": [f"s{i}" for i in range(43)], "sid": [f"rs{i}" for i in range(21)]}
    pytest.importorskip("bed_reader").to_bed(tmp_path / "x.bed", calls, names)
    return calls, names


@pytest.mark.parametrize(("rows", "memory"), [(3, None), (10, 400), (100, None)])
def test_plink(tmp_path, genotypes, rows, memory):
    calls, names = genotypes
    result = read(tmp_path / "x.bed", rows=rows, memory=memory)
    assert_array_equal(result.values, calls, strict=True)
    assert_array_equal(read_all(result.reader.transposed(), rows).values, calls.T)
    assert result.carried["IID"] == names["iid"]
    assert_array_equal(result.reader.shards[0].reader.load().values, calls)
    assert result.reader.layout.names == tuple(names["sid"])
    assert_array_equal(read(tmp_path / "x.bed", names=["rs7", "rs2"]).values, calls[:, [7, 2]])


def test_plink_files_that_do_not_belong_together(tmp_path, genotypes):
    (tmp_path / "x.bim").write_text("1 rs0 0 5 A C\n")
    with pytest.raises(ValueError, match="43 samples and 1 variants"):
        read(tmp_path / "x.bed")
    (tmp_path / "x.fam").unlink()
    with pytest.raises(ValueError, match=r"needs the \.fam file"):
        read(tmp_path / "x.bed")


@pytest.mark.parametrize("memory", [None, 5_000_000], ids=["whole", "streamed"])
@pytest.mark.parametrize(("genes", "ending"), [("features", ".gz"), ("genes", "")])
def test_a_10x_folder(tmp_path, memory, genes, ending):
    counts = np.random.default_rng(0).poisson(0.5, (900, 40))
    counts[[0, 400, 401, -1]] = 0
    io.mmwrite(tmp_path / "_all.mtx", sparse.csc_array(counts.T).tocoo(), "made by a test")
    barcodes, symbols = [f"AC{i}" for i in range(900)], [f"G{i}" for i in range(40)]
    texts = {
        "matrix.mtx": (tmp_path / "_all.mtx").read_text(),
        "barcodes.tsv": "\n".join(barcodes),
        f"{genes}.tsv": "".join(f"ENS{symbol}\t{symbol}\n" for symbol in symbols),
    }
    for name, text in texts.items():
        (tmp_path / (name + ending)).write_bytes(
            (gzip.compress if ending else bytes)(text.encode())
        )
    result = read_all(open_files(Files(tmp_path), memory=memory), 100)
    assert_array_equal(result.values, counts)
    assert result.carried == {"barcode": barcodes}
    assert result.reader.layout.names == tuple(symbols)
    assert bool(result.reader.shards[0].reader.whole_only) == (memory is None)


def test_streamed_entries_must_stay_in_order_and_all_be_there(tmp_path):
    io.mmwrite(tmp_path / "x.mtx", sparse.coo_array(np.ones((300, 40))))
    text = (tmp_path / "x.mtx").read_text().removesuffix("300 40 1\n")
    for end, message in {"1 40 1\n": "not in the order", "": "truncated"}.items():
        (tmp_path / "x.mtx").write_text(text + end)
        with pytest.raises(ValueError, match=message):
            read_all(open_files(Files(tmp_path / "x.mtx"), memory=5_000_000), 100)


def test_the_lists_beside_a_plink_file_are_inputs_too(tmp_path, genotypes):
    before = open_files(Files(tmp_path / "x.bed"))
    assert {*before.storage.paths} == {str(path) for path in tmp_path.iterdir()}
    (tmp_path / "x.bim").write_text((tmp_path / "x.bim").read_text().replace("rs", "snp"))
    assert open_files(Files(tmp_path / "x.bed")).stamps != before.stamps


def test_a_plink_file_that_counts_the_other_allele_is_refused(tmp_path, genotypes):
    (calls, names), other = genotypes, tmp_path / "y.bed"
    swapped = {"allele_1": ["A2"] * 21, "allele_2": ["A1"] * 21}
    pytest.importorskip("bed_reader").to_bed(other, 2 - calls, names | swapped)
    with pytest.raises(ValueError, match=r"y\.bed is on the grid of counted alleles"):
        read([tmp_path / "x.bed", other])
    pca = xpca.PCA(1, missing="mean").fit(xpca.Files(tmp_path / "x.bed", columns=["rs7", "rs2"]))
    assert pca.transform(tmp_path / "x.bed").shape == (len(calls), 1)
    with pytest.raises(ValueError, match="counted alleles"):
        pca.transform(other)


def test_streamed_entries_that_count_from_zero_are_refused(tmp_path):
    io.mmwrite(tmp_path / "x.mtx", sparse.coo_array(np.ones((300, 40))))
    (tmp_path / "x.mtx").write_text((tmp_path / "x.mtx").read_text().replace("\n1 ", "\n0 "))
    with pytest.raises(ValueError, match="outside 1 to 300"):
        read_all(open_files(Files(tmp_path / "x.mtx"), memory=5_000_000), 100)
