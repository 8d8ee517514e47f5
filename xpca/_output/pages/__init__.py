"""What xpca's web pages share: a layout, escaping, and plots held in data URLs."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from xpca import __version__

# The browser sets the text, since it has fonts for every script. The salt makes pages repeatable.
_STYLE: list[Any] = ["default", {"svg.fonttype": "none", "svg.hashsalt": "xpca"}]
_INCHES = (6.6, 4.4)


def template(package: str, name: str, **filters: Callable[..., str]) -> jinja2.Template:
    """A template in `package`, which may extend layout.html."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p, ".") for p in (package, __name__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    environment.filters.update(number="{:.4g}".format, count="{:,.0f}".format)
    return environment.get_template(name, globals={"version": __version__})


def data_url(draw: Callable[..., object]) -> str:
    """What `draw(ax=...)` draws, as an SVG image."""
    image = io.BytesIO()
    with matplotlib.style.context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support .* natively")
        figure = Figure(_INCHES, layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(image, format="svg", dpi=130, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode("ascii")
