"""Embed sentences with all-MiniLM-L6-v2, and reduce the 384 dimensions to 64.

The sentences are lines of SciPy's, NumPy's and scikit-learn's docstrings and comments. Needs torch
and transformers. The first run downloads the model, about 90 MB.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import scipy
import sklearn
import torch
from transformers import AutoModel, AutoTokenizer

import xpca

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
COMPONENTS = 64
BATCH = 128
PROSE = re.compile(r'^ *(?:"""|# )? *([A-Z][a-z]* [a-z][^"\n]{12,70})', re.MULTILINE)


def sentences(count: int) -> list[str]:
    folders = [Path(library.__file__).parent for library in (scipy, np, sklearn)]
    code = (path.read_text("utf-8") for folder in folders for path in sorted(folder.rglob("*.py")))
    lines = (line for text in code for line in PROSE.findall(text))
    return list(dict.fromkeys(lines))[:count]


@torch.inference_mode()
def embed(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, at length 1, as the model was trained to give."""
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    batches = []
    for start in range(0, len(texts), BATCH):
        tokens = tokenizer(texts[start : start + BATCH], padding=True, return_tensors="pt")
        vectors = model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]
        batches.append(torch.nn.functional.normalize(vectors.sum(dim=1)))
    return torch.cat(batches).numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000, help="the most sentences to embed")
    parser.add_argument("--device", default="cpu", help="where to fit: cpu or cuda")
    arguments = parser.parse_args()

    texts = sentences(arguments.rows)
    X = embed(texts)
    pca = xpca.PCA(COMPONENTS, device=arguments.device)
    scores = pca.fit_transform(X)
    print(pca.report_)
    print(f"Scores {scores.shape} keep {pca.explained_variance_ratio_.sum():.1%} of the variance")
    for component in range(3):
        low, *_, high = np.argsort(scores[:, component])
        print(f"Component {component + 1} runs from {texts[low]!r} to {texts[high]!r}")
