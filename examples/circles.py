"""Two concentric circles: no straight line parts them, but one kernel component does."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression

import xpca

X, inner = make_circles(1000, factor=0.3, noise=0.05, random_state=0)
models = {"PCA": xpca.PCA(2), "Kernel PCA": xpca.KernelPCA(2, kernel="rbf", gamma=4)}
style = {"c": inner, "cmap": "coolwarm", "s": 10, "linewidths": 0}

figure, (data, *panels) = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
data.scatter(*X.T, **style)
data.set(title="The data", xlabel="x", ylabel="y")
accuracies = {}
for (name, model), panel in zip(models.items(), panels, strict=True):
    scores = model.fit_transform(X)
    accuracies[name] = LogisticRegression().fit(scores, inner).score(scores, inner)
    summary = f"{name}: a line gets {accuracies[name]:.0%} right"
    print(summary)
    panel.scatter(*scores.T, **style)
    panel.set(title=summary, xlabel="First score", ylabel="Second score")
figure.savefig("circles.png", dpi=80)
