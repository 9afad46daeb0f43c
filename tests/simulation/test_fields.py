"""The files that `simulate_fields` writes, read with astropy alone."""

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import sep
from astropy.io import fits
from astropy.stats import mad_std, sigma_clip
from astropy.wcs import WCS
from scipy.spatial import KDTree

from splusdist.cli.main import build_parser
from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.simulation.conditions import TYPICAL_CONDITIONS, simulate_exposure
from splusdist.simulation.fields import simulate_fields
from splusdist.simulation.population import sample_sources
from splusdist.simulation.sources import GalaxyModel
from splusdist.simulation.truth import build_truth_row


@pytest.fixture(scope="module")
def fields_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fields")
    simulate_fields(directory, fields=2, size=600, galaxies=2, stars=12, seed=1, weights=True)
    return directory


@pytest.fixture(scope="module")
def blank_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blank")
    simulate_fields(directory, size=512, galaxies=0, stars=0, weights=True)
    return directory


def read_contents(directory):
    """Return images as pixels, since their gzipped blank rows contain a timestamp."""
    return {
        path.name: fits.getdata(path).tobytes() if path.suffix == ".fz" else path.read_bytes()
        for path in directory.iterdir()
    }


def measure_autocorrelation(sky):
    sky = sigma_clip(sky - np.median(sky), 4).filled(0)
    lags = [(0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (0, 3), (3, 0)]
    return [np.mean(sky * np.roll(sky, lag, (0, 1))) / sky.var() for lag in lags]


def test_file_names_and_compression_match_survey(fields_directory):
    image_names = {
        f"SIM-000{field}_{band.filter}_{kind}.fz"
        for field in (1, 2)
        for band in BANDS.values()
        for kind in ("swp", "swpweight")
    }
    assert set(read_contents(fields_directory)) == image_names | {
        "zero_points.csv",
        "truth.parquet",
    }
    header = fits.getheader(
        fields_directory / "SIM-0002_F660_swp.fz", 1, disable_image_compression=True
    )
    assert (header["ZCMPTYPE"], header["ZQUANTIZ"]) == ("RICE_1", "SUBTRACTIVE_DITHER_1")
    assert (header["ZTILE1"], header["ZTILE2"]) == (600, 1)
    assert (header["OBJECT"], header["FILTER"]) == ("SIM_0002", "F660")


def test_headers_and_noise_match_real_blank_patch(blank_directory, real_data):
    real_path = real_data / "splus-stripe82-blank" / "0.1_0.1_250_Z.fits.fz"
    (real_sky, real_header), (simulated_sky, simulated_header) = (
        fits.getdata(path, header=True)
        for path in (real_path, blank_directory / "SIM-0001_Z_swp.fz")
    )
    assert set(simulated_header) - set(real_header) <= {"PCOUNT", "GCOUNT", "XTENSION"}
    simulated_sky = simulated_sky[50:-50, 50:-50]
    assert simulated_sky.std() == pytest.approx(mad_std(real_sky), rel=0.25)
    np.testing.assert_allclose(
        measure_autocorrelation(simulated_sky), measure_autocorrelation(real_sky), atol=0.02
    )


def test_margins_are_dithered_zeros_and_weights_are_inverse_variance(blank_directory):
    image, weight = (
        fits.getdata(blank_directory / f"SIM-0001_R_{kind}.fz") for kind in ("swp", "swpweight")
    )
    assert not image[:10].any()
    for pixels, typical_level in ((image, image[50:-50, 50:-50].std()), (weight, weight.max())):
        margin = pixels[50:-50, :10]
        assert 0 < np.abs(margin).max() < 0.25 * typical_level
        assert (margin < 0).any()
    for coverage in (1 / 3, 2 / 3, 1):
        coverage_mask = np.abs(weight / np.median(weight[50:-50, 50:-50]) - coverage) < 0.1
        assert np.mean(image[coverage_mask] ** 2 * weight[coverage_mask]) == pytest.approx(
            1, abs=0.05
        )


def test_exposure_adds_shot_noise_and_saturates():
    conditions, rng = TYPICAL_CONDITIONS["r"], np.random.default_rng(0)
    pixels = simulate_exposure(np.full((300, 300), 10.0), conditions, rng)
    assert pixels.var() == pytest.approx(
        conditions.sky_sigma**2 + pixels.mean() / conditions.gain, rel=0.03
    )
    assert simulate_exposure(np.full((9, 9), 1e6), conditions, rng).max() == conditions.saturation


@pytest.mark.parametrize("band", ["g", "j0660", "i"])
def test_photometry_and_astrometry_recover_truth(fields_directory, band):
    truth = pq.read_table(fields_directory / "truth.parquet", filters=[("field", "=", "SIM-0002")])
    zero_points = pyarrow.csv.read_csv(fields_directory / "zero_points.csv").to_pylist()[1]
    image, header = fits.getdata(
        fields_directory / f"SIM-0002_{BANDS[band].filter}_swp.fz", header=True
    )
    positions = np.column_stack([truth["x"], truth["y"]])
    separations = KDTree(positions).query(positions, k=2)[0][:, 1]
    stars = [
        row
        for row in truth.filter(separations > 50).to_pylist()
        if row["kind"] == "star" and 14 < row["mag_r"] < 17.5
    ]
    assert len(stars) > 1
    for row in stars:
        x, y = WCS(header).wcs_world2pix([row["ra"]], [row["dec"]], 0)
        measured_x, measured_y, _ = sep.winpos(image, x, y, 2.0)
        assert np.hypot(measured_x - row["x"], measured_y - row["y"]) < 0.1
        flux = sep.sum_circle(image, x, y, 14.0, bkgann=(14.0, 22.0))[0][0]
        mag = zero_points[f"ZP_{band.replace('j', 'J')}"] - 2.5 * np.log10(flux)
        assert mag == pytest.approx(row[f"mag_{band}"], abs=0.04)


def test_position_angles_are_east_of_north(tmp_path):
    simulate_fields(tmp_path, size=256, galaxies=30, stars=1, ideal=True)
    truth = pq.read_table(tmp_path / "truth.parquet")
    assert truth["sersic_n"].null_count == 1
    assert truth["tail_pa"].null_count == 31 - truth["kind"].to_pylist().count("jellyfish") < 31
    for name, period in (("sersic", 180), ("tail", 360)):
        pa, theta = (truth[f"{name}_{angle}"].drop_null().to_numpy() for angle in ("pa", "theta"))
        np.testing.assert_allclose(pa, (np.degrees(theta) - 90) % period, atol=0.05)  # east is -x


def test_default_number_counts_match_survey():
    sources = sample_sources(np.random.default_rng(0), 0, 9200, None, 0)
    mags = np.array(
        [build_truth_row(source)["mag_r"] for source in sources if isinstance(source, GalaxyModel)]
    )
    assert (mags < 17).sum() == pytest.approx(72, abs=25)
    assert (mags < 19.5).sum() == pytest.approx(1000, abs=100)


def test_seed_determines_pixels_and_rerun_replaces_files(tmp_path):
    def simulate_and_read(name, **options):
        simulate_fields(tmp_path / name, size=128, galaxies=1, stars=1, **options)
        return read_contents(tmp_path / name)

    first, second = (
        simulate_and_read("a", seed=3),
        simulate_and_read("b", seed=4, fields=2, weights=True),
    )
    assert all(first[name] != second[name] for name in first)
    assert simulate_and_read("b", seed=3) == first


@pytest.mark.parametrize(
    "invalid_arguments",
    [
        {"size": 127},
        {"size": 11001},
        {"size": 256.5},
        {"fields": 0},
        {"galaxies": -1},
        {"stars": 10**9},
        {"seed": -1},
    ],
)
def test_invalid_argument_is_rejected_before_writing(tmp_path, invalid_arguments):
    with pytest.raises(InputError, match=next(iter(invalid_arguments))):
        simulate_fields(tmp_path / "out", **invalid_arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "names", [["notes.txt"], ["zero_points.csv"], ["SIM-0001_R_swp.fz", "HYDRA-0011_R_swp.fz"]]
)
def test_directory_with_user_files_is_rejected_unchanged(tmp_path, names):
    for name in names:
        (tmp_path / name).write_bytes(b"user data")
    with pytest.raises(InputError, match=names[-1]):
        simulate_fields(tmp_path, size=128)
    with pytest.raises(InputError, match="cannot be the output directory"):
        simulate_fields(tmp_path / names[0], size=128)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys(
        names, b"user data"
    )


def test_command_prints_run_command(tmp_path, capsys):
    parser = build_parser()
    args = parser.parse_args(["simulate", "-o", str(tmp_path), "--size", "128", "--galaxies", "2"])
    assert args.handler(args) == 0
    assert f"--zero-points {tmp_path}/zero_points.csv" in capsys.readouterr().out
    assert pq.read_table(tmp_path / "truth.parquet")["sersic_n"].drop_null().length() == 2
