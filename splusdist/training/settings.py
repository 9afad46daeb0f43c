"""Training settings and their presets. This module does not import torch."""

from operator import not_
from typing import Any, Literal

from pydantic import Field, ValidationError

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.models.config import (
    Architecture,
    FrozenModel,
    Preprocessing,
    Rendering,
    format_validation_error,
)

GRI = ("g", "r", "i")
MORPHOMETRY_QUANTITIES = (
    *("concentration", "c1", "c2", "asymmetry", "a3", "smoothness", "s3", "gini", "m20"),
    *("entropy", "spirality", "sersic_n", "sersic_ellip"),
)


class TrainingSettings(FrozenModel):
    """The keys of `--set`.

    Checkpoint keys hash the field names and their order, so a new field is omitted while it is 0.
    """

    architecture: Architecture
    pretrained: bool = False  # initialise from ImageNet
    zero_residuals: bool = False  # initialise ResNet blocks as shortcuts, unless pretrained
    rank: int = Field(default=0, ge=0)  # of the adapters; 0 trains and stores all weights
    dimension: int | None = Field(default=None, ge=1, le=8192)  # None keeps the encoder's width
    mirrored: bool = False  # average the outputs over the four flips

    rendering: Rendering
    bands: tuple[str, ...] = Field(min_length=1)
    size: int = Field(ge=1, le=1024)
    field: int = Field(default=0, ge=0, le=2048)

    epochs: int = Field(
        ge=1, description="Passes over the training galaxies. The preset sets the default."
    )
    batch: int = Field(ge=2)
    optimiser: Literal["radam", "adamw"] = "adamw"
    learning_rate: float = Field(gt=0)
    final_rate: float = Field(default=1, ge=0, le=1)  # fraction of `learning_rate` at the end
    warm_up: float = Field(default=0, ge=0, lt=1)  # fraction of the steps
    weight_decay: float = Field(default=0, ge=0)
    clip: float = Field(default=0, ge=0)  # maximum gradient norm; 0 disables clipping
    temperature: float = Field(default=0.05, gt=0)  # of NT-Xent
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**31,
        description="The seed of the initial weights, the folds and the augmentations.",
    )

    # Classifiers
    test_percent: int = Field(default=0, ge=0, le=90)  # held out by a hash of the id
    folds: int = Field(default=5, ge=2)
    fits: int = Field(default=5, ge=1)  # how many of the folds to train
    keep: Literal["best", "last"] = "best"  # the epoch of minimum validation loss, or the last
    threshold: float | None = Field(default=None, gt=0, lt=1)  # None: nearest (0, 1) in ROC
    smoothing: float = Field(default=0, ge=0, lt=1)  # of the labels
    contrast: float = Field(default=0, ge=0)  # weight of NT-Xent on the embeddings of two views
    # A galaxy of a table that is N times smaller than the largest is seen N ** oversampling times.
    oversampling: float = Field(default=0, ge=0, le=1, exclude_if=not_)
    faintest: float | None = None  # `Limits`; None measures them
    smallest: float | None = None

    # Encoders
    without: tuple[Literal["crop", "flip", "rotation", "jitter", "blur"], ...] = ()

    def build_preprocessing(self) -> Preprocessing:
        """Build the preprocessing of these settings, without standardisation."""
        quantities = MORPHOMETRY_QUANTITIES if self.rendering == "morphometry" else ()
        return Preprocessing(
            rendering=self.rendering,
            bands=self.bands,
            size=self.size,
            field=self.field,
            columns=tuple(f"{name}_{band}" for name in quantities for band in self.bands),
        )

    def replace_values(self, **changes: Any) -> "TrainingSettings":
        """Return a validated copy with `changes`; raise InputError if it is inconsistent."""
        try:
            settings = TrainingSettings.model_validate(self.model_dump() | changes)
            settings.build_preprocessing()
        except ValidationError as error:
            message = format_validation_error(error)
            raise InputError(f"A training setting is not valid: {message}") from error
        is_tabular = settings.rendering == "morphometry"
        rules = {
            "rank > 0 requires pretrained=true": settings.pretrained or not settings.rank,
            "architecture=perceptron, rendering=morphometry and size=1 require each other, "
            "and pretrained=false": (
                is_tabular == (settings.architecture == "perceptron") == (settings.size == 1)
                and not (is_tabular and settings.pretrained)
            ),
            "field must be > 0 for rendering=clipped or masked, and 0 otherwise": (
                bool(settings.field) == (settings.rendering in ("clipped", "masked"))
            ),
        }
        if violations := [rule for rule, is_satisfied in rules.items() if not is_satisfied]:
            raise InputError(f"The training settings are inconsistent: {violations[0]}.")
        return settings


_BOM_PRESET = TrainingSettings(
    architecture="efficientnet_b2",
    rendering="clipped",
    bands=GRI,
    size=256,
    field=256,
    epochs=50,
    batch=32,
    optimiser="radam",
    learning_rate=1e-3,
)

_DEFAULT_PRESET = TrainingSettings(
    architecture="resnet18",
    pretrained=True,
    rank=48,
    dimension=128,
    mirrored=True,
    rendering="picture",
    bands=GRI,
    size=112,
    epochs=22,
    batch=24,
    learning_rate=3e-3,
    final_rate=0.01,
    warm_up=0.05,
    weight_decay=0.02,
    temperature=0.15,
    test_percent=20,
    folds=10,
    fits=1,
    keep="last",
    threshold=0.5,
    smoothing=0.04,
    contrast=0.1,
)

CLASSIFIER_PRESETS = {
    "default": _DEFAULT_PRESET,
    "galaxy_zoo": _DEFAULT_PRESET.replace_values(
        rank=0,
        mirrored=False,
        rendering="foveated",
        size=64,
        epochs=13,
        batch=64,
        learning_rate=2e-3,
        weight_decay=0.05,
        warm_up=0.03,
        folds=20,
        smoothing=0,
        contrast=0,
        oversampling=0.35,
    ),
    "convnext": _DEFAULT_PRESET.replace_values(
        architecture="convnext_tiny",
        rank=24,
        size=96,
        epochs=12,
        batch=16,
        learning_rate=1.5e-3,
        clip=1,
    ),
    "A": _BOM_PRESET,
    "B": _BOM_PRESET.replace_values(pretrained=True),
    "C": _BOM_PRESET.replace_values(bands=("u", "g", "r", "i", "z")),
    "D": _BOM_PRESET.replace_values(bands=("u", "g", "j0515", "r", "j0660", "i", "j0861", "z")),
    "E": _BOM_PRESET.replace_values(bands=tuple(BANDS)),
    "morphometry": TrainingSettings(
        architecture="perceptron",
        rendering="morphometry",
        bands=tuple(BANDS),
        size=1,
        epochs=60,
        batch=32,
        learning_rate=1e-3,
        weight_decay=0.05,
    ),
}

ENCODER_PRESET = TrainingSettings(
    architecture="resnet34_fine",
    zero_residuals=True,
    rendering="masked",
    bands=tuple(BANDS),
    size=72,
    field=200,
    epochs=1000,
    batch=128,
    learning_rate=1e-4,
    final_rate=1 / 50,
    weight_decay=1e-4,
    test_percent=30,  # used only for an evaluation with labels
    folds=3,
    keep="last",
)
