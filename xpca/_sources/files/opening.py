"""Open every file of a job, and check that they fit together."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from xpca._sources.files.base import FileError, FormatReader, listed, require_plausible
from xpca._sources.files.named import positions, with_columns
from xpca._sources.files.paths import expand, format_of
from xpca._sources.files.reader import FilesReader
from xpca._sources.files.request import Files
from xpca._sources.files.shard import Shard
from xpca._sources.files.watch import Watch
from xpca._sources.files.whole import flip
from xpca._types import Float

_TABLE_FORMATS = ("delimited", "parquet")
_TEXT_OPTIONS = ("delimiter", "decimal", "thousands", "header", "skip_rows")


def open_files(files: Files, names: Sequence[str] | None = None) -> FilesReader:
    """A reader of `files`, whose headers have all been checked. `names` are a model's columns."""
    watches = [Watch(path) for path in expand(files.paths)]  # type: ignore[arg-type]
    formats = [format_of(watch.path) for watch in watches]
    _require_fitting_options(files, watches[0].path, formats)
    names = None if names is None else tuple(map(str, names))
    opened = [_open(watch, name, files) for watch, name in zip(watches, formats, strict=True)]
    is_table = [name in _TABLE_FORMATS for name in formats]
    _require_alike(watches, ["a table" if table else "an array" for table in is_table])
    if is_table[0]:
        from xpca._sources.files.tables import table_readers

        opened = table_readers(opened, watches, files, names)
    if files.transpose or not is_table[0]:
        opened = _matched(opened, watches, files, names, choose=not is_table[0])
    return _joined(opened, watches)


def _require_fitting_options(files: Files, path: str, formats: list[str]) -> None:
    """An option that would be ignored is a mistake."""
    if files.key is not None and set(formats) <= {"npy", "delimited", "matrix_market"}:
        raise ValueError(f"{path}: This format holds one matrix, so --key doesn't apply.")
    given = [option for option in _TEXT_OPTIONS if getattr(files, option) is not None]
    if given and "delimited" not in formats:
        raise ValueError(f"{path}: --{given[0].replace('_', '-')} is for CSV and TSV files only.")
    if files.weights is not None and files.transpose:
        raise ValueError("--weights names a column, which --transpose turns into a sample.")


def _open(watch: Watch, format_name: str, files: Files) -> Any:
    module = import_module(f"xpca._sources.files.{format_name}")
    with watch.naming_errors():
        if format_name in _TABLE_FORMATS:
            return module.open_table(watch.location, files)
        reader = module.open_matrix(watch.location, files.key)
        require_plausible(reader.layout, watch.size)
        if files.transpose and not reader.layout.n_rows:
            raise FileError("It has no rows, so its transpose has no columns.")
        return flip(reader) if files.transpose else reader


def _matched(
    readers: list[FormatReader],
    watches: list[Watch],
    files: Files,
    names: tuple[str, ...] | None,
    choose: bool,
) -> list[FormatReader]:
    """Matrices with the same columns in the same order, where their columns have names."""
    with watches[0].naming_errors():
        chosen = _chosen(readers[0], files) if choose else None
    wanted = names or chosen or readers[0].layout.names
    if wanted is None:
        return readers
    role = "which the model was fitted on" if names else f"which {watches[0].path} has"
    matched = []
    for reader, watch in zip(readers, watches, strict=True):
        with watch.naming_errors():
            reader = with_columns(reader, wanted, role) if reader.layout.names else reader
            if reader.left_out and not (names or chosen):
                raise FileError(f"It has {listed(reader.left_out)}, unlike {watches[0].path}.")
        matched.append(reader)
    return matched


def _chosen(reader: FormatReader, files: Files) -> tuple[str, ...] | None:
    present = reader.layout.names
    for option in ("keep", "weights") if present else ("keep", "weights", "columns", "exclude"):
        if getattr(files, option) is not None:
            raise FileError(f"It is an array, and --{option} is for the named columns of a table.")
    if not (present and (files.columns or files.exclude)):
        return None
    excluded = set(positions(files.exclude or (), present, "which --exclude names"))
    chosen = positions(files.columns or (), present, "which --columns names")
    chosen = [index for index in chosen or range(len(present)) if index not in excluded]
    if not chosen:
        raise FileError("--exclude leaves no column to analyse.")
    return tuple(present[index] for index in chosen)


def _joined(readers: list[FormatReader], watches: list[Watch]) -> FilesReader:
    layouts = [reader.layout for reader in readers]
    _require_alike(watches, ["dense" if one.density is None else "sparse" for one in layouts])
    filled = {watch: one for watch, one in zip(watches, layouts, strict=True) if one.n_rows != 0}
    if not filled:
        raise ValueError(f"{watches[0].path}: The data has no rows (0 samples).")
    _require_alike(list(filled), [f"{one.n_columns:,} columns wide" for one in filled.values()])
    for reader in readers:
        if reader.layout.n_rows == 0:  # It may not even know its width.
            reader.layout = next(iter(filled.values()))._replace(n_rows=0)
    is_double = any(layout.dtype == "float64" for layout in filled.values())
    dtype: Float = "float64" if is_double else "float32"
    schema = _common_schema([reader.carried_schema for reader in readers], watches)
    shards = [Shard(*pair, dtype, schema) for pair in zip(readers, watches, strict=True)]
    return FilesReader(shards, readers[0].analysed, readers[0].left_out, schema)


def _require_alike(watches: list[Watch], descriptions: list[str]) -> None:
    for watch, description in zip(watches, descriptions, strict=True):
        if description != descriptions[0]:
            raise ValueError(
                f"{watch.path} is {description}, but {watches[0].path} is {descriptions[0]}. "
                "All shards must be alike: replace it or leave it out."
            )


def _common_schema(schemas: list[Any], watches: list[Watch]) -> Any:
    """The types that hold the carried columns of every shard."""
    labels = ["unlabelled" if one is None else f"labelled by {one.names}" for one in schemas]
    _require_alike(watches, labels)
    common = schemas[0]
    for schema, watch in zip(schemas, watches, strict=True):
        if schema == common:
            continue
        import pyarrow as pa

        try:
            common = pa.unify_schemas([common, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(
                f"{watch.path}: A carried column has another type than in {watches[0].path} "
                f"({error}). Leave it out with --exclude."
            ) from None
    return common
