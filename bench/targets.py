"""What we aim for in fits: the fastest accurate peer's time over xpca's, with default settings.

Smaller benchmarks state their targets where they are defined. results.md shows which are met.
"""

from xpca._bench.records import FIT, GPU_FIT

FITS = {
    "narrow": 4.5,
    "tall": 3.5,
    "images": 1.8,
    "embeddings": 2.6,
    "fraction": 2.2,
    "square": 6,
    "wide": 4,
    "large": 6,
    "sparse": 5.5,
    "GPT-2 tokens": 2.5,
    "XLM-R tokens": 2.5,
    "sentence embeddings": 2.5,
    "GPT-2 activations": 2.5,
    "image patches": 4,
}
GEOMETRIC_MEANS = {FIT: 3.7, GPU_FIT: 4}
