"""Read the `-o DIR/` folders and checkpoints of xpca 0.1.0, which recorded jobs differently.

Finished models and shards are taken over. Stored passes are left to be computed again. The
formulas here are that release's, and must not follow changes to today's.
"""

import ast
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from xpca._model.model import Model
from xpca._output.checkpoint import JobIdentity
from xpca._output.identity import digest

_VERSION, _INPUTS = "the version of xpca", "the list of inputs"
_FIT_DEFAULTS = {
    "n_components": None,
    "scale": False,
    "whiten": False,
    "solver": "auto",
    "tol": None,
    "max_iter": None,
    "precision": "auto",
    "missing": "error",
    "seed": 0,
}
_READING_DEFAULTS = {
    **dict.fromkeys(("key", "columns", "exclude", "keep", "weights")),
    "transpose": False,
    **dict.fromkeys(("delimiter", "decimal", "thousands", "header", "skip_rows")),
    "encoding": "utf-8",
}


def is_old_job(stored: Mapping[str, Any]) -> bool:
    return _VERSION in stored


def upgraded_job(stored: Mapping[str, Any], current: JobIdentity) -> JobIdentity:
    """The identity in an old job file. Inputs that haven't changed get their `current` stamps."""
    options = {name: ast.literal_eval(stored[_flag(name)]) for name in _FIT_DEFAULTS}
    options |= {name: stored[_flag(name)] for name in _READING_DEFAULTS}
    defaults, stamps = _FIT_DEFAULTS | _READING_DEFAULTS, equivalent_stamps(current)
    return JobIdentity(
        {name: value for name, value in options.items() if value != defaults[name]},
        stored[_INPUTS],
        [stamps.get(stored[path], "") for path in stored[_INPUTS]],
    )


def old_models(folder: Path) -> Iterator[Path]:
    """The finished model beside an old job file, if there is one among its passes."""
    for path in folder.glob(f"xpca-{'?' * 32}.npz"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if "components.npy" in archive.namelist():
                yield path


def equivalent_stamps(job: JobIdentity) -> dict[str, str]:
    """Today's stamp of each local input, by its old one."""
    equivalents: dict[str, str] = {}
    for path, stamp in zip(job.inputs, job.stamps, strict=True):
        files = sorted(Path(path).rglob("*")) if os.path.isdir(path) else [Path(path)]
        found = ((str(file), file.stat()) for file in files if os.path.isfile(file))
        state = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in found]
        equivalents |= dict.fromkeys(_digests(state), stamp)
    return equivalents


def model_digests(model: Model) -> list[str]:
    arrays = [model.components, model.variances, model.mean, model.scale, model.column_variances]
    options = (model.options.whiten, model.options.missing)
    return _digests((arrays, sorted(model.extras.items()), options, model.names))


def options_digests(options: Mapping[str, Any], dtype: str, inverse: bool) -> list[str]:
    """The old digests that match `options`, which are today's that aren't at their defaults."""
    reading = {**_READING_DEFAULTS, **options}
    # Text was exact by default. The same command must go on, though it now escapes formulas.
    escapes = {False, reading.pop("escape_formulas", True)}
    if len(reading) > len(_READING_DEFAULTS):
        return []
    flags = {_flag(k): tuple(v) if isinstance(v, list) else v for k, v in reading.items()}
    return [text for escape in escapes for text in _digests((flags, dtype, escape, inverse))]


def _flag(name: str) -> str:
    return "-k" if name == "n_components" else f"--{name.replace('_', '-')}"


def _digests(value: object) -> list[str]:
    """They used pickle's default protocol, which is 5 from Python 3.14 on."""
    return [digest(value, protocol) for protocol in (4, 5)]
