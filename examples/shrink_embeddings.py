"""Shrink the embeddings in Parquet shards for a vector index, and report the recall that is left.

    python shrink_embeddings.py 's3://bucket/embeddings/*.parquet' 128

The shards have a list column named "embedding". Needs faiss-cpu and xpca's `remote` extra.
"""

import sys
from collections.abc import Iterator

import faiss
import fsspec
import numpy as np
import pyarrow.parquet as pq

import xpca

COLUMN = "embedding"
QUERIES = 100
NEIGHBOURS = 10


def build_index(shards: str, dimensions: int) -> tuple[xpca.PCA, faiss.Index]:
    files = xpca.Files(shards, columns=COLUMN)
    # Search is by cosine, which subtracting the mean would change.
    pca = xpca.PCA(dimensions, center=False, preprocess="l2")
    index = faiss.IndexFlatIP(dimensions)
    index.add(unit_rows(pca.fit_transform(files)))
    return pca, index


def recall(shards: str, pca: xpca.PCA, index: faiss.Index) -> float:
    """The share of each query's true neighbours that the small index finds."""
    queries = next(full_vectors(shards))[:QUERIES]
    # Each query is in the index, and is its own first neighbour.
    best, start = faiss.ResultHeap(len(queries), 1 + NEIGHBOURS, keep_max=True), 0
    for vectors in full_vectors(shards):
        cosines, rows = faiss.knn(queries, vectors, 1 + NEIGHBOURS, faiss.METRIC_INNER_PRODUCT)
        best.add_result(cosines, start + rows)
        start += len(vectors)
    best.finalize()
    _, found = index.search(unit_rows(pca.transform(queries)), 1 + NEIGHBOURS)
    return float(
        np.mean([np.isin(true[1:], near) for true, near in zip(best.I, found, strict=True)])
    )


def full_vectors(shards: str) -> Iterator[np.ndarray]:
    # xpca reads part-2 before part-10.
    for shard in sorted(fsspec.open_files(shards), key=lambda file: (len(file.path), file.path)):
        with shard as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=[COLUMN]):
                yield unit_rows(batch[COLUMN].flatten().to_numpy().reshape(len(batch), -1))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    rows = np.array(rows, np.float32, order="C")
    faiss.normalize_L2(rows)
    return rows


if __name__ == "__main__":
    pca, index = build_index(sys.argv[1], int(sys.argv[2]))
    print(f"{index.ntotal:,} vectors, from {pca.n_features_in_} to {index.d} dimensions")
    print(f"Recall@{NEIGHBOURS}: {recall(sys.argv[1], pca, index):.3f}")
