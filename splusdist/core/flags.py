"""The bits of `flags` and `flags_<band>`. They are stored in catalogues: never renumber one."""

from enum import IntFlag
from operator import index
from typing import Any, Self


class DescribedFlag(IntFlag):
    """A bit mask whose members are declared as the bit's index and its meaning."""

    meaning: str

    def __new__(cls, bit: int, meaning: str = "") -> Self:
        flag = int.__new__(cls, 1 << bit)
        flag._value_ = 1 << bit
        flag.meaning = meaning
        return flag

    @classmethod
    def _missing_(cls, value: Any) -> Any:
        return super()._missing_(index(value))  # accept NumPy integers from tables


class Flag(DescribedFlag):
    """Reasons why a measurement is missing or unreliable; 0 is clean."""

    NOT_COVERED = 0, "No exposed pixels: off the images, or the band is missing. Values are null."
    NO_SIGNAL = 1, "No significant light at the position. Shapes are null; fluxes are kept."
    RUINED = 2, "Bad pixels cover the centre or a fifth of the aperture. Values are null."
    BAD_PIXELS = 3, "Bad pixels touch the galaxy; they were left out."
    SATURATED = 4, "The galaxy has saturated pixels."
    EDGE = 5, "The aperture runs off the image."
    BLENDED = 6, "Neighbours hide the centre or 10% of the flux, or make 5% of it uncertain."
    LOW_SIGNAL = 7, "S/N per pixel is under 2.5: non-parametric statistics are biased."
    UNRESOLVED = 8, "The half-light radius is under half the seeing: sizes and shapes are unsure."
    SKY = 9, "Too little empty sky, or a local residual of the sky worth 5% of the flux."
    NO_PETROSIAN = 10, "The light has no Petrosian radius in the image. Shapes are null."
    OFF_CENTRE = 11, "The centre of symmetry or the peak lies far from the centre of light."
    SEGMENTS_DIFFER = 12, "The Gini and MID segments share under a quarter of their area."
    FIT_FAILED = 13, "The Sérsic fit did not converge. Its values are null."
    FIT_ON_BOUND = 14, "A Sérsic parameter ended on its bound."
    FIT_TOO_LARGE = 15, "The Sérsic radius exceeds twice the Petrosian radius."
    NO_PSF = 16, "The seeing is unknown: the Sérsic fit and colours are not corrected for it."
    UNCALIBRATED = 17, "No zero point was given. Magnitudes and fluxes are null."
    UNCLASSIFIED = 18, "The source is outside what the model knows. Its class is null."
    BRIGHT_STAR = 19, "The halo or a spike of a star brighter than r = 14 reaches the aperture."
    CLUMP = 20, "An unmasked point holds 5% of the light beside the centre, or 20% on it."
    DISTURBED = 21, "Asymmetric like a merger, or perhaps two galaxies: one profile fits it badly."
    BAND_RUINED = 22, "In `flags` only: some band is RUINED, as its own flags show."
    STRUCTURE_FAILED = 23, "The fit to all bands failed. Totals and `multiband_*` are null."
