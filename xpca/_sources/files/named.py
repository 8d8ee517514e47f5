"""Choose and order the columns of a matrix by their names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from xpca._sources.base import Block, Loader
from xpca._sources.files.base import FileError, FormatReader, RelayReader, listed


def positions(wanted: Sequence[str], present: Sequence[str], role: str) -> list[int]:
    """Where each name is. Letter case and surrounding spaces count only where they must."""
    exact = {name: index for index, name in enumerate(present)}
    counts, taken = Counter(map(_plain, present)), set(wanted)
    near = {_plain(name): index for name, index in exact.items() if name not in taken}
    near = {name: index for name, index in near.items() if counts[name] == 1}
    found = [exact[name] if name in exact else near.pop(_plain(name), -1) for name in wanted]
    if -1 in found:
        missing = [name for name, index in zip(wanted, found, strict=True) if index < 0]
        raise FileError(
            f"It has no column {listed(missing)}, {role}. Its columns are {listed(present)}."
        )
    return found


def _plain(name: str) -> str:
    return name.strip().casefold()


def with_columns(reader: FormatReader, wanted: Sequence[str], role: str) -> FormatReader:
    present = reader.layout.names or ()
    if tuple(wanted) == present:
        return reader
    taken = set(wanted)
    if repeated := [name for name, n in Counter(present).items() if n > 1 and name in taken]:
        raise FileError(
            f"Columns can't be matched by name, because it repeats {listed(repeated)}. "
            "Make the names unique."
        )
    return _SelectedReader(reader, wanted, positions(wanted, present, role))


class _SelectedReader(RelayReader):
    def __init__(self, source: FormatReader, names: Sequence[str], chosen: list[int]) -> None:
        super().__init__(source)
        self.chosen = np.array(chosen)
        self.analysed = tuple(names)
        self.left_out = tuple(np.delete(np.array(source.layout.names, object), chosen))
        self.layout = source.layout._replace(n_columns=len(chosen), names=self.analysed)
        self.loaded_row_bytes += source.layout.row_bytes

    def loaders(self, rows: int) -> Iterator[Loader]:
        return (partial(self._selected, load) for load in self.source.loaders(rows))

    def _selected(self, load: Loader) -> Block:
        block = load()
        return block._replace(values=block.values[:, self.chosen])

    @property
    def loading_bytes(self) -> float:
        return max(self.source.loading_bytes, 2 * self.whole_bytes)

    def load(self) -> Block:
        return self._selected(self.source.load)
