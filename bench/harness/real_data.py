"""Real matrices. The models' outputs are kept in the cache folder, since they take minutes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xpca._bench.workloads import Workload

_SENTENCES, _TOKENS = 50_000, 30_080
_PATCH_SIDE, _PATCH_STEP = 16, 3
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")


def token_table(repository: str, tensor: str) -> np.ndarray:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(repository, "model.safetensors"), "np") as weights:
        return weights.get_tensor(tensor)


def sentence_embeddings() -> np.ndarray:
    from examples.sentence_embeddings import embed, sentences

    return embed(sentences(_SENTENCES))


def gpt2_activations() -> np.ndarray:
    from examples.gpt2_activations import activations

    return activations(_TOKENS)


def image_patches(step: int = _PATCH_STEP) -> np.ndarray:
    """16 × 16 colour patches of the photographs that come with scikit-image and scikit-learn."""
    import skimage.data
    from sklearn.datasets import load_sample_images

    images = [getattr(skimage.data, name)() for name in _PHOTOGRAPHS] + load_sample_images().images
    shape = (_PATCH_SIDE, _PATCH_SIDE, 3)
    patches = (sliding_window_view(image, shape)[::step, ::step] for image in images)
    return np.concatenate([windows.reshape(-1, np.prod(shape)) for windows in patches])


def _cached(compute: Callable[[], np.ndarray]) -> np.ndarray:
    path = Path(os.environ["XPCA_BENCH_CACHE"], f"{compute.__name__}.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(unfinished := path.with_suffix(".part.npy"), compute())
        unfinished.replace(path)
    return np.load(path)


# How to get each matrix, and its count of components.
MATRICES = {
    "sentence embeddings": (partial(_cached, sentence_embeddings), 64),
    "GPT-2 activations": (partial(_cached, gpt2_activations), 50),
    "image patches": (image_patches, 40),
    "GPT-2 tokens": (partial(token_table, "openai-community/gpt2", "wte.weight"), 50),
    "XLM-R tokens": (
        partial(
            token_table, "FacebookAI/xlm-roberta-base", "roberta.embeddings.word_embeddings.weight"
        ),
        64,
    ),
}


def workload(name: str) -> Workload:
    load, k = MATRICES[name]
    return Workload(name, load(), k)
