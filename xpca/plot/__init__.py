"""Pictures of a fitted model, drawn with Matplotlib.

Each function takes a fitted `xpca.PCA` first, draws on `ax` or on a new figure, and returns those
axes. `X` is anything that `transform` takes, and is read in blocks. Components are counted from 0.

>>> pca = xpca.PCA(2).fit(X)  # doctest: +SKIP
>>> xpca.plot.scores(pca, X, labels).figure.savefig("scores.png")  # doctest: +SKIP
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need Matplotlib. Install it with: pip install matplotlib") from error

from xpca.plot._ends import ends
from xpca.plot._features import loadings
from xpca.plot._maps import axes, biplot, scores
from xpca.plot._pictures import images, reconstruction
from xpca.plot._variance import convergence, scree

__all__ = [
    "axes",
    "biplot",
    "convergence",
    "ends",
    "images",
    "loadings",
    "reconstruction",
    "scores",
    "scree",
]
