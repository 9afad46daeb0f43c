"""The request models of the HTTP API, with the limits on each value."""

import unicodedata
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, StringConstraints, model_validator

from splusdist.explore.order import GalaxySelection
from splusdist.explore.view import BoundedText, GalleryView, Rectangle
from splusdist.jellyfish.votes import normalize_voter

PAGE_SIZE = 48


def _validate_voter_name(name: str) -> str:
    """Normalise `name`, so that variants in case, spacing or Unicode form count as one voter."""
    name = unicodedata.normalize("NFC", normalize_voter(name))
    if not (name and name.isprintable()):
        raise ValueError("the name must be non-empty and contain only printable characters")
    return name


VoterName = Annotated[str, StringConstraints(max_length=80), AfterValidator(_validate_voter_name)]


class ViewRequest(GalleryView):
    @property
    def view(self) -> GalleryView:
        """The selection parameters alone, which are the key of the selection cache."""
        values = {name: getattr(self, name) for name in GalleryView.model_fields}
        return GalleryView.model_construct(**values)


class PageRequest(ViewRequest):
    page: int = Field(1, ge=1, le=10**7)

    def get_rows(self, selection: GalaxySelection) -> np.ndarray:
        """Return the row numbers on this page of `selection`."""
        return selection.get_first_rows(self.page * PAGE_SIZE)[(self.page - 1) * PAGE_SIZE :]


class MapRequest(PageRequest):
    zoom: Rectangle = None


class DownloadRequest(ViewRequest):
    format: Literal["csv", "parquet", "fits"] = "csv"
    columns: Literal["main", "all"] = "main"


class QueueRequest(ViewRequest):
    voter: VoterName
    length: int = Field(3, ge=1, le=100_000)
    id: BoundedText = ""  # a galaxy that is displayed before the queue


class VoteRequest(BaseModel):
    voter: VoterName
    id: BoundedText
    jclass: int | None = Field(None, ge=0, le=5, strict=True)
    merger: bool = False
    version: str | None = None  # of the run whose image was displayed

    @model_validator(mode="after")
    def _require_classification(self) -> Self:
        if self.jclass is None and not self.merger:
            raise ValueError("a vote needs a jclass, or merger set to true")
        return self


class UndoRequest(BaseModel):
    voter: VoterName
    number: int
