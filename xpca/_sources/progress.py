"""A bar for one pass over the data."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0


def is_shown(progress: bool | str) -> bool:
    if progress != "auto":
        return bool(progress)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(
    progress: bool | str, label: str, n_rows: int | None
) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each count of finished rows."""
    if not is_shown(progress):
        yield lambda rows: None
        return
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit.

    forced = progress is True
    delay = 0 if forced else _QUIET_SECONDS
    with Bar(
        desc=label, total=n_rows, unit=" rows", unit_scale=True, delay=delay, leave=forced
    ) as bar:
        yield bar.update
