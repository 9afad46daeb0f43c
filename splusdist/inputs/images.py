"""Parsing an image's header: its field, grid, calibration and seeing."""

import math
import sys
from dataclasses import dataclass

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import File
from splusdist.inputs.fits.hdus import Cards, Hdu
from splusdist.inputs.grids import Grid
from splusdist.inputs.names import find_survey_field, normalise_field_name, parse_file_name
from splusdist.inputs.units import get_bunit_zero_point

SEEING_RANGE_ARCSEC = 0.2, 20  # the survey's worst is 12
ZERO_POINT_RANGE_MAG = 10, 35  # the survey's are between 17 and 24
HEADER_ZERO_POINT_RANGE_MAG = 0, 50
# erg/s/cm²/Å. S-Cubes pixels are read in this unit, so that their squares fit in float32.
S_CUBES_UNIT = 1e-19


@dataclass(frozen=True, eq=False, slots=True)
class Image:
    """The image of one band. A number that is missing from the header is NaN."""

    file: File
    hdu: int
    field: str
    band: str
    grid: Grid
    reduction: str  # "jype" or "mar", if the header identifies it
    zero_point: float
    calibrated: bool  # the pixels are in a physical unit, to which no table's zero point applies
    count_value: float  # the pixel value of one count, the unit of GAIN and the weights
    gain: float
    saturation: float  # counts
    psf_fwhm: float  # arcsec
    psf_beta: float
    plane: int | None = None  # in an S-Cubes cube
    errors_hdu: int | None = None  # the number of that cube's ERRORS extension
    factor_hdu: int | None = None  # the number of a calibrated stamp's ZP_FACTOR extension

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.shape


def parse_image_header(
    file: File, hdu: Hdu, cards: Cards, band: str, is_cube: bool = False
) -> Image:
    """Build the Image of `hdu` from `cards`, which include inherited keywords.

    With `is_cube`, BUNIT is ignored: the caller calibrates each plane of an S-Cubes cube.
    """
    # Each reduction has a different prefix: HIERARCH OAJ PRO FWHMMEAN, HIERARCH MAR PRO FWHMMEAN.
    seeing_keywords = {name.rpartition(" ")[2]: name for name in cards if "FWHM" in name}
    fwhm_arcsec = cards.get_number(seeing_keywords.get("FWHMMEAN", "PSFFWHM"))
    reduction = cards.get_text("AUTHOR").lower()
    if reduction != "jype" and any(name.startswith("HIERARCH MAR ") for name in cards):
        reduction = "mar"
    zero_point = math.nan if is_cube else get_bunit_zero_point(file.url, cards.get_text("BUNIT"))
    if cards.get_text("ZPCALIB") == "T":
        if abs(zero_point) > 0.001:  # false for NaN: stamps may inherit a BUNIT of counts
            raise InputError(
                f"{file.url} has ZPCALIB = T, which means pixels in units of 3631 Jy, "
                f"but its BUNIT is {cards.get_text('BUNIT')}: remove the incorrect keyword"
            )
        applied_zero_point = mask_out_of_range(cards.get_number("ZPCMED"), *ZERO_POINT_RANGE_MAG)
        zero_point, count_value = 0.0, 10 ** (-0.4 * applied_zero_point)
    else:
        # Other tools convert the pixels but leave GAIN and SATURATE in counts; splusdist's
        # stamps convert all three.
        is_same_unit = math.isnan(zero_point) or is_exported(cards)
        count_value = 1.0 if is_same_unit else math.nan
    is_calibrated = not math.isnan(zero_point)
    return Image(
        file=file,
        hdu=hdu.number,
        field=sys.intern(_resolve_field(file.url, cards, band)),
        band=sys.intern(band),
        grid=Grid.from_cards(hdu.shape, cards),
        reduction=sys.intern(reduction),
        zero_point=zero_point if is_calibrated else _get_header_zero_point(cards),
        calibrated=is_calibrated,
        count_value=count_value,
        gain=mask_out_of_range(cards.get_number("GAIN")),
        saturation=mask_out_of_range(cards.get_number("SATURATE")),
        psf_fwhm=mask_out_of_range(fwhm_arcsec, *SEEING_RANGE_ARCSEC),
        psf_beta=mask_out_of_range(cards.get_number(seeing_keywords.get("FWHMBETA", "")), 1),
    )


def is_exported(cards: Cards) -> bool:
    """Return whether splusdist wrote this header. H-alpha maps have SPLUSMAP but no CREATOR."""
    return cards.get_text("CREATOR").startswith("splusdist") or "SPLUSMAP" in cards


def _resolve_field(url: str, cards: Cards, band: str) -> str:
    """Return the field name. OBJECT is the field in survey files, but often a galaxy in others."""
    for keyword in ("FIELD", "TILE"):
        if field := normalise_field_name(cards.get_text(keyword)):
            return field
    object_name = cards.get_text("OBJECT")
    if survey_field := find_survey_field(object_name):
        return survey_field
    stem = parse_file_name(url).stem
    parsed_object = parse_file_name(object_name.replace("/", "-"))
    if parsed_object.band == band:
        object_name = parsed_object.stem
    return (
        find_survey_field(cards.get_text("FILENAME"))
        or find_survey_field(stem)
        or normalise_field_name(object_name)
        or normalise_field_name(stem)
        or "FIELD"
    )


def _get_header_zero_point(cards: Cards) -> float:
    """Read FLUXMAG0, MAGZP or ZPT. Keywords such as PHOTZP often contain a tool's default."""
    if "FLUXMAG0" in cards:
        return 2.5 * math.log10(mask_out_of_range(cards.get_number("FLUXMAG0")))
    zero_point = cards.get_number("MAGZP", cards.get_number("ZPT"))
    return mask_out_of_range(zero_point, *HEADER_ZERO_POINT_RANGE_MAG)


def mask_out_of_range(value: float, low: float = 0, high: float = math.inf) -> float:
    """Return `value` if it is strictly between `low` and `high`, and otherwise NaN."""
    return value if low < value < high else math.nan
