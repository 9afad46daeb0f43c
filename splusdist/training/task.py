"""The base class and shared context of classifier and encoder training."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress
from torch import Tensor, nn

from splusdist.models import hub, weights
from splusdist.models.config import Heads, ModelConfig
from splusdist.models.preprocessing import preprocess_batch
from splusdist.networks.adapters import attach_adapters
from splusdist.networks.devices import enable_autocast
from splusdist.networks.network import NetworkOutputs, build_encoder, zero_residual_branches
from splusdist.training.examples import StampDataset
from splusdist.training.settings import TrainingSettings


@dataclass(frozen=True)
class TrainingContext:
    """The resources shared by all tasks of one command."""

    dataset: StampDataset
    checkpoint_directory: Path
    device: torch.device
    progress: Progress


def build_model_config(
    name: str,
    settings: TrainingSettings,
    dataset: StampDataset,
    rows: np.ndarray,
    classes: tuple[str, ...],
    heads: Heads | None = None,
) -> ModelConfig:
    """Build the configuration of an untrained model, with its input standardised on `rows`."""
    with torch.device("meta"):
        encoder_width = build_encoder(settings.architecture, 1).width
    return ModelConfig(
        name=name,
        architecture=settings.architecture,
        preprocessing=dataset.fit_standardisation(settings.build_preprocessing(), rows),
        dimension=settings.dimension or encoder_width,
        classes=classes,
        heads=heads or Heads(),
        mirrored=settings.mirrored,
        base=hub.IMAGENET_WEIGHTS[settings.architecture] if settings.rank else None,
        training={
            "settings": settings.model_dump(),
            "source": "colour pictures" if dataset.is_rgb else "survey images",
            "unusable": len(dataset.unusable_ids),
            "stamps_sha256": dataset.digest,
        },
    )


class TrainingTask(nn.Module, ABC):
    """A network, initialised as `settings` specify, with its augmentations and loss."""

    def __init__(
        self, config: ModelConfig, settings: TrainingSettings, context: TrainingContext
    ) -> None:
        super().__init__()
        self.config, self.settings, self.context = config, settings, context
        self.preprocessing = config.preprocessing
        self.network = weights.build_network(config)
        if settings.pretrained:
            hub_weights = hub.IMAGENET_WEIGHTS[settings.architecture]
            state = weights.load_pretrained_weights(self.network, hub_weights)
            self.network.load_state_dict(state, strict=False)
        elif settings.zero_residuals:
            zero_residual_branches(self.network)
        if settings.rank:
            attach_adapters(self.network.encoder, settings.rank)

    @abstractmethod
    def sample_views(self, rows: np.ndarray, stamps: Tensor) -> list[Tensor]:
        """Sample the augmented views of a batch for one training step."""

    @abstractmethod
    def score_batch(self, rows: np.ndarray, stamps: Tensor) -> dict[str, Tensor]:
        """Compute the `loss` of a batch, and any other scores."""

    @abstractmethod
    def score_validation_set(self) -> dict[str, float]:
        """Compute `validation_loss` and any other scores; empty without validation rows."""

    def forward(self, stamps: Tensor) -> NetworkOutputs:
        images = preprocess_batch(stamps, self.preprocessing)
        with enable_autocast(stamps.device):
            return self.network(images)

    @torch.no_grad()
    def compute_outputs(self, rows: np.ndarray, augment: bool = False) -> NetworkOutputs:
        """Run the network on `rows`; with `augment`, on each of their random views."""
        batch_outputs = [
            self.forward(torch.cat(self.sample_views(batch_rows, stamps)) if augment else stamps)
            for batch_rows, stamps in self.context.dataset.load_rows(rows, self.context.device)
        ]
        return NetworkOutputs(*map(torch.cat, zip(*batch_outputs, strict=True)))
