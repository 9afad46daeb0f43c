"""A model's predictions as catalogue columns, null outside its limits. Imports no torch."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from splusdist.core.flags import Flag
from splusdist.models.config import ModelConfig, OutputLimits

# The flags that prevent a class, in order of precedence.
FLAG_REASONS = {
    Flag.NOT_COVERED: "a band that the model needs is missing or unexposed",
    Flag.UNCALIBRATED: "the images have no zero point",
    Flag.NO_SIGNAL: "no source is detected",
    Flag.RUINED: "bad pixels cover the galaxy",
    Flag.SATURATED: "the source is saturated",  # a saturated star appears resolved
}
NO_STAMP_REASON = "no galaxy can be framed: it is too diffuse, or partly unexposed"
NOVELTY_REASON = "the image is unlike those that the model was trained on"


class Predictions(NamedTuple):
    """One row per source; NaN where no stamp could be extracted."""

    embeddings: np.ndarray  # (n, dimension), of unit length
    probabilities: np.ndarray  # (n, class)
    outputs: np.ndarray  # (n, `Heads.columns`)
    novelty: np.ndarray  # (n,)


class SourceProperties(NamedTuple):
    """What a model's limits apply to, as numbers or (n,) arrays. The defaults pass every limit."""

    magnitude: np.ndarray | float = -np.inf  # in r
    relative_size: np.ndarray | float = np.inf  # Petrosian semi-major axis over the seeing FWHM
    flags: np.ndarray | int = 0


def assign_classes(config: ModelConfig, probabilities: np.ndarray) -> np.ndarray:
    """Return the class index of each row of (n, class) `probabilities`."""
    if config.threshold is None:
        return probabilities.argmax(1)
    return (probabilities[:, 1] > config.threshold).astype(int)


def find_unclassified_reasons(
    config: ModelConfig, predictions: Predictions, sources: SourceProperties
) -> np.ndarray:
    """Return, for each source, the first rule that denies it a class, or ""."""
    limits, novelty = config.limits, predictions.novelty
    rules = {reason: sources.flags & flag.value > 0 for flag, reason in FLAG_REASONS.items()}
    if limits.faintest is not None:
        rules[f"fainter than the model's limit of r = {limits.faintest:.3g}"] = np.greater(
            sources.magnitude, limits.faintest
        )
    if limits.smallest is not None:
        reason = f"smaller than the model's limit, a radius of {limits.smallest:.2g} × the seeing"
        rules[reason] = np.less(sources.relative_size, limits.smallest)
    rules[NO_STAMP_REASON] = np.isnan(novelty)
    rules["its magnitude or radius is not measured"] = np.logical_not(
        limits.contains(sources.magnitude, sources.relative_size)
    )
    rules[NOVELTY_REASON] = novelty > (np.inf if limits.novelty is None else limits.novelty)
    return np.select(np.broadcast_arrays(*rules.values()), list(rules), "")


def build_result_columns(
    config: ModelConfig, predictions: Predictions, sources: SourceProperties
) -> dict[str, pa.Array]:
    """Build a classifier's columns, and `flags` with UNCLASSIFIED where a rule denies them all."""
    reasons = find_unclassified_reasons(config, predictions, sources)
    is_denied = reasons != ""
    columns = {
        f"p_{name}": pa.array(values, pa.float32(), mask=is_denied)
        for name, values in zip(config.classes, predictions.probabilities.T, strict=True)
    }
    columns["morph_class"] = pa.nulls(len(reasons), pa.string())
    if config.classes:
        class_names = np.array(config.classes)[assign_classes(config, predictions.probabilities)]
        columns["morph_class"] = pa.array(class_names, pa.string(), mask=is_denied)
    columns["unclassified_reason"] = pa.array(reasons, pa.string(), mask=~is_denied)
    outputs = dict(zip(config.heads.columns, predictions.outputs.T, strict=True))
    for output, names in config.heads.columns_by_output.items():
        limits = config.limits.outputs.get(output, OutputLimits())
        is_valid = ~is_denied & limits.contains(sources.magnitude, sources.relative_size)
        columns |= {name: pa.array(outputs[name], pa.float32(), mask=~is_valid) for name in names}
    return columns | {"flags": pa.array(np.where(is_denied, Flag.UNCLASSIFIED, 0), pa.int32())}


def build_embedding_column(embeddings: np.ndarray) -> pa.Array:
    """Convert (n, dimension) embeddings to a list array, with null for rows of NaN."""
    return pa.FixedSizeListArray.from_arrays(
        pa.array(np.nan_to_num(embeddings).ravel()),
        embeddings.shape[1],
        mask=pa.array(np.isnan(embeddings).any(1)),
    )
