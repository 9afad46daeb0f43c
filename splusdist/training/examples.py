"""The stamps of a training set, memory-mapped so that the set need not fit in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from splusdist.core.errors import InputError
from splusdist.models.config import Preprocessing
from splusdist.models.preprocessing import preprocess_batch
from splusdist.networks.devices import prefetch_items, upload_rows

EVALUATION_BATCH_SIZE = 16  # affects only the memory use
MIN_VARIANCE = 1e-6
MAX_STANDARDISATION_ROWS = 4096


class TrainingExample(NamedTuple):
    id: str
    stamp: np.ndarray | None  # None if no stamp could be extracted
    magnitude: float = np.nan  # in r; NaN for an RGB image
    relative_size: float = np.nan  # Petrosian radius over the seeing FWHM; NaN for an RGB image
    scale_arcsec: float = np.nan  # pixel scale of a framed RGB image, for `degrade_stamps`


@dataclass(frozen=True)
class StampDataset:
    """The examples that have a stamp, by row."""

    ids: list[str]
    stamps: np.ndarray  # (n, channel, y, x), memory-mapped
    magnitudes: np.ndarray
    relative_sizes: np.ndarray
    scales_arcsec: np.ndarray
    unusable_ids: list[str]  # of the examples without a stamp
    digest: str  # SHA-256 of the ids and stamps

    @property
    def is_rgb(self) -> bool:
        """Whether the stamps come from RGB images."""
        return bool(np.isnan(self.relative_sizes).all())

    def load_batches(
        self, row_batches: Iterable[np.ndarray], device: torch.device
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield each batch's rows and its stamps on `device`, prefetching the next batch."""
        return prefetch_items(
            (rows, upload_rows(self.stamps, rows, device)) for rows in row_batches
        )

    def load_rows(
        self, rows: np.ndarray, device: torch.device
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield `rows` in order, in small batches, as `load_batches` does."""
        return self.load_batches(split_batches(rows, EVALUATION_BATCH_SIZE), device)

    def fit_standardisation(self, preprocessing: Preprocessing, rows: np.ndarray) -> Preprocessing:
        """Return `preprocessing` with the mean and standard deviation of each channel in `rows`."""
        power_sums = torch.zeros(3, preprocessing.channel_count, dtype=torch.float64)
        sample_rows = rows[:: -(-len(rows) // MAX_STANDARDISATION_ROWS)]
        for _, stamps in self.load_rows(sample_rows, torch.device("cpu")):
            # `preprocess_batch` would replace the missing values of catalogue columns.
            values = stamps if preprocessing.columns else preprocess_batch(stamps, preprocessing)
            for power in range(3):
                power_sums[power] += (values**power).where(values.isfinite(), 0).sum((0, 2, 3))
        count, total, total_of_squares = power_sums
        mean = total / count.clamp(min=1)
        std = (total_of_squares / count.clamp(min=1) - mean**2).clamp(min=MIN_VARIANCE).sqrt()
        return preprocessing.model_copy(
            update={"mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
        )


def split_batches(rows: np.ndarray, max_batch_size: int) -> list[np.ndarray]:
    """Split `rows` into batches of nearly equal size: a batch of one would break a batch norm."""
    return np.array_split(rows, -(-len(rows) // max_batch_size))


def write_dataset(examples: Iterable[TrainingExample], path: Path) -> StampDataset:
    """Stream the stamps of `examples` to `path`, and return them memory-mapped."""
    usable_examples, unusable_ids, digest = [], [], hashlib.sha256()
    with path.open("wb") as file:
        for example in examples:
            if example.stamp is None:
                unusable_ids.append(example.id)
                continue
            shape, stamp_bytes = example.stamp.shape, example.stamp.tobytes()
            file.write(stamp_bytes)
            digest.update(example.id.encode() + stamp_bytes)
            usable_examples.append(example._replace(stamp=None))
    if not usable_examples:
        raise InputError(
            f"None of the {len(unusable_ids)} galaxies can be trained on: each needs a measurable "
            "source, a zero point and all of the model's bands."
        )
    ids, _, *numeric_fields = zip(*usable_examples, strict=True)
    stamps = np.memmap(path, np.float32, "r", shape=(len(ids), *shape))
    magnitudes, relative_sizes, scales = np.array(numeric_fields, np.float32)
    return StampDataset(
        list(ids), stamps, magnitudes, relative_sizes, scales, unusable_ids, digest.hexdigest()
    )
