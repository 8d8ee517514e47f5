"""Compress a photograph: cut it into 8 × 8 patches, and keep a few scores for each."""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import xpca

SIDE = 8
photograph = data.camera()
down, across = (size // SIDE for size in photograph.shape)
patches = photograph.reshape(down, SIDE, across, SIDE).swapaxes(1, 2).reshape(-1, SIDE**2)

figure, panels = plt.subplots(1, 4, figsize=(12, 3.4), layout="constrained")
panels[0].imshow(photograph, cmap="gray", vmin=0, vmax=255)
panels[0].set_title("Original")
peak_ratios = {}
for k, panel in zip((16, 4, 1), panels[1:], strict=True):
    pca = xpca.PCA(k)
    scores = pca.fit_transform(patches)
    stored = scores.size + pca.components_.size + pca.mean_.size
    rebuilt = pca.inverse_transform(scores)
    peak_ratios[k] = 10 * np.log10(255**2 / np.mean((rebuilt - patches) ** 2))
    summary = f"k = {k}: {stored / patches.size:.1%} of the numbers, {peak_ratios[k]:.1f} dB"
    print(summary)
    image = rebuilt.reshape(down, across, SIDE, SIDE).swapaxes(1, 2).reshape(photograph.shape)
    panel.imshow(image, cmap="gray", vmin=0, vmax=255)
    panel.set_title(summary, fontsize="medium")
for panel in panels:
    panel.set_axis_off()
figure.savefig("image_compression.jpg", dpi=90)
