"""Take GPT-2's activations after layer 6, and reduce the 768 dimensions to 50.

The text is Python's language reference. Needs torch and transformers. The first run downloads the
model, about 550 MB.
"""

import argparse
from pydoc_data.topics import topics

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import xpca

MODEL = "openai-community/gpt2"
LAYER = 6
COMPONENTS = 50
CONTEXT = 128
BATCH = 8


@torch.inference_mode()
def activations(rows: int) -> np.ndarray:
    """The residual stream, with a row for each token of sequences that are `CONTEXT` long."""
    text = " ".join(word for topic in topics.values() for word in topic.split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False, return_tensors="pt")
    tokens = tokens["input_ids"][0, :rows]
    sequences = tokens[: len(tokens) // CONTEXT * CONTEXT].reshape(-1, CONTEXT)
    model = AutoModel.from_pretrained(MODEL)
    # Stop after the layer, and leave out the normalisation that follows the last one.
    model.h, model.ln_f = model.h[:LAYER], torch.nn.Identity()
    states = [model(batch, use_cache=False).last_hidden_state for batch in sequences.split(BATCH)]
    return torch.cat(states).flatten(end_dim=1).numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000, help="the most tokens to take")
    parser.add_argument("--device", default="cpu", help="where to fit: cpu or cuda")
    arguments = parser.parse_args()

    X = activations(arguments.rows)
    pca = xpca.PCA(COMPONENTS, device=arguments.device)
    scores = pca.fit_transform(X)
    print(pca.report_)
    print(f"Scores {scores.shape} keep {pca.explained_variance_ratio_.sum():.1%} of the variance")
    # GPT-2 gives each sequence's first token a huge activation, which makes this a hard matrix.
    first = np.arange(len(X)) % CONTEXT == 0
    print(
        f"Component 1 has {pca.explained_variance_ratio_[0]:.1%} of it, and its mean score is "
        f"{scores[first, 0].mean():.0f} on first tokens, {scores[~first, 0].mean():.0f} on others"
    )
