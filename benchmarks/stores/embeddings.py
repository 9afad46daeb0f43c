"""Recall on real embeddings: `python -m benchmarks.stores.embeddings CACHE.npz PICTURES...`.

It also defines the synthetic embeddings that benchmarks/stores/search.py samples.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import splusdist
from benchmarks.scoring import print_score
from splusdist.cli.main import main
from splusdist.stores.index.vectors import convert_to_list_array

DIMENSION, LATENT_DIMENSION, COMPONENT_COUNT = 512, 32, 40


class SyntheticEmbeddings:
    """A curved, clustered manifold: a random ReLU layer over a Gaussian mixture.

    The constants are fitted so that `describe_structure` approximates that of `embed_images`.
    """

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        scales = 1 / np.arange(1, LATENT_DIMENSION + 1)
        weights = rng.normal(size=(LATENT_DIMENSION, DIMENSION)) * scales[:, None]
        self.weights = (0.8 * weights / np.linalg.norm(scales)).astype(np.float32)
        self.biases = rng.normal(0, 0.5, DIMENSION).astype(np.float32)
        self.centres = rng.normal(size=(COMPONENT_COUNT, LATENT_DIMENSION)).astype(np.float32)
        self.spreads = 0.75 * rng.lognormal(0, 0.3, (COMPONENT_COUNT, 1)).astype(np.float32)
        hidden = self._sample_activations(50_000, rng)
        variances, axes = np.linalg.eigh(np.cov(hidden.T))
        spectrum = (np.arange(DIMENSION)[::-1] + 1.5) ** -1.42
        self.mixing = (axes * np.sqrt(spectrum / spectrum.sum() / variances)).astype(np.float32)
        self.offset = 0.55 / DIMENSION**0.5 - hidden.mean(0) @ self.mixing

    def sample_vectors(self, count: int, seed: int) -> np.ndarray:
        vectors = (
            self._sample_activations(count, np.random.default_rng(seed)) @ self.mixing + self.offset
        )
        faiss.normalize_L2(vectors)
        return vectors

    def _sample_activations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        components = rng.integers(COMPONENT_COUNT, size=count)
        latent = self.spreads[components] * rng.standard_normal(
            (count, LATENT_DIMENSION), np.float32
        )
        return np.maximum((self.centres[components] + latent) @ self.weights + self.biases, 0)


def describe_structure(vectors: np.ndarray) -> str:
    """Describe the properties of unit `vectors` that determine the difficulty of a search."""
    cumulative_variance = np.cumsum(np.linalg.eigvalsh(np.cov(vectors.T))[::-1])
    squared_distances = faiss.knn(vectors[:1000], vectors, 21)[0][:, 1:]
    # The maximum-likelihood estimate of the local dimension.
    dimension = 2 / np.log(squared_distances[:, -1:] / squared_distances[:, :-1]).mean()
    variance_fractions = cumulative_variance[[7, 31, 127]] / cumulative_variance[-1]
    cosines = 1 - np.median(squared_distances[:, [0, 9]], 0) / 2
    return (
        f"variance in 8, 32, 128 axes {np.round(variance_fractions, 2)}, "
        f"cosine to the 1st, 10th neighbour {np.round(cosines, 2)}"
        f", local dimension {dimension:.1f}"
    )


def embed_images(directories: list[Path], view_count: int) -> dict[str, np.ndarray]:
    """Return the default model's 512 features and 128-d embedding, as (view, image, dimension).

    The first view is the original image. The others are rotated, scaled and recoloured, with the
    seeing and noise of S-PLUS.
    """
    import torch

    from splusdist.models.predictor import Predictor
    from splusdist.models.preprocessing import preprocess_batch
    from splusdist.models.rgb_images import read_rgb_image
    from splusdist.models.stamps import extract_rgb_stamp
    from splusdist.networks import augment

    torch.manual_seed(0)
    predictor = Predictor(None, "cpu")
    network, preprocessing = predictor.network, predictor.config.preprocessing
    paths = sorted(path for directory in directories for path in directory.rglob("*.jpg"))
    framed = {path.stem: extract_rgb_stamp(read_rgb_image(path), preprocessing) for path in paths}
    framed = {id: stamp for id, stamp in framed.items() if stamp is not None}
    features = []
    with torch.inference_mode():
        for view in range(view_count):
            for stamps in torch.from_numpy(np.stack(list(framed.values()))).split(64):
                if view:
                    stamps = augment.degrade_stamps(stamps, torch.full([len(stamps)], 0.4)).stamps
                batch = preprocess_batch(stamps, preprocessing).to(predictor.dtype)
                maps = network.encoder(batch)[1]
                features.append(maps.float().mean((2, 3)))
        feature_matrix = torch.cat(features).view(view_count, len(framed), -1)
        return {
            "id": np.array(list(framed)),
            "512": feature_matrix.numpy(),
            "128": network.embed(feature_matrix).numpy(),
        }


def check_recall(views: np.ndarray) -> None:
    """Print the recall for the views of every 30th galaxy, which are held out of the index."""
    views = views / np.linalg.norm(views, axis=-1, keepdims=True)
    held_out = np.arange(views.shape[1]) % 30 == 0
    queries, vectors = (
        views[:, mask].reshape(-1, views.shape[-1]) for mask in (held_out, ~held_out)
    )
    print(
        f"{len(vectors):,} real vectors of {vectors.shape[1]} dimensions: "
        f"{describe_structure(vectors)}"
    )
    with TemporaryDirectory() as directory:
        table = pa.table(
            {"id": np.arange(len(vectors)), "embedding": convert_to_list_array(vectors)}
        )
        pq.write_table(table, f"{directory}/real.parquet", use_dictionary=False)
        main(["index", f"{directory}/real.parquet", "-o", f"{directory}/index"])
        actual_rows = splusdist.open_index(f"{directory}/index").search(queries)[1].astype(int)
    expected_rows = faiss.knn(queries, vectors, 10)[1]
    recall = (actual_rows[:, None] == expected_rows[..., None]).any(2).mean()
    print_score(f"recall@10 for {len(queries):,} views of other galaxies", recall, 0.95)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("pictures", type=Path, nargs="*")
    args = parser.parse_args()
    if not args.cache.exists():
        np.savez(args.cache, **embed_images(args.pictures, view_count=16))
    for dimension in ("512", "128"):
        check_recall(np.load(args.cache)[dimension])
    synthetic_vectors = SyntheticEmbeddings().sample_vectors(55_680, 0)
    print(f"55,680 synthetic vectors: {describe_structure(synthetic_vectors)}")
