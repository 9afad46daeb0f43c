"""Unified Content Descriptors (IVOA UCD1+) of columns, by rules on their names and units."""

import re

from splusdist.core.bands import BANDS
from splusdist.core.columns import GALAXY_COLUMNS, HEALPIX, PER_BAND_COLUMNS

# The upper wavelength in Angstrom of each range of the UCD vocabulary.
_OPTICAL_RANGES = {"U": 4000, "B": 5000, "V": 6000, "R": 7500, "I": 10000}
# The first pattern that matches the whole name, without its band and `_err`, applies.
_UCD_BY_NAME = {
    "id": "meta.id;meta.main",
    "ra": "pos.eq.ra;meta.main",
    "dec": "pos.eq.dec;meta.main",
    HEALPIX: "pos.healpix",
    "field|patch": "meta.id;obs.field",
    r"(\w+_)?flags": "meta.code.qual",
    r"(\w+_)?(reason|source)": "meta.code",
    r"(\w+_)?count|candidates": "meta.number",
    r"(\w+_)?separation": "pos.angDistance",
    "morph_class|t_type": "src.morph.type",
    r"(p|vote)_\w+": "stat.probability",
    "stellarity": "src.class.starGalaxy",
    r"(\w+_)?ebv": "phot.color.excess",
    "band": "instr.bandpass",
    "redshift": "src.redshift",
    r"\w+_distance": "pos.distance",
    "kpc_per_arcsec": "arith.factor",
    r"(\w+_)?abs_mag": "phys.magAbs",
    r"(\w+_)?colour_\w+": "phot.color",
    r"(\w+_)?log_mass": "phys.mass",
    r"sn(_\w+)?": "stat.snr",
    "seeing": "instr.obsty.seeing",
    r"psf_\w+": "instr.det.psf",
    "depth": "instr.sensitivity",
    "sky_sigma": "instr.det.noise",
    r"sky_\w+": "instr.skyLevel",
    r"\w*chi2\w*": "stat.fit.chi2",
    r"\w+_[ab]ic": "stat.fit.goodness",
    r"\w+_amplitude": "phot.flux.density.sb",
    r"(\w+_)?x(c|min|max)?(_\w+)?": "pos.cartesian.x;instr.det",
    r"(\w+_)?y(c|min|max)?(_\w+)?": "pos.cartesian.y;instr.det",
    r"(\w+_)?(pa|theta)|orientation_\w+": "pos.posAng",
    r"(multiband|sersic|bulge|disc)_ellip|ellipticity(_\w+)?": "src.ellipticity",
    r"elongation(_\w+)?": "phys.size.axisRatio",
}
_UCD_BY_UNIT = {
    "mag": "phot.mag",
    "mag/arcsec2": "phot.mag.sb",
    "nanomaggy": "phot.flux.density",
    "arcsec": "phys.angSize",
    "kpc": "phys.size.radius",
    "pix": "phys.size;instr.pixel",
    "nanomaggy/arcsec2": "phot.flux.density.sb",
}
# A catalogue column that no rule matches describes the galaxy's shape.
_CATALOGUE_QUANTITIES = {column.name for column in (*GALAXY_COLUMNS, *PER_BAND_COLUMNS)}


def get_ucd(name: str, unit: str) -> str:
    """Return the UCD of the registered column `name` in `unit`, or "" if no rule applies."""
    quantity, _, band = name.rpartition("_")
    words = []
    if quantity and band in BANDS and "colour" not in quantity:
        pivot = BANDS[band].pivot
        words.append(next(f"em.opt.{key}" for key, end in _OPTICAL_RANGES.items() if pivot < end))
    else:
        quantity = name
    is_error = quantity.endswith("_err")
    quantity = quantity.removesuffix("_err")
    matches = (ucd for pattern, ucd in _UCD_BY_NAME.items() if re.fullmatch(pattern, quantity))
    default = "src.morph.param" if quantity in _CATALOGUE_QUANTITIES else ""
    if not (ucd := next(matches, _UCD_BY_UNIT.get(unit, default))):
        return ""
    return ";".join(["stat.error"] * is_error + [ucd, *words])
