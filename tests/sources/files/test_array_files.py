import io
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reading import matrix, read, read_all

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._sources import open_reader
from xpca._sources.files import Files, open_files
from xpca._sources.memory import memmap


def save_hdf5(path, arrays, **options):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **options)


def save_zarr(path, arrays):
    group = pytest.importorskip("zarr").open_group(path, mode="w")
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(16, 2)[: array.ndim])


def save_safetensors(path, arrays):
    pytest.importorskip("ml_dtypes")
    pytest.importorskip("safetensors.numpy").save_file(arrays, path)


def save_npy(path, arrays):
    with open(path, "wb") as file:
        np.save(file, *arrays.values())


CONTAINERS = {
    "x.npz": lambda path, arrays: np.savez(path, **arrays),
    "packed.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "x.safetensors": save_safetensors,
    "x.H5": save_hdf5,
    "x.zarr": save_zarr,
}
FORMATS = CONTAINERS | {
    "x.NPY": save_npy,
    "columns.npy": lambda path, arrays: np.save(path, np.asfortranarray(arrays["a"])),
    "columns.npz": lambda path, arrays: np.savez(path, a=np.asfortranarray(arrays["a"])),
    "packed.hdf5": lambda path, arrays: save_hdf5(path, arrays, chunks=(16, 2), compression="gzip"),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "bool"])
def test_values_and_their_transpose(tmp_path, name, dtype):
    X = (matrix() * 9).astype(dtype)
    FORMATS[name](tmp_path / name, {"a": X})
    for rows in (7, 20, 1000):
        assert_array_equal(read(tmp_path / name, rows=rows).values, X)
    assert_array_equal(read(tmp_path / name, transpose=True, rows=3).values, X.T)
    reader = open_files(Files(tmp_path / name))
    assert reader.layout.dtype == ("float32" if dtype == "float32" else "float64")
    if not name.endswith(".npz"):
        assert_array_equal(read_all(reader.transposed(), 3).values, X.T)


@pytest.mark.parametrize("name", CONTAINERS)
def test_key_chooses_among_matrices(tmp_path, name):
    path, a, b = tmp_path / name, matrix(), matrix(seed=1)
    CONTAINERS[name](path, {"a": a, "b": b, "labels": np.arange(40)})
    assert_array_equal(read(path, key="b").values, b)
    with pytest.raises(ValueError, match=r"several matrices.*key from 'a', 'b'\."):
        read(path)
    with pytest.raises(ValueError, match="no array named 'c'"):
        read(path, key="c")
    with pytest.raises(ValueError, match=rf"{name}: Expected a 2D array"):
        read(path, key="labels")


def test_bfloat16_and_foreign_byte_order(tmp_path):
    X = matrix().astype(pytest.importorskip("ml_dtypes").bfloat16)
    save_safetensors(tmp_path / "x.safetensors", {"a": X})
    np.save(tmp_path / "big.npy", X.astype(np.float32).astype(">f4"))
    for name in ("x.safetensors", "big.npy"):
        values = read(tmp_path / name).values
        assert values.dtype == np.float32
        assert_array_equal(values, X.astype(np.float32))


def test_chunks_larger_than_the_budget_are_read_in_parts(tmp_path):
    X = matrix(1000, 8)
    save_hdf5(tmp_path / "x.h5", {"deep/a": X}, chunks=(1000, 1))
    result = read(tmp_path / "x.h5", memory=60_000)
    assert_array_equal(result.values, X)
    assert result.reader.buffer_bytes < X.nbytes


@pytest.mark.parametrize("transpose", [False, True])
def test_zarr_under_a_tight_budget_is_read_a_chunk_at_a_time(tmp_path, transpose):
    X = matrix(230, 50)
    pytest.importorskip("zarr").create_array(tmp_path / "x.zarr", data=X, chunks=(70, 9))
    tight = read(tmp_path / "x.zarr", memory=30_000, transpose=transpose)
    assert_array_equal(tight.values, X.T if transpose else X)
    assert tight.reader.buffer_bytes < read(tmp_path / "x.zarr").reader.buffer_bytes / 2


