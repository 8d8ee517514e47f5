"""Real matrices."""

from xpca._bench.workloads import Workload

# Repository, tensor and count of components.
EMBEDDING_TABLES = {
    "GPT-2": ("openai-community/gpt2", "wte.weight", 50),
    "XLM-R": ("FacebookAI/xlm-roberta-base", "roberta.embeddings.word_embeddings.weight", 64),
}


def embedding_table(name: str) -> Workload:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    repository, tensor, k = EMBEDDING_TABLES[name]
    with safe_open(hf_hub_download(repository, "model.safetensors"), "np") as weights:
        return Workload(name, weights.get_tensor(tensor), k)
