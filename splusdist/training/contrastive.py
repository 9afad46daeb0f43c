"""The training task of an encoder: SimCLR as configured by Gondhalekar et al. (2024)."""

import numpy as np
import torch
from torch import Tensor, nn

from splusdist.models.config import ModelConfig
from splusdist.networks.augment import SIMCLR_STEPS, sample_simclr_views
from splusdist.networks.contrast import compute_nt_xent, compute_top5_accuracy
from splusdist.training.examples import split_batches
from splusdist.training.settings import TrainingSettings
from splusdist.training.task import TrainingContext, TrainingTask

PROJECTION_DIMENSION = 128
PROJECTION_HIDDEN_WIDTH = 512
VALIDATION_TEMPERATURE = 0.1  # fixed, so that the losses of different settings are comparable


class ContrastiveTask(TrainingTask):
    def __init__(
        self,
        config: ModelConfig,
        settings: TrainingSettings,
        context: TrainingContext,
        validation_rows: np.ndarray | None = None,
    ) -> None:
        super().__init__(config, settings, context)
        self.validation_rows = validation_rows
        self.projection = nn.Sequential(
            nn.Linear(config.dimension, PROJECTION_HIDDEN_WIDTH),
            nn.BatchNorm1d(PROJECTION_HIDDEN_WIDTH),  # removes the initial embeddings' common mean
            nn.ReLU(),
            nn.Linear(PROJECTION_HIDDEN_WIDTH, PROJECTION_DIMENSION),
        )

    def sample_views(self, rows: np.ndarray, stamps: Tensor) -> list[Tensor]:
        steps = set(SIMCLR_STEPS) - set(self.settings.without)
        return [sample_simclr_views(stamps, self.preprocessing.size, steps) for _ in range(2)]

    def score_batch(self, rows: np.ndarray, stamps: Tensor) -> dict[str, Tensor]:
        views = torch.cat(self.sample_views(rows, stamps))
        projected = self.projection(self.forward(views).embedding)
        temperature = self.settings.temperature if self.training else VALIDATION_TEMPERATURE
        return {
            "loss": compute_nt_xent(projected, temperature),
            "top5_accuracy": compute_top5_accuracy(projected),
        }

    def score_validation_set(self) -> dict[str, float]:
        if self.validation_rows is None:
            return {}
        row_batches = split_batches(self.validation_rows, self.settings.batch)
        batches = self.context.dataset.load_batches(row_batches, self.context.device)
        batch_scores = [self.score_batch(rows, stamps) for rows, stamps in batches]
        return {
            f"validation_{name}": float(np.mean([scores[name].item() for scores in batch_scores]))
            for name in batch_scores[0]
        }
