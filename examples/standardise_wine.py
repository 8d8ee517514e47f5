"""Why to standardise: without it, the column with the largest numbers is the first component."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import xpca

wine = load_wine()
X, names = wine.data, wine.feature_names
cultivars = wine.target_names[wine.target]

figure, panels = plt.subplots(2, 2, figsize=(12.5, 7.6), width_ratios=[1, 2], layout="constrained")
models, accuracies = {}, {}
for scale, (bars, plane) in zip((False, True), panels, strict=True):
    pca = models[scale] = xpca.PCA(2, scale=scale).fit(X)
    classifier = make_pipeline(xpca.PCA(2, scale=scale), KNeighborsClassifier())
    accuracies[scale] = cross_val_score(classifier, X, cultivars).mean()
    print(
        f"scale={scale}: PC1 has {pca.explained_variance_ratio_[0]:.1%} of the variance, led by "
        f"{names[abs(pca.components_[0]).argmax()]}. "
        f"Two scores tell the cultivar of {accuracies[scale]:.0%} of the wines."
    )
    xpca.plot.loadings(pca, names=names, ax=bars).set_title(f"scale={scale}")
    xpca.plot.biplot(pca, X, cultivars, names=names, top=8 if scale else 2, ax=plane)
figure.savefig("standardise_wine.png", dpi=72)
