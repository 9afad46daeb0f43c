"""The bits of `halpha_flags`. They are stored in saved tables: never renumber one."""

from enum import IntFlag


class HalphaFlag(IntFlag):
    """Quality flags of an H-alpha measurement; 0 is clean."""

    NOT_MEASURED = 1  # no r90, no pixels in r or J0660, no continuum scale, or an error
    TWO_FILTERS = 2  # no i band or no zero point: an excess over scaled r, but no flux
    NO_PSF = 4  # a band's seeing is unknown, so the PSFs were not matched
    FILLED = 8  # masks cover 10% of the ellipse, 20% of a stripped tail or 7% of the line flux
    SATURATED = 16  # in the ellipse; values are null
    EDGE = 32  # the ellipse or the tail extends beyond the image or the window
    NO_REDSHIFT = 64
    OUTSIDE_FILTER = 128  # the redshift puts H-alpha outside J0660
    NOT_DETECTED = 256  # under 3σ within r90
    NO_COLOUR = 512  # no g - i, so no correction for dust and [NII]
    NO_DISTANCE = 1024
    SHARED = 2048  # another galaxy of the run is within r90 or in the tail: fluxes may be blended
    OUTLYING_SOURCE = 4096  # a source at the edge has over 7% of the flux, and may be background
    BRIGHT_STAR = 8192  # a stellar halo overlaps the disc, and may not cancel between the bands
