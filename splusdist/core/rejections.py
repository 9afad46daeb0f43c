"""Why a detection has no catalogue row. The values are stored: never rename one."""

from enum import StrEnum
from typing import Self


class Rejection(StrEnum):
    """The reason in a row of `splusdist rejected`."""

    meaning: str

    def __new__(cls, value: str, meaning: str = "") -> Self:
        rejection = str.__new__(cls, value)
        rejection._value_, rejection.meaning = value, meaning
        return rejection

    STAR = "star", "One star, or a few close ones, fit it as well as a galaxy does."
    SATURATED_STAR = "saturated_star", "It is very bright, and has the wings of a star."
    KNOT = "knot", "It is a part of a galaxy: it does not stand out from that galaxy's structure."
    STAR_ARTEFACT = "star_artefact", "It is a part of a bright star's halo or spikes."
    CONFUSED = "confused", "It lies among so many stars that it may be a clump of them."
    TRANSIENT = "transient", "It is in one band only, like a satellite's trail or glint."
    EDGE = "edge", "Its centre is within 3 pixels of unexposed sky, or may be beyond the edge."
    UNMEASURABLE = "unmeasurable", "It has no significant flux, radius or usable pixels of its own."
    FAINT = "faint", "Its measured magnitude is fainter than the limit."
