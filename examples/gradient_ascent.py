"""Climb to the first principal axis, remove it, and find the second in what is left."""

import matplotlib.pyplot as plt
import numpy as np

import xpca
from xpca import ascent

np.set_printoptions(precision=4, suppress=True)
rng = np.random.default_rng(0)
x = rng.uniform(0, 100, 100)
X = ascent.demean(np.column_stack([x, 0.75 * x + 3 + rng.normal(0, 10, 100)]))

w = ascent.direction([-0.5, 1.0])
exact, numerical = ascent.gradient(w, X), ascent.numerical_gradient(w, X)
print(f"Gradient check: {exact} by the formula, {numerical} by central differences")

# Each step goes up the gradient, then back onto the unit circle.
eta = 0.001
heights = []
for step in range(10):
    heights.append(ascent.variance(w, X))
    print(f"Step {step}: w = {w}, variance {heights[-1]:.2f}")
    w = ascent.direction(w + eta * ascent.gradient(w, X))

first = ascent.first_component(X)
deflated = ascent.deflate(X, first)
second = ascent.first_component(deflated)
print(f"First axis {first}, second axis {second}, their product {first @ second:.0e}")

pca = xpca.PCA().fit(X)
print("first_n_components", ascent.first_n_components(X, 2), sep="\n")
print("xpca.PCA", pca.components_, sep="\n")

figure, (data, climb, rest) = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
xpca.plot.axes(pca, X, names=["x", "y"], ax=data).set_title("The centred data and its axes")
climb.plot(heights, marker="o")
climb.set(title="The climb", xlabel="Step", ylabel="Variance along w")
rest.scatter(*X.T, s=12, color="lightgrey", label="Before")
rest.scatter(*deflated.T, s=12, label="Deflated")
rest.set(title="Without the first axis", xlabel="x", ylabel="y")
rest.set_aspect("equal", adjustable="datalim")
rest.legend()
figure.savefig("gradient_ascent.png", dpi=80)
