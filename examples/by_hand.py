"""PCA by hand on four points, beside the results of xpca and scikit-learn."""

import matplotlib.pyplot as plt
import numpy as np
import sklearn.decomposition

import xpca

np.set_printoptions(precision=4, suppress=True)
X = np.array([[1.0, 2], [3, 4], [5, 6], [7, 8]])

mean = X.mean(axis=0)
centred = X - mean
covariance = centred.T @ centred / (len(X) - 1)
print("Covariance", covariance, sep="\n")

# eigh gives rising variances, and axes as columns of either sign.
variances, axes = np.linalg.eigh(covariance)
variances, axes = variances[::-1], axes.T[::-1]
axes = axes * np.sign(axes[:, :1])
print("Eigenvectors, as rows", axes, sep="\n")

scores = centred @ axes.T
score_covariance = np.cov(scores.T)
print("The scores' covariance is diagonal", score_covariance, sep="\n")

# The points lie on a line, so the first score alone brings them back.
rebuilt = mean + scores[:, :1] @ axes[:1]
results = {"by hand": (variances[:1], axes[0], scores[:, 0], rebuilt)}
for name, PCA in (("xpca", xpca.PCA), ("scikit-learn", sklearn.decomposition.PCA)):
    pca = PCA(n_components=1).fit(X)
    projected = pca.transform(X)
    restored = pca.inverse_transform(projected)
    results[name] = (pca.explained_variance_, pca.components_[0], projected[:, 0], restored)

for index, quantity in enumerate(["Variance", "Axis", "Projection", "Reconstruction"]):
    print(quantity)
    for name, result in results.items():
        print(f"  {name:<13}{result[index].round(4).tolist()}")

figure, ax = plt.subplots(figsize=(4.6, 3.8), layout="constrained")
xpca.plot.axes(xpca.PCA(1).fit(X), X, names=["x", "y"], ax=ax)
figure.savefig("by_hand.png", dpi=80)
