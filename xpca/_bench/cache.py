"""References and tuned settings, kept between runs because they take longer than the races."""

import json
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse


def remembered(key: str, compute: Callable[[], Any]) -> Any:
    """`compute()`, kept as JSON in the folder that XPCA_BENCH_CACHE names, if it is set."""
    if not (folder := os.environ.get("XPCA_BENCH_CACHE")):
        return compute()
    path = Path(folder, f"{key}.json")
    if not path.exists():
        text = json.dumps(compute())
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as partial:
            partial.write(text)
        Path(partial.name).replace(path)
    return json.loads(path.read_text())


def fingerprint(data: Any) -> str:
    """A key that follows the content, so that a changed generator or file finds no stale entry."""
    parts = (data.data, data.indices, data.indptr) if sparse.issparse(data) else (data,)
    checksum = 0
    for part in parts:
        for piece in np.array_split(part, 64):
            checksum = zlib.crc32(np.ascontiguousarray(piece).data, checksum)
    return f"{data.shape[0]}x{data.shape[1]}-{data.dtype}-{checksum:08x}"
