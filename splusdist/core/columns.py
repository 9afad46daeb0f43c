"""The catalogue's columns, each declared once. The Arrow schema and `schemas/` derive from here."""

from collections.abc import Sequence
from typing import NamedTuple

from splusdist.core.bands import BANDS
from splusdist.core.quantities import (
    DEGREE,
    LENGTH,
    MAG,
    PER_BAND_QUANTITIES,
    PIXEL,
    SPLUSDIST,
    STRUCTURE,
)
from splusdist.core.votes import GALAXY_ZOO_2_VOTES

HEALPIX = "_healpix_29"
DEFAULT_CLASSES = ("spiral", "early")


class ColumnDefinition(NamedTuple):
    """One catalogue column. The unit and description are stored in the Parquet schema."""

    name: str
    type: str  # name of an Arrow type
    unit: str
    description: str
    source: str = SPLUSDIST  # reference for the definition


STRUCTURE_COLUMNS = tuple(
    ColumnDefinition(name, "int32" if name == "component_count" else "float32", *metadata)
    for name, *metadata in STRUCTURE
)

GALAXY_COLUMNS = (
    ColumnDefinition(
        HEALPIX, "int64", "", "Nested HEALPix index of order 29; rows are sorted by it", "HATS"
    ),
    ColumnDefinition(
        "id", "string", "", "The target's id, or the field and the position: FIELD_Jhhmmss…"
    ),
    ColumnDefinition("field", "string", "", "The field that shows the galaxy best"),
    ColumnDefinition("patch", "string", "", "The cube in which it was measured"),
    ColumnDefinition(
        "ra", "float64", DEGREE, "Right ascension of the centre, or of an unmeasured target"
    ),
    ColumnDefinition(
        "dec", "float64", DEGREE, "Declination of the centre, or of an unmeasured target"
    ),
    ColumnDefinition("x", "float64", PIXEL, "Column of the centre in the cube, from 0"),
    ColumnDefinition("y", "float64", PIXEL, "Row of the centre in the cube, from 0"),
    ColumnDefinition("flags", "int32", "", "Flags of the galaxy as a whole; 0 is clean"),
    ColumnDefinition(
        "radius", "float32", LENGTH, "Petrosian semi-major axis in the detection image"
    ),
    ColumnDefinition("sn", "float32", "", "Signal to noise in the detection image"),
    ColumnDefinition(
        "stellarity",
        "float32",
        "",
        "Score from the width of the core: 0.5 or more if stars fit it best",
    ),
    ColumnDefinition(
        "ebv", "float32", MAG, "Galactic E(B-V) as supplied; no magnitude is corrected for it"
    ),
    *STRUCTURE_COLUMNS,
)

PER_BAND_COLUMNS = (
    ColumnDefinition("flags", "int32", "", "Flags of this band's measurements; 0 is clean"),
    *(
        ColumnDefinition(
            quantity.name, "float32", quantity.unit, quantity.description, quantity.source
        )
        for quantity in PER_BAND_QUANTITIES
    ),
)

REJECTION_COLUMNS = (
    ColumnDefinition("field", "string", "", "The field in which it was detected"),
    ColumnDefinition("ra", "float64", DEGREE, "Right ascension of the detection"),
    ColumnDefinition("dec", "float64", DEGREE, "Declination of the detection"),
    ColumnDefinition("reason", "string", "", "Why it has no catalogue row"),
    ColumnDefinition("patch", "string", "", "The cube in which it was detected"),
    ColumnDefinition("x", "float64", PIXEL, "Column of the detection in the cube, from 0"),
    ColumnDefinition("y", "float64", PIXEL, "Row of the detection in the cube, from 0"),
    ColumnDefinition("mag_r", "float32", MAG, "Approximate r magnitude; null if uncalibrated"),
)

_GALAXY_ZOO = "Willett et al. 2013"
_CONSENSUS_DESCRIPTIONS = {
    "p_edge_on": "an edge-on disc",
    "p_bar": "a barred disc that is not edge-on",
    "p_merger": "a merger",
    "p_ring": "ringed",
}
# The default model's outputs other than its class, in their order.
DEFAULT_OUTPUT_COLUMNS = {
    column.name: column
    for column in (
        *(
            ColumnDefinition(
                name, "float32", "", f"Probability that most volunteers call it {text}", _GALAXY_ZOO
            )
            for name, text in _CONSENSUS_DESCRIPTIONS.items()
        ),
        ColumnDefinition(
            "t_type",
            "float32",
            "",
            "Hubble stage: -5 is E, -2 S0, 1 Sa, 3 Sb, 5 Sc, 7 Sd and 10 Im",
            "Baillard et al. 2011",
        ),
        ColumnDefinition("t_type_err", "float32", "", "1σ error of t_type"),
        *(
            ColumnDefinition(
                name, "float32", "", f"Predicted vote fraction. {question}: {answer}", _GALAXY_ZOO
            )
            for name, (question, answer) in GALAXY_ZOO_2_VOTES.items()
        ),
    )
}


def get_model_columns(
    classes: Sequence[str], outputs: Sequence[str] = ()
) -> list[ColumnDefinition]:
    """Return the columns of a model with these `classes` and other `outputs`, if it has any."""
    if not (classes or outputs):
        return []
    # A user's labels may reuse a name with another meaning.
    has_default_outputs = list(outputs) == list(DEFAULT_OUTPUT_COLUMNS)
    return [
        *(
            ColumnDefinition(f"p_{name}", "float32", "", f"Probability of the class {name}")
            for name in classes
        ),
        ColumnDefinition("morph_class", "string", "", "The class, by the model's threshold"),
        ColumnDefinition("unclassified_reason", "string", "", "Why the model gives no result"),
        *(
            DEFAULT_OUTPUT_COLUMNS[name]
            if has_default_outputs
            else ColumnDefinition(name, "float32", "", "An output of the model: see its card")
            for name in outputs
        ),
    ]


def get_catalogue_columns(
    classes: Sequence[str] = DEFAULT_CLASSES, outputs: Sequence[str] = ()
) -> list[ColumnDefinition]:
    """Return all columns in order, for all twelve bands regardless of the bands in a run."""
    band_columns = [
        column._replace(name=f"{column.name}_{band}")
        for column in PER_BAND_COLUMNS
        for band in BANDS
    ]
    return [*GALAXY_COLUMNS, *get_model_columns(classes, outputs), *band_columns]
