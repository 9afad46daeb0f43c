"""A run's embeddings, in the order of a study's galaxies."""

from collections.abc import Sequence

import numpy as np

from splusdist.query.run import Run
from splusdist.stores.index.vectors import convert_to_matrix


def read_unit_embeddings(run: Run, ids: Sequence[str]) -> np.ndarray:
    """Return (galaxy, dimension) vectors of unit length; NaN for a galaxy without an embedding."""
    table = run.embeddings(ids)
    stored_vectors = convert_to_matrix(table["embedding"])
    row_by_id = {id: row for row, id in enumerate(ids)}
    vectors = np.full((len(ids), stored_vectors.shape[1]), np.nan, np.float32)
    vectors[[row_by_id[id] for id in table["id"].to_pylist()]] = stored_vectors
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
