"""Train a SimCLR encoder, run the requested studies and write its bundle."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from splusdist.core.errors import InputError
from splusdist.models import weights
from splusdist.models.config import ModelConfig
from splusdist.training import card, plots
from splusdist.training.contrastive import ContrastiveTask
from splusdist.training.examples import TrainingExample
from splusdist.training.labels import Label, encode_labels
from splusdist.training.loop import train_task
from splusdist.training.settings import TrainingSettings
from splusdist.training.splits import compute_test_mask
from splusdist.training.studies import EncoderEvaluation, expand_grid, tune_settings
from splusdist.training.task import build_model_config
from splusdist.training.workspace import open_workspace


@dataclass(frozen=True)
class EncoderStudies:
    """The optional studies of an encoder. `supervised` and `ablation` need `labels`."""

    grid: dict[str, list[Any]] = field(default_factory=dict)  # settings to tune, and their values
    labels: dict[str, Label] = field(default_factory=dict)  # by id, for the evaluation
    hold_out: str | None = None  # the subclass to test on; None selects the test split
    supervised: bool = False
    ablation: bool = False


def train_encoder(
    examples: Iterable[TrainingExample],
    settings: TrainingSettings,
    studies: EncoderStudies,
    output_directory: Path,
    device: str = "auto",
    name: str | None = None,
) -> ModelConfig:
    """Train an encoder without labels, and write its bundle with the results of `studies`.

    Parameters
    ----------
    examples
        Stamps extracted with `settings.build_preprocessing()`.
    output_directory
        The bundle: new, empty, or that of an interrupted training to resume.
    name
        The model's name; by default that of `output_directory`.
    """
    if settings.rendering != "masked" or settings.keep != "last":
        raise InputError(
            "An encoder requires rendering=masked and keep=last, "
            f"not rendering={settings.rendering} and keep={settings.keep}."
        )
    candidates = expand_grid(settings, studies.grid)
    checkpoint_inputs = settings.model_dump_json()
    checkpoint_inputs += repr((studies.grid, studies.hold_out, studies.labels))
    with open_workspace(output_directory, examples, checkpoint_inputs, device) as context:
        ids = context.dataset.ids
        evaluation = _build_evaluation(ids, studies, settings) if studies.labels else None
        rows = np.flatnonzero(~evaluation.test_mask) if evaluation else np.arange(len(ids))
        if len(rows) < (min_count := 2 * settings.folds):
            raise InputError(
                f"An encoder needs {min_count} galaxies or more; there are {len(rows)}."
            )
        name = name or output_directory.resolve().name
        config = build_model_config(name, settings, context.dataset, rows, ())

        scores: dict[str, Any] = {}
        if studies.grid:
            scores["tuning"] = tune_settings(config, candidates, context, rows)
            best_values = {key: scores["tuning"][0][key] for key in studies.grid}
            settings = settings.replace_values(**best_values)
        build_task = partial(ContrastiveTask, config, settings, context)
        task, history = train_task(build_task, rows, settings, context, "encoder")
        scores["contrast"] = history[-1]
        if evaluation:
            scores["evaluation"] = _evaluate_encoder(task, config, evaluation, studies.supervised)
            if studies.ablation:
                scores["ablation"] = evaluation.run_ablations(config, settings, context)

        training = config.training | {
            "settings": settings.model_dump(),
            "galaxies": {"galaxies without labels": len(rows)},
            "epoch": settings.epochs,
        }
        config = config.model_copy(update={"training": training, "metrics": scores})
        config = weights.save_weights(output_directory, task.network, config)
        plots.plot_encoder_report(output_directory / card.REPORT_FILE, config, history)
        card.write_card(output_directory, config)
        weights.save_config(output_directory, config)
    return config


def _build_evaluation(
    ids: list[str], studies: EncoderStudies, settings: TrainingSettings
) -> EncoderEvaluation:
    labels = [studies.labels.get(id, Label("")) for id in ids]
    if studies.hold_out is None:
        test_mask = compute_test_mask(ids, settings.test_percent)
    else:
        test_mask = np.array([label.subclass == studies.hold_out.casefold() for label in labels])
        if not test_mask.any():
            raise InputError(f"No labelled galaxy is in the group {studies.hold_out!r}.")
    evaluation = EncoderEvaluation(*encode_labels([label.name for label in labels]), test_mask)
    evaluation.validate_classes()
    return evaluation


def _evaluate_encoder(
    task: ContrastiveTask,
    config: ModelConfig,
    evaluation: EncoderEvaluation,
    include_supervised: bool,
) -> list[dict[str, Any]]:
    """Score a linear probe on the trained encoder, and its baselines."""
    settings, context = task.settings, task.context
    results = {"linear, on the encoder": evaluation.score_linear_probe(task)}
    baselines = {"linear, on the untrained encoder": settings}
    if settings.zero_residuals and not settings.pretrained:  # that baseline alone is too weak
        baselines["the same, with random residuals"] = settings.replace_values(zero_residuals=False)
    for title, baseline_settings in baselines.items():
        torch.manual_seed(settings.seed)
        untrained_task = ContrastiveTask(config, baseline_settings, context).to(context.device)
        results[title] = evaluation.score_linear_probe(untrained_task)
    if include_supervised:
        results["supervised"] = evaluation.score_supervised_baseline(config, settings, context)
    return [{"classifier": title, **scores} for title, scores in results.items()]
