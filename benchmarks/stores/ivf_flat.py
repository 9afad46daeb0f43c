"""The baseline of benchmarks/stores/search.py: FAISS's IVF-Flat, entirely in memory."""

from pathlib import Path

import faiss
import numpy as np

from benchmarks.stores.embeddings import DIMENSION, SyntheticEmbeddings


def build_assignment_index(sample):
    """Return a fast approximate index for nearest centres. `assign_cells` checks its accuracy."""
    index = faiss.index_factory(DIMENSION, "PCAR64,PQ64x4fs,RFlat")
    index.k_factor = 16
    index.train(sample[:10_000])
    return index


def train_centres(cache_directory: Path, cell_count: int) -> np.ndarray:
    """Return cached centres from FAISS's k-means, with the 10 iterations that IndexIVF uses."""
    if not (path := cache_directory / f"centres-{cell_count}.npy").exists():
        sample = SyntheticEmbeddings().sample_vectors(40 * cell_count, seed=2**20)
        clustering = faiss.Clustering(DIMENSION, cell_count)
        clustering.niter = 10
        clustering.train(sample, build_assignment_index(sample))
        np.save(path, faiss.vector_to_array(clustering.centroids).reshape(cell_count, -1))
    return np.load(path)


def assign_cells(centres: np.ndarray, blocks) -> np.ndarray:
    cells, index = [], None
    for vectors in blocks:
        if index is None:
            index = build_assignment_index(SyntheticEmbeddings().sample_vectors(10_000, seed=2**20))
            index.add(centres)
            sample = vectors[:2000]
            agreement = np.mean(index.search(sample, 1)[1] == faiss.knn(sample, centres, 1)[1])
            assert agreement > 0.998, agreement
        cells.append(index.search(vectors, 1)[1][:, 0])
    return np.concatenate(cells)


def build_index(centres: np.ndarray, cells: np.ndarray, blocks):
    flat = faiss.IndexFlatL2(DIMENSION)
    flat.add(centres)
    index = faiss.IndexIVFFlat(flat, DIMENSION, len(centres))
    for cell, size in enumerate(np.bincount(cells).tolist()):  # reserve the exact capacity
        index.invlists.resize(cell, size)
        index.invlists.resize(cell, 0)
    for vectors in blocks:
        block_cells = cells[index.ntotal :][: len(vectors)]
        index.add_core(len(vectors), faiss.swig_ptr(vectors), None, faiss.swig_ptr(block_cells))
    return index
