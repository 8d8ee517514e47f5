"""The backend that a device's name means for some data."""

from collections.abc import Callable

from xpca._backend import Backend, backend_named
from xpca._sources.base import Layout

Device = str | Callable[[Layout], Backend] | None
"""A name, or a picklable function that chooses."""


def backend_for(layout: Layout, device: Device) -> Backend:
    """Without a name, or with "auto", work is done where the data is."""
    if callable(device):
        return device(layout)
    home, device = layout.home, str(device or "auto")
    # Data on a GPU is worked on there, by its own library.
    stays = home.name.startswith("cuda") and device in ("cuda", home.name)
    return home if stays or device == "auto" else backend_named(device)
