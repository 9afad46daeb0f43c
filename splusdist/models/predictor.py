"""Batched inference, in which no galaxy's result depends on the others in its batch."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from splusdist.models import bundle, weights
from splusdist.models.config import ModelConfig
from splusdist.models.outputs import decode_outputs, split_logits
from splusdist.models.preprocessing import preprocess_batch
from splusdist.models.results import Predictions
from splusdist.networks.devices import prefetch_items, select_device, select_inference_dtype
from splusdist.networks.network import FLIP_AXES, fold_normalisation

VIEWS_PER_BATCH = {"cpu": 32, "cuda": 512}  # batches are padded, so one galaxy costs a full batch
COMPILE_VARIABLE = "SPLUSDIST_COMPILE"


class Predictor:
    """A bundle's network, optimised for inference on one device.

    Parameters
    ----------
    bundle_url
        None selects the default model.
    device
        `auto`, `cpu`, `cuda` or `cuda:N`.
    config
        Replaces the bundle's `model.json`, which a training has not written yet.
    """

    def __init__(self, bundle_url: str | None, device: str, config: ModelConfig | None = None):
        self.config = config or bundle.read_config(bundle_url)
        self.device = select_device(device)
        views_per_stamp = len(FLIP_AXES) if self.config.mirrored else 1
        self.batch_size = VIEWS_PER_BATCH[self.device.type] // views_per_stamp
        self.dtype = select_inference_dtype(self.device)
        self.network = weights.load_network(bundle_url, self.config).to(self.device)
        fold_normalisation(self.network.encoder)
        self.network.encoder.to(self.dtype, memory_format=torch.channels_last)
        if os.environ.get(COMPILE_VARIABLE) == "1":  # takes a minute, which few runs amortise
            self.network.encoder.compile(dynamic=False)

    def predict[T](
        self, sources: Iterable[T], extract_stamp: Callable[[T], np.ndarray | None]
    ) -> Predictions:
        """Run the network on `extract_stamp(source)` of each source, prefetching one batch."""
        has_stamp: list[bool] = []

        def iter_batches() -> Iterator[Tensor]:
            # One thread cannot saturate a GPU; a CPU worker has only one core.
            with ThreadPoolExecutor(None if self.device.type == "cuda" else 1) as executor:
                for batch in batched(sources, self.batch_size):
                    results = list(executor.map(extract_stamp, batch))
                    has_stamp.extend(stamp is not None for stamp in results)
                    if stamps := [stamp for stamp in results if stamp is not None]:
                        yield self._pin_stamps(np.stack(stamps))

        results = [self.predict_batch(stamps).cpu() for stamps in prefetch_items(iter_batches())]
        return self._assemble_predictions(np.array(has_stamp, bool), results)

    def predict_stored(
        self, has_stamp: np.ndarray, stamps: np.ndarray, gains: np.ndarray
    ) -> Predictions:
        """Run the network on stamps that exist already. The host only copies them.

        Parameters
        ----------
        has_stamp
            (n,) mask of the sources that have one of the (count, channel, y, x) `stamps`.
        gains
            (n, channel, 1, 1) factors, which are applied on the device.
        """
        starts = range(0, len(stamps), self.batch_size)
        batches = (self._pin_stamps(stamps[start : start + starts.step]) for start in starts)
        device_gains = torch.from_numpy(gains[has_stamp]).to(self.device)
        results = [
            self.predict_batch(batch, device_gains[start : start + len(batch)])
            for start, batch in zip(starts, batches, strict=True)
        ]
        return self._assemble_predictions(has_stamp, results)

    def predict_batch(self, stamps: Tensor, gains: Tensor | None = None) -> Tensor:
        """Run the network on (n, channel, y, x) stamps, halving `batch_size` if out of memory.

        The stamps are first multiplied by `gains`, which are on the device.

        Returns
        -------
        Tensor
            On the device, the fields of `Predictions` side by side.
        """
        if gains is not None:
            stamps = stamps.to(self.device, non_blocking=True) * gains
        while True:
            try:
                batches = stamps.split(self.batch_size)
                return torch.cat([self._predict_padded_batch(batch) for batch in batches])
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2

    @torch.inference_mode()
    def _predict_padded_batch(self, stamps: Tensor) -> Tensor:
        # torch selects kernels, and thus rounding, by shape: pad every batch to the same shape.
        padded = torch.zeros(self.batch_size, *stamps.shape[1:], device=self.device)
        padded[: len(stamps)].copy_(stamps, non_blocking=True)
        images = preprocess_batch(padded, self.config.preprocessing).to(self.dtype)
        features, embedding, all_logits = self.network(images)
        novelty = self.network.novelty(features) if self.network.novelty else features[:, 0] * 0
        unit_embedding = torch.nn.functional.normalize(embedding)
        logits = split_logits(self.config, all_logits)
        outputs = decode_outputs(self.config.heads, logits)
        columns = [unit_embedding, logits.classes.softmax(1), outputs, novelty[:, None]]
        return torch.cat(columns, 1)[: len(stamps)]

    def _pin_stamps(self, stamps: np.ndarray) -> Tensor:
        """Copy stamps to memory from which the device can read asynchronously."""
        dtype = torch.float16 if stamps.dtype == np.float16 else torch.float32
        tensor = torch.empty(stamps.shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        tensor.numpy()[:] = stamps
        return tensor

    def _assemble_predictions(self, has_stamp: np.ndarray, results: list[Tensor]) -> Predictions:
        config = self.config
        bounds = np.cumsum([config.dimension, len(config.classes), len(config.heads.columns)])
        rows = np.full((len(has_stamp), bounds[-1] + 1), np.nan, np.float32)
        if results:
            rows[has_stamp] = torch.cat(results).cpu().numpy()
        embeddings, probabilities, outputs, novelty = np.split(rows, bounds, axis=1)
        return Predictions(embeddings, probabilities, outputs, novelty[:, 0])
