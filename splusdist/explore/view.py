"""The URL parameters that select and order galaxies."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

MapPlane = Literal["sky", "map"]  # "map" is the plane of the embeddings
MapCoordinate = Annotated[float, Field(ge=-1000, le=1000)]
# x0, x1, y0, y1; in a URL, four numbers joined by commas.
Rectangle = Annotated[
    tuple[MapCoordinate, MapCoordinate, MapCoordinate, MapCoordinate] | None,
    BeforeValidator(lambda value: "".join(value).split(",") if value else None),
]
BoundedText = Annotated[str, StringConstraints(max_length=1000)]


class GalleryView(BaseModel):
    """The field names are those of the page's URL parameters."""

    model_config = ConfigDict(frozen=True)

    where: Annotated[tuple[BoundedText, ...], Field(max_length=20)] = ()
    q: BoundedText = ""  # the text of the search box
    sky: Rectangle = None
    map: Rectangle = None
    like: Annotated[tuple[BoundedText, ...], Field(max_length=100)] = ()
    unlike: Annotated[tuple[BoundedText, ...], Field(max_length=100)] = ()
    sort: BoundedText = ""  # an expression; `like`, or a position in `q`, implies its own order
    descending: bool = False
