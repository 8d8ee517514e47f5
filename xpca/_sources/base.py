"""What a source is: blocks of rows, and two ways to run a function over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from xpca._backend import CPU, Backend
from xpca._backend.budget import Budget
from xpca._errors import InputError, Option
from xpca._types import Array, Float

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
_NO_ROWS = "The data has no rows (0 samples). Pass a matrix with one row for each sample."
FETCH_BYTES_PER_SECOND = 1e9
"""The planner's rate for rows that other code reads or computes anew in each pass."""


class EnoughRows(Exception):
    """Raised by the sink of a `map`, to end the pass early."""


class NoRowsError(InputError):
    """The input is empty. That is no error in one file of several, or in one batch."""

    def __init__(self, message: str | Option = _NO_ROWS) -> None:
        super().__init__(message)


class Block(NamedTuple):
    """A run of one or more rows. Functions over blocks never write to it."""

    values: Array
    """Rows × columns in the input's own type: dense, or sparse without duplicate entries."""
    start: int = 0
    """Index of the first row within `place`."""
    weights: Array | None = None
    """A float64 weight for each row, on any backend."""
    place: str = ""
    """The file or chunk that the rows are from. Empty where `start` counts the whole input."""
    carried: pa.Table | None = None
    """Other columns of these rows, such as labels, for the sink of a `map`."""
    out: Array | None = None
    """The host array that the block's resulting rows will go to. A function may write there."""


Loader = Callable[[], Block]


class Layout(NamedTuple):
    """What is known of the data before it is read."""

    n_rows: int | None
    """None if only reading it all would tell."""
    n_columns: int
    dtype: Float
    """The result type: float32 for float32 and narrower floats, otherwise float64."""
    row_bytes: float
    """Size of a row in a block's `values`."""
    home: Backend = CPU
    """The library and device that hold the data, and that results follow."""
    names: tuple[Any, ...] | None = None
    density: float | None = None
    """Share of the entries that are stored, if blocks are sparse."""
    read_seconds: float = 0.0
    """Nominal time to fetch one row, beyond touching memory."""
    integer_bytes: int = 0
    """The item size if every block holds integers or booleans, otherwise 0."""
    single_pass: bool = False
    """Whether the data can be read only once, like a generator."""
    array_name: str | None = None
    """The vector column or the named array that the values come from."""
    grid: str | None = None
    """What the columns mean beyond their names: a field's coordinates, or the counted alleles."""


class Storage(NamedTuple):
    """Where the input is kept, so that no output overwrites it, and what its rows carry."""

    paths: tuple[str, ...] = ()
    """The files that were given by name."""
    array: Array | None = None
    """The caller's own array: in memory, memory-mapped, or open in h5py or Zarr."""
    carried_schema: pa.Schema | None = None
    """The columns of each block's `carried`."""


class Work(NamedTuple):
    """What a function over blocks costs, so that a source can size its blocks and threads."""

    row_seconds: float
    """Nominal time for one row, with all of the backend's threads."""
    result_bytes: float = 0
    """Size of a partial result of `reduce`."""
    row_bytes: float = 0
    """Memory for each row of a block, such as its output, beyond one shifted tile."""
    held_bytes: float = 0
    """Memory that the caller holds meanwhile."""
    label: str = ""
    dense_tiles: bool = True
    """Whether it makes dense tiles of a block, which sparse products don't."""
    operand_bytes: float = 0
    """Size of a matrix that is read again for each block, which makes small blocks slow."""


@dataclass(frozen=True)
class Resources:
    """Where and within what limits a source runs."""

    backend: Backend
    budget: Budget
    progress: bool | str = False
    threaded: bool = True
    """False where the caller already runs one source on each core."""


class Source(ABC):
    """Data, and the means to run over it. Functions passed in are pure and picklable."""

    layout: Layout
    resources: Resources
    storage = Storage()

    @abstractmethod
    def reduce(self, f: Callable[[Block], T], merge: Callable[[T, T], T], work: Work) -> T:
        """Merge `f` of every block, earlier rows on the left. Results are named tuples.

        Raises NoRowsError if there are no rows.
        """

    @abstractmethod
    def map(self, f: Callable[[Block], T], sink: Callable[[Block, T], None], work: Work) -> None:
        """Hand each block and `f` of it to `sink`, in order, in the calling thread."""

    @abstractmethod
    def collect(self, f: Callable[[Block], Array], width: int, dtype: Float, work: Work) -> Array:
        """The rows of `f` of every block, stacked into the kind of array that the input was."""

    @property
    def weights(self) -> Array | None:
        """The weights of all rows, if there are any and the source can be transposed."""
        return None

    @property
    def device(self) -> str:
        """Where the blocks are worked on."""
        return self.resources.backend.name

    @property
    def buffer_bytes(self) -> float:
        """The part of the budget that reading takes."""
        return 0

    def transposed(self) -> Source | None:
        """The transpose, without weights, if it is about as cheap to read.

        The `start` of its blocks, and of its sample's, counts the whole input.
        """
        return None

    def sampled(self, step: int) -> Source | None:
        """About one row in `step`, from all over the data, if that saves reading the rest."""
        return None


class Reader(ABC):
    """One kind of input, cut into blocks for a `LocalSource` to run over."""

    layout: Layout
    loaded_row_bytes: float = 0
    """Peak memory for each row while a block is loaded. Zero if blocks are views."""
    buffer_bytes: float = 0
    """Memory that reading takes at any block size."""
    weights: Array | None = None
    """The weights of all rows, if they are known before reading."""
    natural_rows: int = 0
    """Blocks of this many rows are the cheapest to read, such as a Parquet row group."""
    estimated_rows: int | None = None
    """For the progress bar, where the length isn't known."""
    result_home: Backend | None = None
    """The input's own library, if the blocks are NumPy's views of its memory."""
    paths: tuple[str, ...] = ()
    array: Array = None
    carried_schema: pa.Schema | None = None

    @property
    def storage(self) -> Storage:
        return Storage(self.paths, self.array, self.carried_schema)

    def adapt(self, budget: Budget) -> None:  # noqa: B027
        """Size any buffers to the host's budget, before the first pass."""

    @abstractmethod
    def loaders(self, rows: int) -> Iterator[Loader]:
        """A call for each block of 1 to `rows` rows, in order.

        The calls run in worker threads, several at once. The iterator itself runs in the calling
        thread while the workers compute, so a format that must be read in order reads there.
        """

    def values_only(self) -> Reader:
        """The same rows without their carried columns, which then need not be read."""
        return self

    def transposed(self) -> Reader | None:
        """See `Source.transposed`."""
        return None

    def sampled(self, step: int) -> Reader | None:
        """See `Source.sampled`."""
        return None

    def sampled_in_runs(self, step: int) -> Reader | None:
        """A sample whose blocks keep their `start`."""
        return None


class ReaderWrapper(Reader):
    """A reader that starts with all of another's attributes, and gives its own blocks."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.layout, self.weights = reader, reader.layout, reader.weights
        self.loaded_row_bytes, self.buffer_bytes = reader.loaded_row_bytes, reader.buffer_bytes
        self.natural_rows, self.estimated_rows = reader.natural_rows, reader.estimated_rows
        self.paths, self.array, self.carried_schema = reader.storage
        self.result_home = reader.result_home