@pytest.mark.parametrize(("order", "mode"), [("C", "r"), ("F", "r+"), ("C", "c")])
def test_a_memory_map_keeps_its_values_when_its_pages_are_given_back(
    tmp_path, monkeypatch, order, mode
):
    monkeypatch.setattr(memmap, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(memmap, "_RESIDENT_BYTES", 1)
    X = np.asarray(matrix(300, 20), order=order)
    np.save(tmp_path / "x.npy", X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    if mode != "r":
        X[5] = mapped[5] = 7
    reader = memmap.MemmapReader(mapped)
    reader.adapt(Budget(CPU, 10**6))
    assert_array_equal(read_all(reader, 50).values, X)
    assert_array_equal(read_all(reader.transposed()).values, X.T)
    assert np.shares_memory(reader.rows(0, 9), mapped) == (mode == "c")


def test_open_arrays(tmp_path):
    X = matrix()
    save_hdf5(tmp_path / "x.h5", {"a": X})
    save_zarr(tmp_path / "x.zarr", {"a": X})
    with sys.modules["h5py"].File(tmp_path / "x.h5") as file:
        dataset = file["a"]
        for array in (dataset, sys.modules["zarr"].open_array(tmp_path / "x.zarr/a")):
            assert_array_equal(read_all(open_reader(array)).values, X)
    with pytest.raises(ValueError, match="closed"):
        open_reader(dataset)


def test_a_sample_comes_from_all_over_every_shard(tmp_path):
    X = np.repeat(np.arange(60_000.0)[:, None], 3, axis=1)
    np.save(tmp_path / "1.npy", X[:50_000])
    np.save(tmp_path / "2.npy", X[50_000:])
    sample = read_all(open_files(Files(tmp_path / "*.npy")).sampled(8), 100).values
    assert_array_equal(sample, X[sample[:, 0].astype(int)])
    counts, _ = np.histogram(sample[:, 0], 20, (0, len(X)))
    assert np.all(abs(counts - len(X) / 8 / 20) < 2 * 24)  # A run of 24 may cross each edge.


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "x.zarr"])
def test_a_truncated_file_is_named_on_opening(tmp_path, name):
    path = tmp_path / name
    FORMATS[name](path, {"a": matrix(400)})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=rf"{name}: .*truncated"):
        open_files(Files(path))


def test_absurd_headers_are_refused(tmp_path):
    header, shape = io.BytesIO(), (10**12, 10**3)
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    (tmp_path / "x.mtx").write_text(
        f"%%MatrixMarket matrix coordinate real general\n9 9 {10**13}\n1 1 1\n"
    )
    with pytest.importorskip("h5py").File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("a", shape, "f4", chunks=(10, 10))
    pytest.importorskip("zarr").create_array(tmp_path / "x.zarr", shape=shape, dtype="f4")
    for name in ("x.npy", "x.mtx", "x.h5", "x.zarr"):
        with pytest.raises(ValueError, match=rf"{name}: .*header (claims|promises)"):
            open_files(Files(tmp_path / name))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[{}]]), "pickled"),
        (np.array([["a"]]), "text"),
        (np.ones((2, 2), complex), "Complex"),
        (np.ones((2, 2, 2)), "Expected a 2D"),
        (np.ones((0, 2)), "no rows"),
    ],
)
def test_arrays_that_are_no_matrix_of_numbers(tmp_path, array, message):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(ValueError, match=rf"x\.npy: .*{message}"):
        read(tmp_path / "x.npy")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "x.h5").write_bytes(b"?")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"x\.h5: .*h5py.*'hdf5' extra"):
        read(tmp_path / "x.h5")


@pytest.mark.parametrize(
    "option", [{"key": "a"}, {"columns": "a"}, {"weights": "a"}, {"delimiter": ";"}], ids=str
)
def test_an_option_that_does_not_apply_is_refused(tmp_path, option):
    np.save(tmp_path / "x.npy", matrix())
    with pytest.raises(ValueError, match=next(iter(option))):
        read(tmp_path / "x.npy", **option)


@pytest.mark.parametrize(
    ("old", "new"), [(b"(40, 5)", b"(40, 5#"), (b"(40, 5)", b"(-4, 5)"), (b"'<f8'", b"[<f8'")]
)
def test_a_damaged_header_is_named(tmp_path, old, new):
    np.save(path := tmp_path / "x.npy", matrix())
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match=r"x\.npy: .*(damaged|impossible shape)"):
        read(path)
