"""Tuning, evaluation and ablation of an encoder (Gondhalekar et al. 2024, Appendices A to C)."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from torch.nn import functional

from splusdist.core.errors import InputError
from splusdist.models.config import ModelConfig
from splusdist.training import metrics
from splusdist.training.contrastive import ContrastiveTask
from splusdist.training.labels import UNLABELLED
from splusdist.training.loop import train_task
from splusdist.training.settings import TrainingSettings
from splusdist.training.splits import split_folds
from splusdist.training.supervised import SupervisedTargets, SupervisedTask, compute_class_weights
from splusdist.training.task import TrainingContext, TrainingTask

TUNABLE_SETTINGS = ("learning_rate", "weight_decay", "temperature", "epochs")
ABLATIONS = (
    *(("crop",), ("flip",), ("rotation",), ("jitter",), ("blur",)),
    *(("crop", "jitter"), ("flip", "rotation")),
)
SUPERVISED_SETTINGS = {"epochs": 90, "learning_rate": 1e-5, "weight_decay": 1e-3}  # Appendix A.2.2
PROBE_L2_PENALTY = 1e-2
PROBE_MAX_ITERATIONS = 300
MIN_RELATIVE_STD = 0.1  # of an embedding component, as a fraction of the mean over components


def expand_grid(settings: TrainingSettings, grid: dict[str, list[Any]]) -> list[TrainingSettings]:
    """Return `settings` with each combination of the values in `grid`."""
    if invalid_keys := grid.keys() - set(TUNABLE_SETTINGS):
        raise InputError(
            f"{min(invalid_keys)} cannot be tuned; choose from {', '.join(TUNABLE_SETTINGS)}."
        )
    return [
        settings.replace_values(**dict(zip(grid, values, strict=True)))
        for values in itertools.product(*grid.values())
    ]


def tune_settings(
    config: ModelConfig,
    candidates: list[TrainingSettings],
    context: TrainingContext,
    rows: np.ndarray,
) -> list[dict[str, Any]]:
    """Return each candidate's K-fold scores, sorted by the rank sum of loss and top-5 accuracy."""
    results = []
    strata = np.zeros(len(context.dataset.ids))
    folds = split_folds(rows, strata, candidates[0].folds, candidates[0].seed)
    for candidate_number, settings in enumerate(candidates, 1):
        final_scores = []
        for fold_number, (training_rows, validation_rows) in enumerate(folds, 1):
            build_task = partial(ContrastiveTask, config, settings, context, validation_rows)
            checkpoint_name = f"choice {candidate_number} fold {fold_number}"
            _, history = train_task(build_task, training_rows, settings, context, checkpoint_name)
            final_scores.append(history[-1])
        mean_scores = {
            name: float(np.mean([scores[f"validation_{name}"] for scores in final_scores]))
            for name in ("loss", "top5_accuracy")
        }
        results.append(settings.model_dump(include=set(TUNABLE_SETTINGS)) | mean_scores)
    ranks = rankdata([(result["loss"], -result["top5_accuracy"]) for result in results], axis=0)
    return [results[index] for index in np.lexsort((ranks[:, 0], ranks.sum(1)))]


@dataclass(frozen=True)
class EncoderEvaluation:
    """Labels for the rows of a data set. Rows in `test_mask` are excluded from all training."""

    classes: tuple[str, ...]
    labels: np.ndarray  # class indices, or UNLABELLED
    test_mask: np.ndarray

    @property
    def training_rows(self) -> np.ndarray:
        return np.flatnonzero((self.labels != UNLABELLED) & ~self.test_mask)

    @property
    def test_rows(self) -> np.ndarray:
        return np.flatnonzero((self.labels != UNLABELLED) & self.test_mask)

    def validate_classes(self) -> None:
        """Raise InputError unless the training rows have every class and the test rows two."""
        training_class_count = len(set(self.labels[self.training_rows]))
        test_class_count = len(set(self.labels[self.test_rows]))
        if test_class_count < 2 or training_class_count < len(self.classes):
            raise InputError(
                f"An evaluation needs all {len(self.classes)} classes among the training galaxies "
                f"and 2 among the test galaxies; there are {training_class_count} and "
                f"{test_class_count}."
            )

    def score_linear_probe(self, task: TrainingTask) -> dict[str, float]:
        """Score a class-balanced logistic regression on the embeddings of `task`."""
        training_embeddings, test_embeddings = (
            functional.normalize(task.eval().compute_outputs(rows).embedding.cpu())
            for rows in (self.training_rows, self.test_rows)
        )
        mean, std = training_embeddings.mean(0), training_embeddings.std(0)
        # A component that is nearly constant in training must not dominate on a test galaxy.
        std = std.clamp(min=MIN_RELATIVE_STD * std.mean().item() + 1e-8)
        labels = self.labels[self.training_rows]
        class_weights = compute_class_weights(labels, len(self.classes))
        head = torch.nn.Linear(len(mean), len(self.classes))
        optimiser = torch.optim.LBFGS(
            head.parameters(), line_search_fn="strong_wolfe", max_iter=PROBE_MAX_ITERATIONS
        )

        def compute_loss() -> torch.Tensor:
            optimiser.zero_grad()
            logits = head((training_embeddings - mean) / std)
            loss = functional.cross_entropy(logits, torch.from_numpy(labels), class_weights)
            loss = loss + PROBE_L2_PENALTY * head.weight.square().sum()
            loss.backward()
            return loss

        optimiser.step(compute_loss)
        return self._score_test_logits(head((test_embeddings - mean) / std).detach())

    def score_supervised_baseline(
        self, config: ModelConfig, settings: TrainingSettings, context: TrainingContext
    ) -> dict[str, float]:
        """Score the same network trained on the labels, for no more epochs than the encoder."""
        epochs = min(settings.epochs, SUPERVISED_SETTINGS["epochs"])
        settings = settings.replace_values(**SUPERVISED_SETTINGS | {"epochs": epochs})
        config = config.model_copy(update={"classes": self.classes})
        no_subclasses, no_numbers = np.array([UNLABELLED]), np.empty((len(self.labels), 0))
        targets = SupervisedTargets(self.labels, no_subclasses, no_numbers)
        split = self.training_rows, self.test_rows[:0]
        build_task = partial(SupervisedTask, config, settings, context, targets, split)
        task, _ = train_task(build_task, self.training_rows, settings, context, "supervised")
        return self._score_test_logits(task.compute_outputs(self.test_rows).logits.cpu())

    def run_ablations(
        self, config: ModelConfig, settings: TrainingSettings, context: TrainingContext
    ) -> list[dict[str, Any]]:
        """Score a linear probe on an encoder trained without each set of steps in `ABLATIONS`."""
        results = []
        rows = np.flatnonzero(~self.test_mask)
        for steps in ABLATIONS:
            name = " and ".join(steps)
            ablated_settings = settings.replace_values(without=settings.without + steps)
            build_task = partial(ContrastiveTask, config, ablated_settings, context)
            task, _ = train_task(build_task, rows, ablated_settings, context, f"without {name}")
            results.append({"without": name, **self.score_linear_probe(task)})
        return results

    def _score_test_logits(self, logits: torch.Tensor) -> dict[str, float]:
        return metrics.compute_macro_scores(self.labels[self.test_rows], logits.softmax(1).numpy())
