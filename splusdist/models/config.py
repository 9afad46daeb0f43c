"""The schema of a bundle's `model.json`. This module does not import torch.

Field names and their order are stored, and `ModelConfig.key` hashes them: never change one. A
field that format 1 does not have is omitted while it is empty, so such a bundle keeps its key.
"""

import hashlib
from operator import not_
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from splusdist.core.bands import BANDS

FORMAT_VERSION = 2

Architecture = Literal[
    "convnext_pico",
    "convnext_tiny",
    "efficientnet_b2",
    "resnet18",
    "resnet34",
    "resnet34_fine",
    "perceptron",
]
Rendering = Literal["picture", "foveated", "clipped", "masked", "morphometry"]
ClassName = Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]  # used in a column name


class FrozenModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class HubWeights(FrozenModel):
    repository: str
    revision: str
    sha256: str


class Preprocessing(FrozenModel):
    """The network's input; `models.stamps` defines each rendering."""

    rendering: Rendering
    bands: tuple[str, ...]
    size: int = Field(ge=1, le=1024)  # width of the network's input in pixels
    field: int = Field(default=0, ge=0, le=2048)  # width of the cube window in pixels; 0 adapts it
    columns: tuple[str, ...] = ()  # of the catalogue, for "morphometry"
    mean: tuple[float, ...] = (0.0,)  # of each channel, or one for all
    std: tuple[float, ...] = (1.0,)

    @property
    def channel_count(self) -> int:
        return len(self.columns or self.bands)

    @property
    def is_framed(self) -> bool:
        """Whether the stamp is gri surface brightness, scaled and rotated to the galaxy."""
        return self.rendering in ("picture", "foveated")

    @property
    def is_corrected(self) -> bool:
        """Whether a cube's stamp is cleaned of artefacts and corrected for Galactic reddening."""
        return self.rendering == "foveated"

    @property
    def takes_stored_stamps(self) -> bool:
        """Whether the stamp is that which a run stores, so that no cube is needed."""
        return (self.rendering, self.size) == (
            STORED_PREPROCESSING.rendering,
            STORED_PREPROCESSING.size,
        )

    @property
    def stamp_size(self) -> int:
        """The width of a framed stamp in pixels."""
        return self.size * 3 // 2 if self.rendering == "foveated" else self.size

    @model_validator(mode="after")
    def _validate_channels(self) -> Self:
        if unknown_bands := [band for band in self.bands if band not in BANDS]:
            raise ValueError(
                f"unknown bands {', '.join(unknown_bands)}; choose from {', '.join(BANDS)}"
            )
        if self.is_framed and self.bands != ("g", "r", "i"):
            raise ValueError(f"rendering {self.rendering!r} requires the bands g, r and i")
        if {len(self.mean), len(self.std)} - {1, self.channel_count}:
            raise ValueError(f"mean and std must have 1 or {self.channel_count} values")
        return self


STORED_PREPROCESSING = Preprocessing(rendering="foveated", bands=("g", "r", "i"), size=64)


class Question(FrozenModel):
    """A question of a decision tree."""

    votes: tuple[ClassName, ...]  # the column of each answer
    parent: ClassName | None = None  # the answer that leads to it; None if it is always asked


class Consensus(FrozenModel):
    """The probability that `vote`, and each answer that leads to it, has the most votes."""

    name: ClassName
    vote: ClassName

    @property
    def column(self) -> str:
        return f"p_{self.name}"


class NumericValue(FrozenModel):
    """A number with its error. The network predicts it standardised by `mean` and `std`."""

    name: ClassName
    mean: float
    std: float


class Heads(FrozenModel):
    """A model's outputs other than its classes and embedding."""

    questions: tuple[Question, ...] = ()
    consensus: tuple[Consensus, ...] = ()
    values: tuple[NumericValue, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.questions or self.values)

    @property
    def votes(self) -> tuple[str, ...]:
        return tuple(vote for question in self.questions for vote in question.votes)

    @property
    def columns_by_output(self) -> dict[str, tuple[str, ...]]:
        """The columns that share one limit, by the name of that limit."""
        return {
            **{consensus.column: (consensus.column,) for consensus in self.consensus},
            **{value.name: (value.name, f"{value.name}_err") for value in self.values},
            **({"votes": self.votes} if self.questions else {}),
        }

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for names in self.columns_by_output.values() for name in names)

    def get_path(self, vote: str) -> list[str]:
        """Return `vote` and the answers that lead to it."""
        (parent,) = (question.parent for question in self.questions if vote in question.votes)
        return [vote, *self.get_path(parent)] if parent else [vote]

    @model_validator(mode="after")
    def _validate_tree(self) -> Self:
        earlier_votes: set[str | None] = {None}
        for question in self.questions:
            if question.parent not in earlier_votes:
                raise ValueError(f"parent {question.parent} is no answer of an earlier question")
            earlier_votes.update(question.votes)
        if unknown_votes := {consensus.vote for consensus in self.consensus} - set(self.votes):
            raise ValueError(f"consensus {min(unknown_votes)} is no answer of a question")
        return self


class OutputLimits(FrozenModel):
    """The magnitude and size outside which an output is null. None disables a limit."""

    faintest: float | None = None  # r magnitude
    smallest: float | None = None  # Petrosian semi-major axis over the seeing FWHM

    def contains(self, magnitude: Any, relative_size: Any) -> Any:
        """Return whether sources, as numbers or arrays, are within both limits. NaN is not."""
        is_bright_enough = self.faintest is None or magnitude <= self.faintest
        return is_bright_enough & (self.smallest is None or relative_size >= self.smallest)


class Limits(OutputLimits):
    """The limits of the classes. No output is given outside them."""

    novelty: float | None = None  # see `networks.network.Novelty`
    # Stricter limits, by the keys of `Heads.columns_by_output`.
    outputs: dict[str, OutputLimits] = Field(default={}, exclude_if=not_)


class ModelConfig(FrozenModel):
    """The content of `model.json`."""

    format: int = FORMAT_VERSION
    name: str
    architecture: Architecture
    preprocessing: Preprocessing
    dimension: int = Field(ge=1, le=8192)
    classes: tuple[ClassName, ...] = ()
    heads: Heads = Field(default=Heads(), exclude_if=not_)
    mirrored: bool = False  # the outputs are means over the four flips of the input
    threshold: float | None = None  # on the second of two classes; None selects the most probable
    limits: Limits = Limits()
    base: HubWeights | None = None  # the pretrained weights that the adapters modify
    weights_sha256: str = ""
    training: dict[str, Any] = {}
    metrics: dict[str, Any] = {}

    @property
    def bands(self) -> tuple[str, ...]:
        return self.preprocessing.bands

    @property
    def logit_count(self) -> int:
        """The width of the network's head; 0 for an encoder."""
        return len(self.classes) + len(self.heads.columns)

    @property
    def key(self) -> str:
        """A digest of every field that determines the model's output."""
        serialised = self.model_dump_json(exclude={"name", "training", "metrics"})
        return hashlib.sha256(serialised.encode()).hexdigest()[:16]


def format_validation_error(error: ValidationError) -> str:
    """Format pydantic's first error as `field: message`."""
    details = error.errors()[0]
    return ": ".join([*map(str, details["loc"]), details["msg"].removeprefix("Value error, ")])
