"""The step `cigale`, which builds CIGALE's input; and the stellar masses in CIGALE's results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from splusdist.core.bands import BANDS
from splusdist.core.extinction import EXTINCTION
from splusdist.jellyfish import calibrations
from splusdist.jellyfish.clusters import compute_cluster_coordinates
from splusdist.jellyfish.galaxies import REDSHIFT_COLUMNS, JoinedGalaxies, TableSource
from splusdist.jellyfish.plots.emitters import plot_spectra
from splusdist.jellyfish.result import Result, build_table

_MILLIJANSKY_PER_NANOMAGGY = 3.631e-3
_MIN_REDSHIFT = 1e-4  # CIGALE interprets a redshift of 0 as 10 pc, and a negative one as unknown
_MASS_COLUMNS = ("bayes.stellar.m_star", "best.stellar.m_star")
_MASS_ERROR_COLUMN = "bayes.stellar.m_star_err"
_IMF_COLUMN = "best.stellar.imf"  # 0 for Salpeter, 1 for Chabrier


def cigale(
    run: Any,
    tables: TableSource | Sequence[TableSource],
    cluster: str | None = None,
    clusters: TableSource | None = None,
    ebv: float | None = None,
) -> Result:
    """Build CIGALE's input table, from the run's fluxes corrected for the Milky Way's dust.

    The Kron fluxes are scaled to the total in r where it exists. The parameters are those of `sfr`.

    Returns
    -------
    Result
        Has `id, redshift, distance` (Mpc), and `splus.<band>` with its `_err` in mJy. Galaxies
        without a redshift or a distance are omitted, since CIGALE cannot fit them.
    """
    galaxies = JoinedGalaxies(tables, run, required_columns=[REDSHIFT_COLUMNS])
    z = galaxies.read_redshifts()
    coordinates = compute_cluster_coordinates(galaxies, cluster, clusters)
    distance_mpc, _ = calibrations.resolve_distances(galaxies, coordinates)
    is_fittable = np.isfinite(z + distance_mpc)
    reddening = calibrations.resolve_reddening(galaxies, ebv, is_fittable)
    flux_columns: dict[str, np.ndarray] = {}
    # One factor for all bands keeps the colours of the shared aperture.
    total_factors = np.nan_to_num(galaxies.read_total_factors("r", "flux_r"), nan=1.0)
    for band in BANDS:
        scale = (
            _MILLIJANSKY_PER_NANOMAGGY * total_factors * 10 ** (0.4 * EXTINCTION[band] * reddening)
        )
        flux = (scale * galaxies.read_numbers(f"flux_{band}"))[is_fittable]
        error = (scale * galaxies.read_numbers(f"flux_err_{band}"))[is_fittable]
        if np.isfinite(flux).any():
            flux_columns |= {f"splus.{band}": flux, f"splus.{band}_err": error}
    table = build_table(
        id=np.array(galaxies.ids, str)[is_fittable],
        redshift=np.maximum(z[is_fittable], _MIN_REDSHIFT),
        distance=distance_mpc[is_fittable],
        **flux_columns,
    )
    summary = (
        f"{is_fittable.sum():,} galaxies in {len(flux_columns) // 2} bands; "
        f"{np.sum(~is_fittable):,} without a redshift or a distance were omitted."
    )
    plots = {"": lambda: plot_spectra(table)}
    return Result(table, plots, summary, source_urls=(*galaxies.source_urls, str(clusters)))


def read_cigale_masses(
    results: TableSource, galaxies: JoinedGalaxies
) -> tuple[np.ndarray, np.ndarray]:
    """Return log(M / M☉) for a Chabrier IMF, and its error, whichever IMF `results` used."""
    sed_fits = JoinedGalaxies([build_table(id=galaxies.ids), results], galaxies.run)
    sed_fits.source_urls = sed_fits.source_urls[1:]  # error messages name only `results`
    sed_fits.require_column(_MASS_COLUMNS)
    sed_fits.require_column(_IMF_COLUMN)
    mass = sed_fits.read_numbers(_MASS_COLUMNS, 0)
    mass[mass == 0] = np.nan
    is_salpeter = sed_fits.read_numbers(_IMF_COLUMN, 0, 1) == 0
    log_mass = np.log10(mass * np.where(is_salpeter, calibrations.CHABRIER_MASS_RATIO, 1))
    return log_mass, sed_fits.read_numbers(_MASS_ERROR_COLUMN, 0) / mass / np.log(10)
