"""Eigenfaces, and recognising a noisy copy of a face by the nearest scores."""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data
from sklearn.metrics import pairwise_distances_argmin

import xpca

# The first 100 images are faces, and the rest are backgrounds.
pictures = data.lfw_subset()[:100]
shape = pictures.shape[1:]
faces = pictures.reshape(len(pictures), -1)
pca = xpca.PCA(30).fit(faces)

noisy = faces + np.random.default_rng(0).normal(0, 0.2, faces.shape)
matches = pairwise_distances_argmin(pca.transform(noisy), pca.transform(faces))
recognised = np.sum(matches == np.arange(len(faces)))
print(f"{pca.n_components_} scores recognise {recognised} of {len(faces)} noisy faces")

figure, (top, bottom) = plt.subplots(2, figsize=(7.2, 5.8), layout="constrained")
xpca.plot.images(pca, shape, cmap="gray", ax=top).set_title("Eigenfaces")
xpca.plot.reconstruction(pca, noisy, shape, ax=bottom)
figure.savefig("eigenfaces.png", dpi=80)
