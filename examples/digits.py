"""Handwritten digits: keep 95% of the variance, map it, classify it, and hand it to t-SNE."""

import timeit
from functools import partial

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

import xpca

X, digits = load_digits(return_X_y=True)
pca = xpca.PCA(0.95).fit(X)
print(f"{pca.n_components_} of {X.shape[1]} components keep 95% of the variance")

# The classifier's model sees the training rows only.
train, test, train_digits, test_digits = train_test_split(X, digits, random_state=0)
reducer = xpca.PCA(0.95).fit(train)
inputs = {"pixels": (train, test), "scores": (reducer.transform(train), reducer.transform(test))}
accuracies = {}
for name, (known, unknown) in inputs.items():
    classifier = KNeighborsClassifier(algorithm="brute").fit(known, train_digits)
    accuracies[name] = classifier.score(unknown, test_digits)
    seconds = min(timeit.repeat(partial(classifier.predict, unknown), number=1))
    print(
        f"Nearest neighbours on {known.shape[1]} {name}: {accuracies[name]:.1%} right "
        f"in {1000 * seconds:.1f} ms"
    )

# t-SNE is slow, so it gets a third of the digits.
embedding = TSNE(max_iter=400, random_state=0).fit_transform(pca.transform(X[:600]))

figure, (scree, plane, tsne) = plt.subplots(1, 3, figsize=(13.5, 4), layout="constrained")
xpca.plot.scree(pca, ax=scree)
xpca.plot.scores(pca, X, digits, ax=plane).set_title("The first two scores")
tsne.scatter(*embedding.T, c=digits[:600], cmap="tab10", s=14, linewidths=0)
tsne.set(title=f"t-SNE on {pca.n_components_} scores", xticks=[], yticks=[])
figure.savefig("digits.png", dpi=72)
