"""Reduce GPT-2's token embeddings, 50,257 × 768, to 50 components, beside scikit-learn.

Needs huggingface_hub and safetensors. The first run downloads the model, about 550 MB.
"""

import timeit

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from sklearn import decomposition

import xpca

COMPONENTS = 50


def main() -> None:
    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as weights:
        embeddings = weights.get_tensor("wte.weight")

    # The float64 answer, to judge both by.
    covariance = np.cov(embeddings, rowvar=False, dtype=np.float64)
    variances = np.linalg.eigvalsh(covariance)[::-1][:COMPONENTS]

    ours = xpca.PCA(COMPONENTS)
    for name, pca in [("xpca", ours), ("scikit-learn", decomposition.PCA(COMPONENTS))]:
        seconds = min(timeit.repeat(lambda pca=pca: pca.fit(embeddings), number=1, repeat=5))
        axes, found = pca.components_.T, pca.explained_variance_
        error = np.max(abs(found - variances) / variances)
        residual = np.max(np.linalg.norm(covariance @ axes - axes * found, axis=0) / found)
        print(f"{name:>12}: {seconds:.3f} s, variance error {error:.1e}, residual {residual:.1e}")

    scores = ours.transform(embeddings)
    print(f"Solver {ours.report_.solver}: {ours.report_.reason}")
    print(f"Scores {scores.shape} keep {ours.explained_variance_ratio_.sum():.1%} of the variance")


if __name__ == "__main__":
    main()
