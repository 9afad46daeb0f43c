"""Empirical measurement errors, from the differences for galaxies that two fields cover."""

import numpy as np
import pyarrow as pa

from splusdist.core.bands import BANDS
from splusdist.core.quantities import QUANTITIES
from splusdist.stores.run.manifest import Scatter

_SHAPE_QUANTITIES = (
    *("rhalf_ellip", "concentration", "asymmetry", "smoothness", "gini", "m20"),
    *("sersic_rhalf", "sersic_n", "sersic_ellip"),
)
_QUANTITY_BANDS = [
    *(("mag", band) for band in BANDS),
    *((name, "r") for name in _SHAPE_QUANTITIES),
]
_VALUE_UNITS = {f"{name}_{band}": QUANTITIES[name].unit for name, band in _QUANTITY_BANDS}
_DIFFERENCE_UNITS = {"ra": "arcsec", "dec": "arcsec"} | _VALUE_UNITS
_ERROR_COLUMNS = {
    f"{name}_{band}": f"{name}_err_{band}"
    for name, band in _QUANTITY_BANDS
    if f"{name}_err" in QUANTITIES
}
COMPARED_COLUMNS = [*_VALUE_UNITS, *_ERROR_COLUMNS.values()]
MEDIAN_ABSOLUTE_NORMAL = 0.6745  # the median of |x| for a standard normal x


def compute_differences(duplicates: pa.Table, primaries: pa.Table) -> pa.Table:
    """Subtract the measurements of each primary detection from those of its duplicate.

    Parameters
    ----------
    duplicates, primaries : pa.Table
        Aligned rows with `detections.DETECTION_SCHEMA`.

    Returns
    -------
    pa.Table
        A row for each pair that has no defects and comes from two fields. `ra` and `dec` are
        offsets in arcsec, error columns are those of the difference, and `reference_mag` is the
        primary's `mag_r`.
    """
    duplicate, primary = (
        {name: table[name].to_numpy() for name in table.column_names}
        for table in (duplicates, primaries)
    )
    ra_offset_deg = (duplicate["ra"] - primary["ra"] + 180) % 360 - 180
    columns = {
        "id": primaries["id"],
        "field": primaries["field"],
        "other_field": duplicates["field"],
        "reference_mag": primaries["mag_r"],
        "ra": 3600 * ra_offset_deg * np.cos(np.radians(primary["dec"])),
        "dec": 3600 * (duplicate["dec"] - primary["dec"]),
    }
    for name in COMPARED_COLUMNS:
        combine = np.subtract if name in _VALUE_UNITS else np.hypot
        columns[name] = pa.array(combine(duplicate[name], primary[name]), from_pandas=True)
    is_independent = duplicate["field"] != primary["field"]  # cut-outs of a field share its pixels
    has_no_defects = (duplicate["defects"] | primary["defects"]) == 0
    is_valid = has_no_defects & (duplicate["sn"] > 0) & (primary["sn"] > 0)
    return pa.table(columns).filter(pa.array(is_independent & is_valid, pa.bool_()))


def compute_scatter(pairs: pa.Table) -> list[Scatter]:
    """Estimate the error of one measurement for each column of `compute_differences`' result.

    The scatter is taken about zero, so that a calibration offset between fields counts as error.
    """
    scatter = []
    for name, unit in _DIFFERENCE_UNITS.items():
        differences = abs(pairs[name].to_numpy())
        is_finite = np.isfinite(differences)
        if not (pair_count := int(is_finite.sum())):
            continue
        pull = None
        if name in _ERROR_COLUMNS:
            errors = pairs[_ERROR_COLUMNS[name]].to_numpy()
            if (has_error := is_finite & (errors > 0)).any():
                pull = _estimate_sigma(differences[has_error] / errors[has_error])
        sigma = _estimate_sigma(differences[is_finite] / np.sqrt(2))
        scatter.append(
            Scatter(column=name, unit=unit, pair_count=pair_count, sigma=sigma, pull=pull)
        )
    return scatter


def _estimate_sigma(absolute_values: np.ndarray) -> float:
    """Return a robust standard deviation about zero, to four significant digits."""
    return float(f"{np.median(absolute_values) / MEDIAN_ABSOLUTE_NORMAL:.4g}")
