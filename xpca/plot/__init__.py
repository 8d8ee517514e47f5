"""Pictures of a fitted model, drawn with Matplotlib.

Each function takes the model first, draws on `ax` (a new figure's if None), and returns the axes.
Those that take data accept whatever `transform` does, and read it in blocks.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need Matplotlib. Install it with: pip install matplotlib") from error

from xpca.plot._features import loadings
from xpca.plot._maps import axes, biplot, scores
from xpca.plot._pictures import images, reconstruction
from xpca.plot._variance import convergence, scree

__all__ = [
    "axes",
    "biplot",
    "convergence",
    "images",
    "loadings",
    "reconstruction",
    "scores",
    "scree",
]
