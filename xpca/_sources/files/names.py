"""Find columns and arrays by their names."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from xpca._errors import InputError, Message, Option
from xpca._sources.checks import matrix_shape
from xpca._sources.files.base import FormatReader
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.request import Request

FITTED = "which the model was fitted on"


def named_by(option: str) -> str:
    return Message("which ", Option(option), " names")


def positions(wanted: Sequence[str], present: Sequence[str], why: str) -> list[int]:
    """Where each name is. Letter case and surrounding spaces count only where they must."""
    if not wanted:
        return []
    exact = {name: index for index, name in enumerate(present)}
    counts, taken = Counter(map(_plain, present)), set(wanted)
    near = {_plain(name): index for name, index in exact.items() if name not in taken}
    near = {name: index for name, index in near.items() if counts[name] == 1}
    found = [exact[name] if name in exact else near.pop(_plain(name), -1) for name in wanted]
    if -1 in found:
        missing = [name for name, index in zip(wanted, found, strict=True) if index < 0]
        raise FileError(
            f"It has no column {listed(missing)}, ", why, f". Its columns are {listed(present)}."
        )
    return found


def _plain(name: str) -> str:
    return name.strip().casefold()


def repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def chosen_array(
    request: Request,
    shapes: Mapping[str, Sequence[int]],
    auxiliary: Collection[str] = (),
    is_named: bool = False,
) -> str:
    """The array to read: the one asked for, the model's, or else the only one that could be meant.

    `auxiliary` arrays only describe others. `is_named` is whether names tell what numbers mean.
    """
    key, fitted = request.files.key, request.array_name
    if (key or fitted) in shapes:
        return key or fitted or ""
    arrays = {name: shape for name, shape in shapes.items() if len(shape) > 1}
    data = [name for name in arrays if name not in auxiliary]
    # MATLAB stores scalars and vectors as matrices too.
    data = [name for name in data if sum(length != 1 for length in arrays[name]) > 1] or data
    if not arrays:
        found = f", only {listed(list(shapes))}" if shapes else ""
        raise FileError(f"It holds no array of numbers with two axes or more{found}.")
    if key:
        problem = f"It has no array named {key!r}"
    elif fitted and is_named:
        problem = f"It has no array named {fitted!r}, {FITTED}"
    elif len(data) != 1:
        problem = "It holds several matrices"
    else:
        (name,) = data
        if len(arrays[name]) > 2 and not request.files.sample_axes:
            _refuse_many_axes(name, arrays)
        return name
    raise FileError(f"{problem}. Choose with ", Option("key"), f" from {listed(list(arrays))}.")


def _refuse_many_axes(name: str, arrays: Mapping[str, Sequence[int]]) -> None:
    try:
        matrix_shape(arrays[name])
    except InputError as error:
        choice = Message(f"It holds {listed(list(arrays))}, and ", Option("key"), " chooses one. ")
        start = choice if len(arrays) > 1 else ""
        raise FileError(start, f"For {name!r}: ", error.args[0]) from None


def name_array(reader: FormatReader, key: str, is_meaningful: bool) -> FormatReader:
    """Name the array in the summary, and let a model remember a name that has a meaning."""
    reader.key, reader.notes = key, (f"array {key!r}", *reader.notes)
    reader.layout = reader.layout._replace(array_name=key if is_meaningful else None)
    return reader
