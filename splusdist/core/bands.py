"""The twelve S-PLUS bands, and their common flux unit."""

import re
from functools import lru_cache
from typing import NamedTuple


class BandDefinition(NamedTuple):
    """One S-PLUS filter."""

    name: str
    filter: str  # as in the survey's file names and FILTER keyword
    pivot: float  # pivot wavelength in Angstrom


BANDS = {
    band.name: band
    for band in (
        BandDefinition("u", "U", 3533.3),
        BandDefinition("j0378", "F378", 3773.2),
        BandDefinition("j0395", "F395", 3940.7),
        BandDefinition("j0410", "F410", 4094.9),
        BandDefinition("j0430", "F430", 4292.1),
        BandDefinition("g", "G", 4758.5),
        BandDefinition("j0515", "F515", 5133.1),
        BandDefinition("r", "R", 6251.8),
        BandDefinition("j0660", "F660", 6613.9),
        BandDefinition("i", "I", 7670.6),
        BandDefinition("j0861", "F861", 8607.3),
        BandDefinition("z", "Z", 8941.5),
    )
}

NANOMAGGY_ZERO_POINT = 22.5  # the AB magnitude of a flux of 1
MEDIAN_SEEING_ARCSEC = 1.41  # S-PLUS's FWHM in r

BAND_PATTERN = r"(?:[sj]-?plus[_.-]?|sdss[_-]?)?(?:[ugriz](?:[_-]?(?:sdss|java))?|[fj]0?\d{3})"
_BAND_REGEX = re.compile(BAND_PATTERN, re.IGNORECASE)


@lru_cache(1024)
def parse_band_name(text: str) -> str | None:
    """Return the catalogue band name for `R`, `rSDSS`, `SPLUS_R`, `F660` and so on, or None."""
    if not _BAND_REGEX.fullmatch(text := text.strip().lower()):
        return None
    filter_code = re.sub(r"[sj]-?plus|sdss|java|[_.-]", "", text)
    name = filter_code if len(filter_code) == 1 else f"j0{filter_code[-3:]}"
    return name if name in BANDS else None
