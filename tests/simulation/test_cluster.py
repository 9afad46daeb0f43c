import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from splusdist.core.errors import InputError
from splusdist.simulation.cluster import simulate_cluster
from splusdist.simulation.emission import compute_observed_fluxes
from splusdist.simulation.fields import simulate_fields


def test_line_enters_j0660_only_at_some_redshifts():
    def compute_flux_ratio(z):
        with_line, without_line = (
            compute_observed_fluxes(16, 0, width, 0.2, z, 0)[0] for width in (100, 0)
        )
        return with_line["j0660"] / without_line["j0660"]

    assert min(compute_flux_ratio(0.005), compute_flux_ratio(0.015), compute_flux_ratio(0.32)) > 1.4
    assert max(compute_flux_ratio(0.04), compute_flux_ratio(0.2)) < 1.01


def test_cluster_has_four_orientations_and_replaces_earlier_simulation(tmp_path):
    for _ in range(2):
        simulate_cluster(tmp_path, size=128, galaxies=1, stars=0, bands=["r"])
    wcs_list = [WCS(fits.getheader(path, 1)) for path in sorted(tmp_path.glob("*.fz"))]
    matrices = np.array([wcs.pixel_scale_matrix * 3600 / 0.55 for wcs in wcs_list])
    assert np.linalg.det(matrices) == pytest.approx([-1, 1, -1, 1])
    assert (abs(matrices[:, 0, 1]) > 0.5).tolist() == [False, False, True, True]
    assert len(pq.read_table(tmp_path / "truth.parquet")) == 4


def test_band_pixels_are_independent_of_other_bands(tmp_path):
    for name, bands in (("one", ["r"]), ("two", ["g", "r"])):
        simulate_fields(tmp_path / name, size=128, galaxies=1, bands=bands)
    single_band, two_bands = (
        fits.getdata(tmp_path / name / "SIM-0001_R_swp.fz") for name in ("one", "two")
    )
    assert (single_band == two_bands).all()
    (tmp_path / "one" / "votes.csv").write_text("user data")
    with pytest.raises(InputError, match=r"votes\.csv"):
        simulate_fields(tmp_path / "one", size=128)
