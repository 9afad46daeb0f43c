"""The accuracy of `derive` on published spectra: from exact fluxes, and from simulated images."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import splusdist
from benchmarks import galaxy_spectra
from splusdist.cli.main import main
from splusdist.core.bands import BANDS
from splusdist.core.derived_columns import REST_BANDS
from splusdist.core.extinction import EXTINCTION
from splusdist.derived.k_corrections import compute_rest_frame_photometry
from splusdist.simulation import fields
from splusdist.simulation.conditions import sample_conditions
from splusdist.simulation.frames import FieldFrame
from splusdist.simulation.population import sample_sources
from splusdist.simulation.sources import GalaxyModel

TOLERANCE_MAG, EBV = 0.05, 0.08
FIELD_SIZE_PX, GALAXY_COUNT, STAR_COUNT = 2048, 144, 120


def print_differences(title, differences, errors=None):
    print(f"{title}: {len(differences)} galaxies")
    for index, band in enumerate(REST_BANDS):
        values = differences[:, index]
        text = (
            f"  M_{band}: bias {np.nanmedian(values):+.3f}, median |error| "
            f"{np.nanmedian(abs(values)):.3f}, maximum {np.nanmax(abs(values)):.3f}, within "
            f"{TOLERANCE_MAG} {np.mean(abs(values) < TOLERANCE_MAG):.0%}, "
            f"null {np.isnan(values).mean():.0%}"
        )
        if errors is not None:
            text += f", within 1σ {np.mean(abs(values) < errors[:, index]):.0%}"
        print(text)


def score_exact_fluxes(spectra, bandpasses):
    redshifts = np.tile(np.linspace(0.01, 0.2, 20), len(spectra))
    observations = [
        galaxy_spectra.observe_spectrum(spectra[index // 20], z, 17, bandpasses)
        for index, z in enumerate(redshifts)
    ]
    fluxes, expected = map(np.array, zip(*observations, strict=True))
    photometry = compute_rest_frame_photometry(redshifts, fluxes, 1e-3 * fluxes)
    errors = np.sqrt(np.einsum("nrr->nr", photometry.covariances))
    actual = photometry.magnitudes - galaxy_spectra.COSMOLOGY.distmod(redshifts).value[:, None]
    print_differences("Exact fluxes", actual - expected, errors)


def score_images(spectra, bandpasses, seed, directory):
    rng = np.random.default_rng(seed)
    frame, conditions = FieldFrame("SIM-0001", 150, -30, FIELD_SIZE_PX), sample_conditions(rng)
    limits_px = frame.margin, FIELD_SIZE_PX - 1 - frame.margin
    sources, truth = sample_sources(rng, *limits_px, GALAXY_COUNT, STAR_COUNT), []
    attenuation = 10 ** (-0.4 * EBV * np.array(list(EXTINCTION.values())))
    for index, source in enumerate(sources):
        if isinstance(source, GalaxyModel):
            z, mag = rng.uniform(0.01, 0.2), 22.5 - 2.5 * np.log10(source.fluxes["r"])
            spectrum = spectra[index % len(spectra)]
            fluxes, abs_mags = galaxy_spectra.observe_spectrum(spectrum, z, mag, bandpasses)
            fluxes = dict(zip(BANDS, fluxes * attenuation, strict=True))
            sources[index] = source._replace(fluxes=fluxes, halpha=0.0, tail=None)
            truth.append([source.x, source.y, z, mag, *abs_mags])
    x, y, z, mag, *expected = np.transpose(truth)
    defects, _ = fields.sample_field_defects([seed], frame, sources, False)
    images, output_directory = directory / "images", directory / "out"
    images.mkdir()
    fields.write_field(images, frame, sources, conditions, defects, rng, BANDS, False, lambda: None)
    fields.write_csv_rows(directory / "zp.csv", [fields.build_zero_point_row(frame, conditions)])
    options = ["--zero-points", directory / "zp.csv", "--until", "measure", "--workers", 1]
    assert main(list(map(str, ["run", images, "-o", output_directory, *options]))) == 0

    run = splusdist.open_run(output_directory)
    ra, dec = run.published.open_cube(*run.manifest.patches).wcs.pixel_to_world_values(x, y)
    splusdist.derive(run, {"ra": ra, "dec": dec, "z": z}, ebv=EBV)
    rows = run.query(
        "FROM truth JOIN derived USING (redshift)", truth={"redshift": z, "row": range(len(z))}
    ).to_pandas()
    actual, errors = (
        rows[[f"{name}_{band}" for band in REST_BANDS]].to_numpy(float)
        for name in ("abs_mag", "abs_mag_err")
    )
    differences, mag = actual - np.transpose(expected)[rows["row"]], mag[rows["row"]]
    # The simulated galaxies have no peculiar velocity, which the errors include.
    errors = np.sqrt(np.maximum(errors**2 - (2.17e-3 / rows[["redshift"]].to_numpy()) ** 2, 0))
    print(f"{len(rows)} of {len(z)} simulated galaxies have a row")
    for min_mag, max_mag in ((15, 17), (17, 18), (18, 19.5)):
        mask = (mag >= min_mag - 0.01) & (mag < max_mag - 0.01)
        print_differences(f"Images, r = {min_mag} to {max_mag}", differences[mask], errors[mask])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the real data, for the survey's measured filter curves")
    parser.add_argument("--spectra", nargs="+", default=galaxy_spectra.CWW_SPECTRA)
    parser.add_argument("--images", action="store_true", help="also simulate and measure a field")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    spectra = list(map(galaxy_spectra.load_spectrum, args.spectra))
    bandpasses = galaxy_spectra.load_bandpasses(args.data)
    score_exact_fluxes(spectra, bandpasses)
    if args.images:
        with tempfile.TemporaryDirectory() as directory:
            score_images(spectra, bandpasses, args.seed, Path(directory))
