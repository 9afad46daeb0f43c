"""Matching of column names, including their aliases in each S-PLUS data release."""

import re
from collections.abc import Iterable

from splusdist.core.bands import BANDS, parse_band_name

ColumnAliases = str | tuple[str, ...]  # a column's name, or its aliases in order of preference

_APERTURE = r"(?P<aperture>auto|petro|iso|pstotal|psf|aper(?:_?\d)?)"
_PHOTOMETRY_PATTERNS = (
    re.compile(rf"(?P<error>e_?)?(?P<band>[a-z]|[fj]\d+|ujava)_{_APERTURE}"),  # DR1 to iDR5
    re.compile(rf"(?P<error>err_)?mag_{_APERTURE}_(?P<band>\w+)"),  # iDR6
)
_MAGNITUDE = re.compile(r"mag(?:nitude)?s?(?:_?err(?:or)?)?(?![a-z])")  # rmag, but not x_image
_BAND_MAGNITUDE = re.compile(
    rf"(?:e_?|err_)?(?P<band>[a-z\d]+)_(?:{_APERTURE}|band)"
    r"(?:_(?:\d+|dual|single|err|error|corr?))*"
)
_ALIAS_GROUPS = (
    ("photoflag", "photoflagdet", "sex_flags_det", "flags_det"),
    ("class_star", "class_star_det"),
    *((f"sex_flags_{band}", f"flags_{band}") for band in BANDS),
)


def normalize_column_name(name: str) -> str:
    """Return `name` in lower snake case, without padding, a leading # or a trailing unit.

    The brackets in `[Fe/H]` and `E(B-V)` do not count as a unit.
    """
    name = name.strip().lstrip("#").strip().lower()
    name = re.sub(r"e ?\(b ?[-−] ?v\)", "ebv", name)
    name = re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", name)
    return re.sub(r"[\s-]+", "_", name)


def is_magnitude(name: str) -> bool:
    """Return whether `name` denotes a magnitude or its error: `mag_auto`, `r_petro`, `g`."""
    key = normalize_column_name(name)
    match = _BAND_MAGNITUDE.fullmatch(key)
    return bool(_MAGNITUDE.search(name.lower()) or parse_band_name(match["band"] if match else key))


def find_matching_columns(column_names: Iterable[str], aliases: ColumnAliases) -> list[str]:
    """Return the `column_names` that match the first of `aliases` with any match."""
    keyed_names = [(normalize_column_name(name), name) for name in column_names]
    for alias in (aliases,) if isinstance(aliases, str) else aliases:
        alias_key = normalize_column_name(alias)
        if matches := [name for key, name in keyed_names if key == alias_key]:
            return matches
    return []


def get_release_aliases(key: str) -> tuple[str, ...]:
    """Return the names of the normalised column `key` in the catalogues from DR1 to iDR6."""
    match = next(filter(None, (pattern.fullmatch(key) for pattern in _PHOTOMETRY_PATTERNS)), None)
    if not (match and (band := parse_band_name(match["band"]))):
        return next((group for group in _ALIAS_GROUPS if key in group), ())
    aperture = match["aperture"]
    legacy_names = [f"{prefix}_{aperture}" for prefix in (band, BANDS[band].filter.lower())]
    if match["error"]:
        error_names = (prefix + name for prefix in ("e_", "e") for name in legacy_names)
        return (f"err_mag_{aperture}_{band}", *error_names)
    return (f"mag_{aperture}_{band}", *legacy_names)
