import os
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reading import matrix, read, read_all

from xpca._sources.files import Files, open_files


@pytest.fixture
def shards(tmp_path):
    parts = np.split(matrix(60), 3)
    paths = [str(tmp_path / f"part{number}.npy") for number in (1, 2, 10)]
    for path, part in zip(paths, parts, strict=True):
        np.save(path, part)
    return paths, parts


def test_globs_and_folders_go_in_natural_order_and_lists_as_given(tmp_path, shards):
    paths, parts = shards
    (tmp_path / "_SUCCESS").touch()
    for pattern in (tmp_path / "part*.npy", tmp_path):
        result = read(pattern)
        assert result.reader.paths == tuple(paths)
        assert_array_equal(result.values, np.concatenate(parts))
    assert_array_equal(read(paths[::-1]).values, np.concatenate(parts[::-1]))


def test_some_shards_and_the_transpose_of_all(shards):
    paths, parts = shards
    reader = open_files(Files(paths))
    assert_array_equal(read_all(reader.select([0, 2])).values, np.concatenate(parts[::2]))
    assert_array_equal(read_all(reader.transposed(), 2).values, np.concatenate(parts).T)


def test_an_existing_path_is_no_glob(tmp_path):
    np.save(tmp_path / "a1.npy", matrix(seed=1))
    np.save(tmp_path / "a[1].npy", matrix())
    assert_array_equal(read(tmp_path / "a[1].npy").values, matrix())


def test_paths_survive_a_change_of_folder(tmp_path, shards, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = open_files(Files("part1.npy"))
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(read_all(reader).values, shards[1][0])


def test_empty_shards_and_mixed_types(tmp_path):
    parts = [np.empty((0, 5)), matrix(dtype=np.float32), matrix(seed=1)]
    for index, part in enumerate(parts):
        np.save(tmp_path / f"{index}.npy", part)
    reader = open_files(Files(tmp_path))
    assert {load().values.dtype.name for load in reader.loaders(9)} == {"float64"}
    assert_array_equal(read_all(reader).values, np.concatenate(parts))
    assert open_files(Files(tmp_path / "[01].npy")).layout.dtype == "float32"


def test_inputs_that_cannot_be_opened(tmp_path, shards):
    with pytest.raises(FileNotFoundError, match="No file matches"):
        read(tmp_path / "*.csv")
    (tmp_path / "book.xlsx").write_text("?")
    (tmp_path / "empty.npy").touch()
    (tmp_path / "table.csv").write_text("a,b\n1.5,2\n")
    np.save(tmp_path / "narrow.npy", matrix(d=4))
    messages = {
        "book.xlsx": ": Unknown format",
        "empty.npy": ": The file is empty",
        "table.csv": " is a table, but .*part1.npy is an array",
        "narrow.npy": " is 4 columns wide, but .*part1.npy is 5",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=name + message):
            open_files(Files([*shards[0], tmp_path / name]))


def truncate(paths):
    os.truncate(paths[1], 300)


def swap(paths):
    for old, new in ((1, 3), (2, 1), (3, 2)):
        os.rename(*([*paths, paths[0] + "~"][index] for index in (old, new)))


def rewrite(paths):
    np.save(paths[1], matrix(20, seed=5))


@pytest.mark.parametrize("fault", [truncate, swap, rewrite, lambda paths: os.remove(paths[1])])
@pytest.mark.parametrize("blocks_before", [0, 4])
def test_a_shard_that_changes_is_named(shards, fault, blocks_before):
    paths, _ = shards
    for path in paths:
        os.utime(path, ns=(0, 0))
    loaders = open_files(Files(paths)).loaders(7)
    for _ in range(blocks_before):
        next(loaders)()
    time.sleep(0.02)  # A tick of the file system's clock.
    fault(paths)
    with pytest.raises(ValueError, match=r"part2\.npy: The file was changed"):
        [load() for load in loaders]


def test_a_lost_zarr_chunk_is_not_read_as_zeros(tmp_path):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(tmp_path / "x.zarr", data=matrix(), chunks=(10, 5))
    loaders = open_files(Files(tmp_path / "x.zarr")).loaders(10)
    next(loaders)()
    (tmp_path / "x.zarr/c/3/0").unlink()
    with pytest.raises(ValueError, match=r"x\.zarr: The file was changed"):
        [load() for load in loaders]
