"""Several files as one matrix."""

import glob
from collections.abc import Iterator
from functools import partial

import numpy as np

from xpca._sources.arrays import ArrayReader
from xpca._sources.base import Block, Loader, Reader
from xpca._sources.files.request import Files


class FilesReader(Reader):
    analysed: tuple[str, ...] = ()
    carried: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()

    def __init__(self, paths: tuple[str, ...]) -> None:
        self.paths = paths
        self.shards = [ArrayReader(np.load(path, mmap_mode="r")) for path in paths]
        n_rows = sum(shard.layout.n_rows or 0 for shard in self.shards)
        self.layout = self.shards[0].layout._replace(n_rows=n_rows)

    def loaders(self, rows: int) -> Iterator[Loader]:
        for path, shard in zip(self.paths, self.shards, strict=True):
            for load in shard.loaders(rows):
                yield partial(_placed, load, path)


def _placed(load: Loader, path: str) -> Block:
    return load()._replace(place=path)


def open_files(files: Files, names: tuple[str, ...] | None = None) -> FilesReader:
    return FilesReader(tuple(p for g in files.paths for p in sorted(glob.glob(g)) or [g]))
