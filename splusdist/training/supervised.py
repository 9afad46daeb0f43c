"""The training task of a classifier: the losses of its heads, and optional embedding losses."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from splusdist.models.config import ModelConfig
from splusdist.models.outputs import decode_outputs, split_logits
from splusdist.networks import augment
from splusdist.networks.contrast import compute_nt_xent
from splusdist.training import metrics
from splusdist.training.labels import UNLABELLED
from splusdist.training.losses import compute_class_loss, compute_numeric_loss
from splusdist.training.settings import TrainingSettings
from splusdist.training.task import TrainingContext, TrainingTask

DEGRADED_VIEW_FRACTION = 0.4  # of the views of RGB images
SUBCLASS_LOSS_WEIGHT = 0.5
SUBCLASS_SCALE = 8.0  # of the unit embedding, so that a linear head can output large logits


def compute_class_weights(labels: np.ndarray, class_count: int) -> Tensor:
    """Compute N / (m Nα), Eq. 5 of Bom et al. (2021), which balances the classes in the loss."""
    class_sizes = np.bincount(labels, minlength=class_count)
    return torch.from_numpy(len(labels) / (class_count * class_sizes)).float()


class SupervisedTargets(NamedTuple):
    """The labels of a data set, by row."""

    classes: np.ndarray  # indices, or UNLABELLED
    subclasses: np.ndarray  # the same
    numeric: np.ndarray  # (row, `Heads.columns`), with NaN where there is no label


class SupervisedTask(TrainingTask):
    """`split` is (training, validation) rows."""

    balance: Tensor  # the class weights; the name is a checkpoint key

    def __init__(
        self,
        config: ModelConfig,
        settings: TrainingSettings,
        context: TrainingContext,
        targets: SupervisedTargets,
        split: tuple[np.ndarray, np.ndarray],
    ) -> None:
        super().__init__(config, settings, context)
        self.targets = targets
        self.labels, self.subclasses, self.numeric_labels = (
            torch.from_numpy(values).to(context.device) for values in targets
        )
        self.training_rows, self.validation_rows = split
        labels = targets.classes[self.training_rows]
        class_weights = compute_class_weights(labels[labels != UNLABELLED], len(config.classes))
        self.register_buffer("balance", class_weights)
        subclass_count = int(targets.subclasses.max()) + 1
        self.subclass_head = nn.Linear(config.dimension, subclass_count) if subclass_count else None

    @property
    def is_degradable(self) -> bool:
        """Whether the stamps are framed RGB images, which lack S-PLUS's seeing and noise."""
        return bool(np.isfinite(self.context.dataset.scales_arcsec).all())

    def sample_training_rows(self, max_count: int) -> np.ndarray:
        """Select training rows, and seed the views that follow."""
        torch.manual_seed(self.settings.seed)
        shuffled_rows = np.random.default_rng(self.settings.seed).permutation(self.training_rows)
        return np.sort(shuffled_rows[:max_count])

    def score_batch(self, rows: np.ndarray, stamps: Tensor) -> dict[str, Tensor]:
        views = self.sample_views(rows, stamps)
        outputs = self.forward(torch.cat(views))
        rows = np.tile(rows, len(views))
        loss = self._compute_loss(outputs.logits, rows, self.settings.smoothing)
        if self.settings.contrast:
            contrastive_loss = compute_nt_xent(outputs.embedding, self.settings.temperature)
            loss = loss + self.settings.contrast * contrastive_loss
        if self.subclass_head:
            logits = self.subclass_head(SUBCLASS_SCALE * functional.normalize(outputs.embedding))
            subclass_losses = functional.cross_entropy(
                logits, self.subclasses[rows], ignore_index=UNLABELLED, reduction="none"
            )
            loss = loss + SUBCLASS_LOSS_WEIGHT * subclass_losses.mean()
        return {"loss": loss}

    def sample_views(self, rows: np.ndarray, stamps: Tensor) -> list[Tensor]:
        """Sample one random view of each stamp, or two with a contrastive loss."""
        view_count = 2 if self.settings.contrast else 1
        if self.preprocessing.is_framed:
            other_views = [augment.augment_framed_stamps(stamps) for _ in range(view_count - 1)]
            return [self._sample_first_framed_view(rows, stamps, view_count), *other_views]
        if self.preprocessing.rendering == "masked":
            steps = set(augment.SIMCLR_STEPS) - {"crop", *self.settings.without}
            size_px = self.preprocessing.size
            return [augment.sample_simclr_views(stamps, size_px, steps) for _ in range(view_count)]
        return [augment.flip_randomly(stamps) for _ in range(view_count)]

    def score_validation_set(self) -> dict[str, float]:
        rows = self.validation_rows
        if not len(rows):
            return {}
        all_logits = self.compute_outputs(rows).logits
        scores = {"validation_loss": self._compute_loss(all_logits, rows).item()}
        logits, heads = split_logits(self.config, all_logits), self.config.heads
        if self.config.classes:
            labels = self.labels[rows]
            is_correct = (logits.classes.argmax(1) == labels)[labels != UNLABELLED]
            scores["validation_accuracy"] = is_correct.float().mean().item()
        errors = metrics.compute_numeric_errors(
            heads, decode_outputs(heads, logits).cpu().numpy(), self.targets.numeric[rows]
        )
        return scores | {f"validation_{name}": error for name, error in errors.items()}

    def _compute_loss(self, all_logits: Tensor, rows: np.ndarray, smoothing: float = 0) -> Tensor:
        logits, losses = split_logits(self.config, all_logits), []
        if self.config.classes:
            labels = self.labels[rows]
            losses.append(compute_class_loss(logits.classes, labels, self.balance, smoothing))
        if heads := self.config.heads:
            losses.append(compute_numeric_loss(heads, logits, self.numeric_labels[rows]))
        return torch.stack(losses).sum()

    def _sample_first_framed_view(
        self, rows: np.ndarray, stamps: Tensor, view_count: int
    ) -> Tensor:
        if not self.is_degradable:
            return augment.augment_framed_stamps(stamps)
        scales = self.context.dataset.scales_arcsec[rows]
        count = math.ceil(DEGRADED_VIEW_FRACTION * view_count * len(stamps))
        views = [augment.degrade_stamps(stamps[:count], stamps.new_tensor(scales[:count])).stamps]
        if count < len(stamps):
            views.append(augment.augment_framed_stamps(stamps[count:]))
        return torch.cat(views)
