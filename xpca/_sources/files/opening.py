"""Open every file of a job, and check that they fit together."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from xpca._backend import CPU
from xpca._backend.budget import Budget
from xpca._errors import InputError, Option
from xpca._sources.base import NoRowsError
from xpca._sources.files.base import FormatReader, require_plausible
from xpca._sources.files.errors import FileError, listed
from xpca._sources.files.formats import FORMATS, Format
from xpca._sources.files.input_file import InputFile
from xpca._sources.files.names import FITTED, named_by, positions
from xpca._sources.files.paths import expand
from xpca._sources.files.reader import FilesReader
from xpca._sources.files.request import Files, Request
from xpca._sources.files.shard import Shard
from xpca._sources.files.whole import flip
from xpca._sources.urls import is_url

if TYPE_CHECKING:
    import pyarrow as pa


def open_files(
    files: Files,
    names: Sequence[str] | None = None,
    *,
    array_name: str | None = None,
    memory: int | None = None,
) -> FilesReader:
    """A reader of `files`, whose headers have all been checked.

    `names` and `array_name` are the columns and the array that a model was fitted on.
    """
    names = None if names is None else tuple(map(str, names))
    request = Request(files, Budget(CPU, memory), names, array_name)
    found = expand(files.paths, files.format)  # type: ignore[arg-type]
    inputs = [_input_file(one.path, request.budget) for one in found]
    formats = [one.format for one in found]
    _require_options_apply(files, inputs[0].path, formats)
    opened = []
    for file, form in zip(inputs, formats, strict=True):
        with file.naming_errors():
            if not file.size:
                raise FileError("The file is empty (0 bytes). Write or copy it again.")
            module = import_module(f"xpca._sources.files.{form.module}")
            opened.append(module.open_file(file, request))
    _require_alike(inputs, ["a table" if form.is_table else "an array" for form in formats])
    if formats[0].is_table:
        from xpca._sources.files.tables.matching import table_readers

        shards = list(map(Shard, table_readers(opened, inputs, request), inputs))
        chosen = None
    else:
        shards = [_array_shard(*pair, files) for pair in zip(opened, inputs, strict=True)]
        with inputs[0].naming_errors():
            chosen = _chosen_columns(shards[0], files)
    if files.transpose or not formats[0].is_table:
        _match_columns(shards, names, chosen)
    return _joined(shards)


def _input_file(path: str, budget: Budget) -> InputFile:
    if not is_url(path):
        return InputFile(path)
    from xpca._sources.files.remote import RemoteFile

    return RemoteFile(path, budget.limit)


def _require_options_apply(files: Files, path: str, formats: list[Format]) -> None:
    """An option that would be ignored is a mistake."""
    applicable = {option for form in formats for option in form.options}
    for option in sorted({option for form in FORMATS for option in form.options} - applicable):
        if getattr(files, option) is not None:
            owners = ", ".join(form.names[0] for form in FORMATS if option in form.options)
            raise InputError(f"{path}: ", Option(option), f" is only for these formats: {owners}.")


def _array_shard(reader: FormatReader, file: InputFile, files: Files) -> Shard:
    with file.naming_errors():
        require_plausible(reader.layout, file.size)
        if not files.transpose:
            return Shard(reader, file)
        if not reader.layout.n_rows:
            raise FileError("It has no rows, so its transpose has no columns.")
        flipped = flip(reader)
        flipped.notes = (*reader.notes, "transposed")
        flipped.layout = flipped.layout._replace(array_name=reader.layout.array_name)
        return Shard(flipped, file)


def _chosen_columns(shard: Shard, files: Files) -> tuple[str, ...] | None:
    """The columns of an array that the options choose, if they choose any."""
    present = shard.layout.names
    labels = shard.labels.schema.names if shard.labels else []
    if labels:
        positions(files.keep or (), labels, named_by("keep"))
    refused = {"weights": True, "keep": not labels, "columns": not present, "exclude": not present}
    for option in filter(refused.get, refused):
        if getattr(files, option) is not None:
            raise FileError("It is an array, and ", Option(option), " is for named columns.")
    if not present or (shard.analysed == present and not (files.columns or files.exclude)):
        return None
    excluded = set(positions(files.exclude or (), present, named_by("exclude")))
    chosen = positions(files.columns or shard.analysed, present, named_by("columns"))
    chosen = [index for index in chosen if index not in excluded]
    if not chosen:
        raise FileError(Option("exclude"), " leaves no column to analyse.")
    return tuple(present[index] for index in chosen)


def _match_columns(
    shards: list[Shard], fitted: tuple[str, ...] | None, chosen: tuple[str, ...] | None
) -> None:
    """Give all shards the same columns in the same order, where their columns have names."""
    first = shards[0]
    wanted = fitted or chosen or first.layout.names
    for shard in shards:
        if wanted and shard.layout.names:
            with shard.file.naming_errors():
                shard.take_columns(wanted, FITTED if fitted else f"which {first.path} has")
                if shard.left_out and not (fitted or chosen):
                    raise FileError(f"It has {listed(shard.left_out)}, unlike {first.path}.")


def _joined(shards: list[Shard]) -> FilesReader:
    _require_alike(shards, ["dense" if one.layout.density is None else "sparse" for one in shards])
    filled = [shard for shard in shards if shard.layout.n_rows != 0]
    if not filled:
        raise NoRowsError(f"{shards[0].path}: The data has no rows (0 samples).")
    _require_alike(filled, [f"{shard.layout.n_columns:,} columns wide" for shard in filled])
    gridded = [shard for shard in filled if shard.layout.grid]
    _require_alike(gridded, [f"on the grid {shard.layout.grid}" for shard in gridded])
    dtype, schema = max(shard.layout.dtype for shard in filled), _common_schema(shards)
    for shard in shards:
        if shard.layout.n_rows == 0:  # It may not even know its width.
            shard.layout = filled[0].layout._replace(n_rows=0)
        shard.convert_to(dtype, schema)
    return FilesReader(shards)


def _require_alike(inputs: Sequence[InputFile | Shard], descriptions: list[str]) -> None:
    for one, description in zip(inputs, descriptions, strict=True):
        if description != descriptions[0]:
            raise InputError(
                f"{one.path} is {description}, but {inputs[0].path} is {descriptions[0]}. "
                "All shards must be alike: replace it or leave it out."
            )


def _common_schema(shards: list[Shard]) -> pa.Schema | None:
    """The types that hold the carried columns of every shard."""
    schemas = [shard.carried_schema for shard in shards]
    _require_alike(shards, [f"labelled by {one.names}" if one else "unlabelled" for one in schemas])
    common = schemas[0]
    for shard in shards:
        if shard.carried_schema == common:
            continue
        import pyarrow as pa

        try:
            common = pa.unify_schemas([common, shard.carried_schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(
                f"{shard.path}: A carried column has another type than in {shards[0].path} "
                f"({error}). Leave it out with ",
                Option("exclude"),
                ".",
            ) from None
    return common
