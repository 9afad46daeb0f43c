"""The truth table of the simulated sources, with the catalogue's column names and units."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS

from splusdist.core.bands import BANDS, NANOMAGGY_ZERO_POINT
from splusdist.simulation.conditions import PIXEL_SCALE
from splusdist.simulation.sources import GalaxyModel, StarModel

_FLOAT_COLUMNS = (
    *("x", "y", "ra", "dec"),
    *(f"mag_{band}" for band in BANDS),
    *("sersic_n", "sersic_rhalf", "axis_ratio", "sersic_theta", "sersic_pa"),
    *("halpha_flux", "tail_halpha_flux", "tail_theta", "tail_pa"),
)
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("id", "field", "kind")]
    + [(name, pa.float64()) for name in _FLOAT_COLUMNS],
    metadata={"splusdist.truth.version": "1"},
)


def build_truth_row(source: StarModel | GalaxyModel) -> dict[str, str | float]:
    """Return the truth columns that apply to `source` and need no WCS."""
    fluxes = source.fluxes
    row: dict[str, str | float] = {"kind": "star", "x": source.x, "y": source.y}
    if isinstance(source, GalaxyModel):
        row |= {
            "kind": source.kind,
            "sersic_n": source.sersic_n,
            "sersic_rhalf": source.rhalf * PIXEL_SCALE,
            "axis_ratio": source.axis_ratio,
            "sersic_theta": source.angle,
            "halpha_flux": source.halpha,
        }
        if tail := source.tail:
            fluxes = {band: fluxes[band] + tail.fluxes[band] for band in BANDS}
            row["halpha_flux"] = source.halpha + tail.halpha
            if source.kind == "jellyfish":  # the blobs of other kinds are not stripped tails
                row |= {"tail_halpha_flux": tail.halpha, "tail_theta": tail.direction}
    return row | {
        f"mag_{band}": NANOMAGGY_ZERO_POINT - 2.5 * np.log10(flux) for band, flux in fluxes.items()
    }


def build_truth_table(field: str, sources: Sequence[StarModel | GalaxyModel], wcs: WCS) -> pa.Table:
    """Return one row for each source, with null in the columns that do not apply to it."""
    rows = [
        {"id": f"{field}.{number:06d}", "field": field, **build_truth_row(source)}
        for number, source in enumerate(sources, 1)
    ]
    table = pa.Table.from_pylist(rows, _SCHEMA)
    x, y, sersic_theta, tail_theta = (
        table[name].to_numpy() for name in ("x", "y", "sersic_theta", "tail_theta")
    )
    coordinates: SkyCoord = wcs.pixel_to_world(x, y)

    def compute_position_angle(theta: np.ndarray) -> np.ndarray:
        offset_coordinates = wcs.pixel_to_world(x + np.cos(theta), y + np.sin(theta))
        return coordinates.position_angle(offset_coordinates).deg

    sky_columns = {
        "ra": coordinates.ra.deg,
        "dec": coordinates.dec.deg,
        "sersic_pa": compute_position_angle(sersic_theta) % 180,
        "tail_pa": compute_position_angle(tail_theta),
    }
    for name, values in sky_columns.items():
        column = pa.array(values, mask=np.isnan(values))
        table = table.set_column(_SCHEMA.get_field_index(name), name, column)
    return table
