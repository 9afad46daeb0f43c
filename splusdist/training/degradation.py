"""A classifier's results on RGB images as S-PLUS would observe them at each magnitude."""

from dataclasses import dataclass

import numpy as np
import torch

from splusdist.models.outputs import decode_outputs, split_logits
from splusdist.networks.augment import degrade_stamps
from splusdist.training.labels import UNLABELLED
from splusdist.training.supervised import SupervisedTask

# In r. A galaxy that is fainter already is not moved, so the first is Galaxy Zoo 2's own depth.
MAGNITUDES = (16.0, 17.0, 17.5, 18.0, 18.5, 19.0, 19.5)
HALF_WIDTH_RADII = 1.7  # of a frame over `radius`: the median of 56 galaxies in SDSS frames


@dataclass(frozen=True)
class DegradedResults:
    """One row for each view of a galaxy."""

    magnitudes: np.ndarray
    relative_sizes: np.ndarray
    outputs: dict[str, np.ndarray]  # (view, column), by `classes` or the name of a limit
    targets: dict[str, np.ndarray]  # the same, with NaN where there is no label

    def compute_skills(self, view_mask: np.ndarray, min_count: int = 2) -> dict[str, float]:
        """Compute the fraction of its labels' variance that each output explains in some views.

        This is R² for a value and the Brier skill score for a probability. An output is omitted if
        under `min_count` of the views have its label, or if those are all equal.
        """
        skills = {}
        for name, all_targets in self.targets.items():
            has_label = view_mask & np.isfinite(all_targets).all(1)
            targets, outputs = all_targets[has_label], self.outputs[name][has_label]
            if len(targets) >= min_count and (variance := targets.var(0).sum()):
                skills[name] = float(1 - np.square(outputs - targets).mean(0).sum() / variance)
        return skills


@torch.no_grad()
def predict_degraded(task: SupervisedTask, rows: np.ndarray) -> DegradedResults:
    """Run the network on one random view of each of `rows` at each of MAGNITUDES."""
    config, dataset = task.config, task.context.dataset
    torch.manual_seed(task.settings.seed)
    batch_logits, half_widths = [], []
    for magnitude in MAGNITUDES:
        for batch_rows, stamps in dataset.load_rows(rows, task.context.device):
            scales = stamps.new_tensor(dataset.scales_arcsec[batch_rows])
            degraded = degrade_stamps(stamps, scales, torch.full_like(scales, magnitude))
            batch_logits.append(task.forward(degraded.stamps).logits)
            half_widths.append(degraded.half_widths)
    logits, view_rows = (
        split_logits(config, torch.cat(batch_logits)),
        np.tile(rows, len(MAGNITUDES)),
    )

    outputs, targets = {}, {}
    if config.classes:
        labels = task.targets.classes[view_rows, None]
        outputs["classes"] = logits.classes.softmax(1).cpu().numpy()
        targets["classes"] = np.where(
            labels == UNLABELLED, np.nan, labels == np.arange(len(config.classes))
        )
    numeric_outputs = decode_outputs(config.heads, logits).cpu().numpy()
    error_columns = {f"{value.name}_err" for value in config.heads.values}
    for name, columns in config.heads.columns_by_output.items():
        indices = [config.heads.columns.index(c) for c in columns if c not in error_columns]
        outputs[name] = numeric_outputs[:, indices]
        targets[name] = task.targets.numeric[view_rows][:, indices]
    relative_sizes = torch.cat(half_widths).cpu().numpy() / HALF_WIDTH_RADII
    return DegradedResults(np.repeat(MAGNITUDES, len(rows)), relative_sizes, outputs, targets)
