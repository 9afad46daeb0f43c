"""Parsing the unit strings of FITS headers with astropy."""

import math
import re
from functools import lru_cache

import astropy.units as u

from splusdist.core.errors import InputError
from splusdist.core.units import get_unit_zero_point

# Non-standard spellings, matched in any case. Prefixes m and M are case-sensitive, so not here.
_ALIASES = {
    "adu": r"adus?|dns?",
    "ct": r"counts?|cts?",
    "ct s-1": r"cps",
    "electron": r"electrons?|e-?",
    "ph": r"photons?",
    "s": r"s|secs?|seconds?",
    "pix": r"pix|px|pixels?",
    "nanomaggy": r"nanomagg[a-z]*|nmgy",
    "mgy": r"magg(?:y|ies)|mgy",
    "Jy": r"jy|janskys?",
    "mJy": r"milli(?:jy|janskys?)",
    "uJy": r"ujy|micro(?:jy|janskys?)",
    "nJy": r"njy|nano(?:jy|janskys?)",
    "erg": r"ergs?",
    "cm": r"cm",
    "Hz": r"hz",
    "Angstrom": r"aa?|ang|angstroms?",
    "mag": r"mags?|magnitudes?",
}
_WORD = re.compile(r"(?<![\d.A-Za-z])(?:[eE]-(?!\d)|[A-Za-z]+)")
_DIVISION = re.compile(r"/(?![^()]*\))")  # outside parentheses
_PER = re.compile(r"\s+per\s+", re.IGNORECASE)
# BUNIT values that state no unit, and so are equivalent to an absent BUNIT.
_PLACEHOLDER = re.compile(
    r"|unknown|undefined|none|n/a|1(?:\.0*)?|data[ _]?(?:value|number|unit)s?", re.IGNORECASE
)


def parse_unit(text: str) -> u.UnitBase | None:
    """Return the astropy unit of a BUNIT or TUNIT value, or None if it cannot be parsed."""
    standard_text = _WORD.sub(_replace_alias, _PER.sub("/", text))
    try:
        # astropy warns about several slashes, and warning filters are not thread-safe.
        unit, *divisors = (u.Unit(part.strip()) for part in _DIVISION.split(standard_text))
        for divisor in divisors:
            unit /= divisor
    except (ValueError, TypeError, ArithmeticError, u.UnitsError):
        return None
    return unit


def _replace_alias(word: re.Match[str]) -> str:
    matches = (name for name, alias in _ALIASES.items() if re.fullmatch(alias, word[0], re.I))
    return next(matches, word[0])


def get_bunit_zero_point(url: str, bunit: str) -> float:
    """Return the AB magnitude of one `bunit`; NaN if `bunit` is empty, a placeholder or counts.

    Raises InputError, naming `url` and `bunit`, for any other unit than counts or flux density.
    """
    try:
        return math.nan if _PLACEHOLDER.fullmatch(bunit.strip()) else _get_cached_zero_point(bunit)
    except InputError as error:
        raise InputError(f"{url} {error}") from None


@lru_cache(256)
def _get_cached_zero_point(bunit: str) -> float:
    if (unit := parse_unit(bunit)) is None:
        raise InputError(
            f"is in {bunit}, which astropy cannot parse as a unit: set BUNIT to adu for counts, "
            "or to a flux density such as nanomaggy or uJy"
        )
    return get_unit_zero_point(unit, f"is in {bunit}")
