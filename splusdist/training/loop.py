"""The training loop of classifiers and encoders: seeded, with a checkpoint after each epoch."""

import copy
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from splusdist.core.errors import InputError, UnsupportedFormatError, check_format_version
from splusdist.networks.adapters import get_trainable_state
from splusdist.storage.atomic import write_atomically
from splusdist.training.examples import split_batches
from splusdist.training.settings import TrainingSettings
from splusdist.training.task import TrainingContext, TrainingTask

CHECKPOINT_FORMAT = 1
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "radam": torch.optim.RAdam,
    "adamw": partial(torch.optim.AdamW, fused=True),
}

History = list[dict[str, float]]  # the scores of each epoch


def train_task[T: TrainingTask](
    build_task: Callable[[], T],
    rows: np.ndarray,
    settings: TrainingSettings,
    context: TrainingContext,
    checkpoint_name: str,
) -> tuple[T, History]:
    """Train a new task on `rows`, resuming from the checkpoint `checkpoint_name` if it exists.

    Returns
    -------
    task
        In `eval` mode, with the weights of the epoch that `settings.keep` selects.
    history
        The training and validation scores of each epoch.
    """
    torch.manual_seed(settings.seed)
    task = build_task()
    task.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = OPTIMISERS[settings.optimiser](
        [parameter for parameter in task.parameters() if parameter.requires_grad],
        settings.learning_rate,
        weight_decay=settings.weight_decay,
    )
    history: History = []
    best_state = None
    checkpoint_path = context.checkpoint_directory / f"{checkpoint_name}.checkpoint"
    if checkpoint_path.exists():
        checkpoint = _read_checkpoint(checkpoint_path)
        task.load_state_dict(checkpoint["task"], strict=False)
        optimiser.load_state_dict(checkpoint["optimiser"])
        history, best_state = checkpoint["history"], checkpoint["kept"]

    progress = context.progress
    progress_id = progress.add_task(checkpoint_name, total=settings.epochs, completed=len(history))
    for epoch in range(len(history), settings.epochs):
        scores = run_epoch(task, optimiser, rows, epoch, partial(progress.advance, progress_id))
        if not math.isfinite(scores["loss"]):
            raise InputError(
                f"Training diverged in epoch {epoch + 1}: "
                f"reduce learning_rate from {settings.learning_rate:g}."
            )
        with torch.no_grad():
            history.append(scores | task.eval().score_validation_set())
        if settings.keep == "best" and select_epoch(history, settings) == epoch:
            best_state = copy.deepcopy(get_trainable_state(task))
        checkpoint = {
            "task": get_trainable_state(task),
            "optimiser": optimiser.state_dict(),
            "kept": best_state,
            "format": CHECKPOINT_FORMAT,
            "history": history,
        }
        with write_atomically(checkpoint_path) as temporary_path:
            torch.save(checkpoint, temporary_path)
        summary = ", ".join(
            f"{name.replace('_', ' ')} {score:.4f}" for name, score in history[-1].items()
        )
        progress.console.print(f"{checkpoint_name}, epoch {epoch + 1}: {summary}", highlight=False)
    progress.remove_task(progress_id)
    if best_state:
        task.load_state_dict(best_state, strict=False)
    return task.eval(), history


def run_epoch(
    task: TrainingTask,
    optimiser: torch.optim.Optimizer,
    rows: np.ndarray,
    epoch: int,
    advance_progress: Callable[[float], None] = lambda epoch_fraction: None,
) -> dict[str, float]:
    """Train for one epoch, and return the mean scores of its batches.

    Each epoch is seeded separately, so a resumed training equals an uninterrupted one.
    """
    settings, context = task.settings, task.context
    generator = np.random.default_rng([settings.seed, epoch])
    torch.manual_seed(generator.integers(2**63))
    row_batches = split_batches(generator.permutation(rows), settings.batch)
    totals: dict[str, Tensor] = {}
    task.train()
    for step, batch in enumerate(context.dataset.load_batches(row_batches, context.device)):
        completed_fraction = (epoch + (step + 0.5) / len(row_batches)) / settings.epochs
        optimiser.param_groups[0]["lr"] = compute_learning_rate(completed_fraction, settings)
        scores = task.score_batch(*batch)
        optimiser.zero_grad()
        scores["loss"].backward()
        if settings.clip:
            torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], settings.clip)
        optimiser.step()
        totals = {name: totals.get(name, 0) + score.detach() for name, score in scores.items()}
        advance_progress(1 / len(row_batches))
    return {name: total.item() / len(row_batches) for name, total in totals.items()}


def compute_learning_rate(completed_fraction: float, settings: TrainingSettings) -> float:
    """Compute the rate after `completed_fraction` of the steps: linear warm-up, cosine decay."""
    if completed_fraction < settings.warm_up:
        return settings.learning_rate * completed_fraction / settings.warm_up
    phase = math.pi * (completed_fraction - settings.warm_up) / (1 - settings.warm_up)
    decay = (1 + math.cos(phase)) / 2
    return settings.learning_rate * (settings.final_rate + (1 - settings.final_rate) * decay)


def select_epoch(history: History, settings: TrainingSettings) -> int:
    """Return the index of the epoch whose weights are stored."""
    if settings.keep == "last":
        return len(history) - 1
    return int(np.argmin([scores["validation_loss"] for scores in history]))


def _read_checkpoint(path: Path) -> dict[str, Any]:
    # Load to the CPU: RAdam does not move its step counts, and each would synchronise a GPU.
    checkpoint = torch.load(path, "cpu", weights_only=True)
    check_format_version(str(path), checkpoint["format"], CHECKPOINT_FORMAT)
    if checkpoint["format"] != CHECKPOINT_FORMAT:
        raise UnsupportedFormatError(
            f"{path} has format {checkpoint['format']}, not {CHECKPOINT_FORMAT}: "
            "finish the training with the splusdist version that wrote it."
        )
    return checkpoint
