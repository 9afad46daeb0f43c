"""The limits of a trained classifier: novelty, and the magnitude and size of each output."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from splusdist.models.config import Limits, OutputLimits
from splusdist.training.degradation import MAGNITUDES, DegradedResults, predict_degraded
from splusdist.training.supervised import SupervisedTask

MAX_NOVELTY_SAMPLE_SIZE = 1024  # training galaxies that the novelty is fitted on
NOVELTY_QUANTILE = 0.999  # of the validation galaxies
NOVELTY_MARGIN = 1.1  # the novelty limit, as a multiple of that quantile
RELATIVE_SIZES = (1, 1.25, 1.5, 2, 2.5, 3, 4, 6)  # lower edges of bins, in seeing FWHM
MIN_RELATIVE_SKILL = 0.5  # of an output's skill on the undimmed galaxies
MIN_GALAXY_COUNT = 50  # with a label, for a skill to set a limit


@torch.no_grad()
def fit_limits(task: SupervisedTask, rows: np.ndarray) -> tuple[Limits, list[dict[str, Any]]]:
    """Fit the novelty head, and find the limits. Those in the settings take precedence.

    Survey images have magnitudes, and the limits span those in `rows`. RGB images are moved
    farther away, and an output ends where it has lost half of its skill.

    Returns
    -------
    limits : Limits
    skills : list of dict
        For RGB images, the skill of each output at each magnitude.
    """
    dataset, settings = task.context.dataset, task.settings
    limits = OutputLimits(
        faintest=_reduce_finite_values(np.max, dataset.magnitudes[rows]),
        smallest=_reduce_finite_values(np.min, dataset.relative_sizes[rows]),
    )
    novelty, output_limits, skills = _fit_novelty(task), {}, []
    if task.is_degradable:
        results = predict_degraded(task, task.validation_rows)
        output_limits = {
            name: measured
            for name in results.outputs
            if (measured := _measure_limits(results, name))
        }
        limits = output_limits.pop("classes", limits)
        skills = [
            {"r": magnitude} | results.compute_skills(results.magnitudes == magnitude)
            for magnitude in MAGNITUDES
        ]
    overrides = settings.model_dump(include={"faintest", "smallest"}, exclude_none=True)
    outputs = {name: values.model_copy(update=overrides) for name, values in output_limits.items()}
    return Limits(**limits.model_dump() | overrides, novelty=novelty, outputs=outputs), skills


def _fit_novelty(task: SupervisedTask) -> float:
    """Fit the novelty head, and return its limit."""
    novelty = task.network.novelty
    assert novelty
    sample_rows = task.sample_training_rows(MAX_NOVELTY_SAMPLE_SIZE)
    novelty.fit_distribution(task.compute_outputs(sample_rows, augment=True).features)
    validation_novelty = novelty(task.compute_outputs(task.validation_rows, augment=True).features)
    return NOVELTY_MARGIN * validation_novelty.quantile(NOVELTY_QUANTILE).item()


def _measure_limits(results: DegradedResults, output: str) -> OutputLimits | None:
    """Return None if there are too few labels, and the strictest limits if there is no skill."""

    def compute_skill(view_mask: np.ndarray) -> float:
        return results.compute_skills(view_mask, MIN_GALAXY_COUNT).get(output, np.nan)

    skills = np.array([compute_skill(results.magnitudes == value) for value in MAGNITUDES])
    if np.isnan(skills[0]):
        return None
    if skills[0] <= 0:
        return OutputLimits(faintest=MAGNITUDES[0], smallest=RELATIVE_SIZES[-1])
    min_skill = MIN_RELATIVE_SKILL * skills[0]
    faintest = MAGNITUDES[np.cumprod(skills >= min_skill).sum() - 1]

    size_bins = np.digitize(results.relative_sizes, RELATIVE_SIZES) - 1
    size_bins[results.magnitudes > faintest] = -1
    for first_bin in np.unique(size_bins[size_bins >= 0]):
        # A sparse bin is merged with those above it until it can be scored.
        merged_skills = (
            compute_skill((size_bins >= first_bin) & (size_bins <= last_bin))
            for last_bin in range(first_bin, len(RELATIVE_SIZES))
        )
        if next(filter(np.isfinite, merged_skills), min_skill) >= min_skill:
            return OutputLimits(faintest=faintest, smallest=RELATIVE_SIZES[first_bin])
    return OutputLimits(faintest=faintest, smallest=RELATIVE_SIZES[-1])


def _reduce_finite_values(reduce: Callable[[np.ndarray], Any], values: np.ndarray) -> float | None:
    finite_values = values[np.isfinite(values)]
    return float(reduce(finite_values)) if len(finite_values) else None
