"""Denoising: signal gathers in a few components, while noise spreads over all of them."""

import numpy as np
from sklearn.datasets import load_digits

import xpca

clean = load_digits().data
noisy = clean + np.random.default_rng(0).normal(0, 4, clean.shape)

# The threshold finds from the noisy data alone which components stand above the noise.
pca = xpca.PCA("threshold").fit(noisy)
denoised = pca.reconstruct(noisy)

before, after = (np.sqrt(np.mean((rows - clean) ** 2)) for rows in (noisy, denoised))
print(f"{pca.n_components_} components take the RMS error from {before:.2f} to {after:.2f}")

ax = xpca.plot.reconstruction(pca, noisy, shape=(8, 8), count=8, cmap="gray_r")
ax.figure.savefig("denoising.png", dpi=72)
