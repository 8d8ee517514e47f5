"""Where the work is done."""

from xpca._backend import Backend, backend_named
from xpca._sources.base import Layout


def backend_for(layout: Layout, device: str | None, width: int | None) -> Backend:
    return layout.home if device in (None, "auto") else backend_named(str(device))
