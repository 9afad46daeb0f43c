"""The search box: an id, a substring of one, or a position."""

import re
import unicodedata
import warnings

import numpy as np
import pyarrow.compute as pc
from astropy.coordinates import Angle, angular_separation
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError
from splusdist.explore.columns import MISSING_ROW, ColumnCache

DEFAULT_RADIUS_ARCMIN = 5.0
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_DEGREES = r"(?:\s*(?:°|deg|d))?"
_MINUTES_AND_SECONDS = rf"[:\s°hd]\s*\d+[:\s'm]\s*{_NUMBER}[s\"]?"
_POSITION_PATTERN = re.compile(
    rf"(?:(?P<sexagesimal_ra>\d+{_MINUTES_AND_SECONDS})(?:[,\s]+|(?=[-+]))"
    rf"(?P<sexagesimal_dec>[-+]?\d+{_MINUTES_AND_SECONDS})"
    rf"|(?P<ra>[-+]?{_NUMBER}){_DEGREES}[,\s]+(?P<dec>[-+]?{_NUMBER}){_DEGREES})"
    rf"(?:[,\s]+(?P<radius>{_NUMBER})\s*(?P<unit>[\"'°d]|arcsec|arcmin|deg)?)?",
    re.ASCII,
)
_IAU_NAME_PATTERN = re.compile(
    r"(?:.*[_\s-])?J(\d\d)(\d\d)(\d\d\.?\d*)([-+]\d\d)(\d\d)(\d\d\.?\d*)", re.ASCII
)
# Two numbers with a separator that is rare in ids.
_POSITION_LIKE_PATTERN = re.compile(r"\d.*[\s,;:°].*\d")
_ARCSEC_PER_UNIT = {'"': 1, "arcsec": 1, "°": 3600, "d": 3600, "deg": 3600}  # otherwise arcmin
# The variants that papers and phone keyboards substitute for ASCII characters.
_PUNCTUATION_VARIANTS = {"-": "−–—‐‑‒", "'": "′‘’´`", '"': "″“”", "°": "º˚"}
_PUNCTUATION_TABLE = {
    ord(variant): character
    for character, variants in _PUNCTUATION_VARIANTS.items()
    for variant in variants
}


def search_galaxies(columns: ColumnCache, text: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the matching row numbers and, for a position, their ascending separations (arcsec)."""
    spellings = list(dict.fromkeys([text, _normalise_punctuation(text)]))
    rows = columns.run.find_row_numbers(spellings)
    if len(rows := rows[rows != MISSING_ROW]):
        return rows[:1], None
    if cone := parse_position(text):
        return _search_cone(columns, *cone)
    for spelling in spellings:
        matches = pc.match_substring(columns.get_column("id"), spelling, ignore_case=True)
        if len(rows := np.flatnonzero(matches)):
            break
    return rows, None


def explain_empty_search(columns: ColumnCache, text: str) -> str:
    """Return how `text`, which matches no galaxy of a non-empty catalogue, was interpreted."""
    if cone := parse_position(text):
        ra, dec, radius_arcsec = cone
        nearest_arcsec = compute_separations(columns, np.arange(len(columns)), ra, dec).min()
        return (
            f"No galaxy is within {_format_angle(radius_arcsec)} of RA {ra:.5f}°, Dec {dec:.5f}°; "
            f"the nearest is {_format_angle(nearest_arcsec)} away."
        )
    if _POSITION_LIKE_PATTERN.search(text):
        return (
            f"Cannot read this position, and no id contains “{text}”. "
            'Examples: 150.02 -30.01, or 10:00:05 -30:00:36 20".'
        )
    return f"No id contains “{text}”."


def compute_separations(
    columns: ColumnCache, rows: np.ndarray, ra: ArrayLike, dec: ArrayLike
) -> np.ndarray:
    """Return the separation in arcsec of each of `rows` from `ra` and `dec` (degrees)."""
    row_ra, row_dec = (columns.get_numbers(name)[rows] for name in ("ra", "dec"))
    return np.degrees(angular_separation(*map(np.radians, (row_ra, row_dec, ra, dec)))) * 3600


def parse_position(text: str) -> tuple[float, float, float] | None:
    """Return RA and Dec in degrees and a radius in arcsec, or None if `text` is not a position."""
    text = _normalise_punctuation(text).strip("()[] ")
    if name_match := _IAU_NAME_PATTERN.fullmatch(text):
        text = "{}:{}:{} {}:{}:{}".format(*name_match.groups())
    if not (match := _POSITION_PATTERN.fullmatch(text)):
        return None
    try:
        if ra_text := match["sexagesimal_ra"]:
            ra = _parse_sexagesimal(ra_text, "deg" if re.search("[d°]", ra_text) else "hourangle")
            dec = _parse_sexagesimal(match["sexagesimal_dec"], "deg")
        else:
            ra, dec = float(match["ra"]), float(match["dec"])
    except ValueError:
        ra = dec = np.nan
    if not (-180 <= ra <= 360 and abs(dec) <= 90):
        raise InputError(f"“{text}” is not a position on the sky")
    radius = float(match["radius"] or DEFAULT_RADIUS_ARCMIN)
    return ra % 360, dec, radius * _ARCSEC_PER_UNIT.get(match["unit"], 60)


def _normalise_punctuation(text: str) -> str:
    """Replace typographic dashes, quotes and spaces with their ASCII forms."""
    return unicodedata.normalize("NFKC", text.translate(_PUNCTUATION_TABLE)).replace("''", '"')


def _format_angle(arcsec: float) -> str:
    arcsec_per_unit, unit = (
        (3600, "°") if arcsec >= 3600 else (60, "′") if arcsec >= 60 else (1, "″")
    )
    return f"{arcsec / arcsec_per_unit:.3g}{unit}"


def _search_cone(
    columns: ColumnCache, ra: float, dec: float, radius_arcsec: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row numbers within the radius, nearest first, and their separations in arcsec."""
    declinations, radius_deg = columns.get_numbers("dec"), radius_arcsec / 3600
    rows = np.flatnonzero((declinations >= dec - radius_deg) & (declinations <= dec + radius_deg))
    separations = compute_separations(columns, rows, ra, dec)
    indices = np.flatnonzero(separations <= radius_arcsec)
    indices = indices[np.argsort(separations[indices], kind="stable")]
    return rows[indices], separations[indices]


def _parse_sexagesimal(text: str, unit: str) -> float:
    with warnings.catch_warnings(action="ignore"):  # rounding can produce 60.0 seconds
        return float(Angle(":".join(re.findall(r"[-+.\d]+", text)), unit=unit).deg)
