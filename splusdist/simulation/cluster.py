"""Fields around a nearby galaxy cluster, with the input tables of the jellyfish study."""

from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.wcs import WCS

from splusdist.core.bands import BANDS
from splusdist.simulation.cluster_galaxies import (
    EBV,
    POPULATIONS,
    ClusterGalaxy,
    sample_cluster_galaxy,
)
from splusdist.simulation.conditions import sample_conditions
from splusdist.simulation.fields import (
    CLUSTER_FILE,
    EXAMPLES_FILE,
    GALAXIES_FILE,
    MAX_FIELDS,
    TRUTH_FILE,
    VOTES_FILE,
    ZERO_POINTS_FILE,
    build_zero_point_row,
    prepare_output_directory,
    sample_field_defects,
    validate_arguments,
    write_csv_rows,
    write_field,
)
from splusdist.simulation.frames import FieldFrame
from splusdist.simulation.population import sample_jittered_grid, sample_sources
from splusdist.simulation.truth import build_truth_table

_NAME, _RA, _DEC = "Mock", 0.3, -33.0  # the fields straddle RA = 0
_REDSHIFT, _DISTANCE_MPC, _R200_MPC, _DISPERSION_KM_S = 0.009, 40.0, 0.9, 500.0
_SPEED_OF_LIGHT_KM_S = 299792.458
_MAX_VELOCITY_SIGMA = 2.8
_VOTER_COUNT, _EXAMPLE_COUNT = 6, 5
_DEFAULT_SPACING_PX = 150  # between galaxies
_MISSING_REDSHIFT_FRACTION = 0.08
_GOLDEN_ANGLE_DEG = 137.508  # distributes any number of fields and rotations evenly


def simulate_cluster(
    output_directory: str | Path,
    fields: int = 4,
    size: int = 1280,
    galaxies: int | None = None,
    stars: int | None = None,
    seed: int = 0,
    weights: bool = False,
    on_band: Callable[[], object] = lambda: None,
    bands: Collection[str] = tuple(BANDS),
    ideal: bool = False,
) -> None:
    """Write cluster fields, and `cluster.csv`, `galaxies.csv`, `votes.csv`, `examples.csv`.

    The parameters and the other files are those of `simulate_fields`, except that `galaxies`
    defaults to one every 150 pixels, and that only stars get companions. Of every four fields, one
    is north up, one mirrored, one rotated and one both.
    """
    validate_arguments(fields, size, galaxies, stars, seed, bands)
    directory = prepare_output_directory(output_directory)
    rng = np.random.default_rng([seed, MAX_FIELDS])
    frames = [_build_frame(index, size) for index in range(fields)]
    min_px, max_px = frames[0].margin, size - 1 - frames[0].margin
    if galaxies is None:
        galaxies = max((max_px - min_px) // _DEFAULT_SPACING_PX, 1) ** 2
    population_indices = _assign_populations(rng, fields * galaxies).reshape(fields, galaxies)

    truth_tables, zero_point_rows = [], []
    for index, frame in enumerate(frames):
        positions = min_px + (max_px - min_px) * sample_jittered_grid(rng, galaxies)
        cluster_galaxies = _sample_galaxies(rng, positions, population_indices[index])
        field_stars = sample_sources(rng, min_px, max_px, 0, stars)
        defects, blends = sample_field_defects([seed, index], frame, field_stars, ideal)
        sources = [*(galaxy.model for galaxy in cluster_galaxies), *field_stars, *blends]
        conditions = sample_conditions(rng)
        write_field(directory, frame, sources, conditions, defects, rng, bands, weights, on_band)
        zero_point_rows.append(build_zero_point_row(frame, conditions))
        field_truth = build_truth_table(frame.field, sources, WCS(frame.build_wcs_header()))
        truth_tables.append(_append_cluster_columns(field_truth, cluster_galaxies))
    truth = pa.concat_tables(truth_tables)
    write_csv_rows(directory / ZERO_POINTS_FILE, zero_point_rows)
    _write_study_tables(directory, rng, [row for row in truth.to_pylist() if row["kind"] != "star"])
    pq.write_table(truth, directory / TRUTH_FILE)


def _build_frame(index: int, size_px: int) -> FieldFrame:
    """Position field `index` on a spiral around the centre, spaced so that no fields overlap."""
    spacing = max(0.75, size_px / 4000) * units.deg
    centre = SkyCoord(_RA, _DEC, unit="deg").directional_offset_by(
        index * _GOLDEN_ANGLE_DEG * units.deg, spacing * np.sqrt(index + 0.2)
    )
    rotation = index * _GOLDEN_ANGLE_DEG * 1.1 % 360 if index % 4 > 1 else 0.0
    ra, dec = float(centre.ra.deg), float(centre.dec.deg)
    return FieldFrame(f"MOCK-{index + 1:04d}", ra, dec, size_px, rotation, mirrored=index % 2 == 1)


def _assign_populations(rng: np.random.Generator, galaxy_count: int) -> np.ndarray:
    """Return indices into POPULATIONS in exact proportion, so a small cluster has every kind."""
    cumulative_fractions = np.cumsum([fraction for *_, fraction in POPULATIONS])
    quantiles = (np.arange(galaxy_count) + 0.5) / (galaxy_count or 1)
    return rng.permutation(cumulative_fractions.searchsorted(quantiles))


def _sample_galaxies(
    rng: np.random.Generator, positions: np.ndarray, population_indices: np.ndarray
) -> list[ClusterGalaxy]:
    galaxies = []
    for (x, y), population_index in zip(positions, population_indices, strict=True):
        kind, is_member, _ = POPULATIONS[population_index]
        velocity_sigma = np.clip(rng.normal(), -_MAX_VELOCITY_SIGMA, _MAX_VELOCITY_SIGMA)
        velocity_km_s = _DISPERSION_KM_S * velocity_sigma
        z = _REDSHIFT + (1 + _REDSHIFT) * velocity_km_s / _SPEED_OF_LIGHT_KM_S
        galaxies.append(sample_cluster_galaxy(rng, x, y, kind, z if is_member else None))

    # Move a third of the background emitters next to a member spiral, where they mimic a tail.
    spirals = [
        galaxy.model for galaxy in galaxies if galaxy.model.kind == "spiral" and galaxy.is_member
    ]
    for index, galaxy in enumerate(galaxies):
        if galaxy.model.kind == "emitter" and spirals and rng.uniform() < 1 / 3:
            spiral = spirals.pop()
            offset = rng.uniform(3, 4.5) * spiral.rhalf * np.exp(2j * np.pi * rng.uniform())
            model = galaxy.model._replace(x=spiral.x + offset.real, y=spiral.y + offset.imag)
            galaxies[index] = galaxy._replace(model=model)
    return galaxies


def _append_cluster_columns(truth: pa.Table, galaxies: list[ClusterGalaxy]) -> pa.Table:
    """Append the columns of `galaxies`. They are null for stars, which are the last rows."""
    rows = [
        {
            "z": galaxy.z,
            "member": galaxy.is_member,
            "halpha_nii_flux": row["halpha_flux"] * (1 + galaxy.nii_ratio),
            "trail_pa": None if row["tail_pa"] is None else (row["tail_pa"] + 180) % 360,
            "jclass": galaxy.jclass,
        }
        for galaxy, row in zip(galaxies, truth.to_pylist(), strict=False)
    ]
    rows += [{}] * (len(truth) - len(rows))
    for name in ("z", "member", "halpha_nii_flux", "trail_pa", "jclass"):
        column_type = pa.bool_() if name == "member" else pa.float64()
        truth = truth.append_column(name, pa.array([row.get(name) for row in rows], column_type))
    return truth


def _write_study_tables(directory: Path, rng: np.random.Generator, galaxies: list[dict]) -> None:
    cluster_row: dict[str, object] = {"name": _NAME, "ra": _RA, "dec": _DEC, "z": _REDSHIFT}
    cluster_row |= {"distance": _DISTANCE_MPC, "r200": _R200_MPC, "sigma": _DISPERSION_KM_S}
    write_csv_rows(directory / CLUSTER_FILE, [cluster_row])

    galaxy_rows = []
    for galaxy in galaxies:
        z = "" if rng.uniform() < _MISSING_REDSHIFT_FRACTION else round(galaxy["z"], 6)
        galaxy_rows.append(
            {"id": galaxy["id"], "ra": galaxy["ra"], "dec": galaxy["dec"], "z": z, "ebv": EBV}
        )
    write_csv_rows(directory / GALAXIES_FILE, galaxy_rows)

    votes = [
        _sample_vote(rng, galaxy, voter_index)
        for galaxy in galaxies
        for voter_index in range(_VOTER_COUNT)
    ]
    write_csv_rows(directory / VOTES_FILE, votes)

    jellyfish = [galaxy for galaxy in galaxies if galaxy["kind"] == "jellyfish"]
    examples = sorted(jellyfish, key=lambda galaxy: -galaxy["jclass"])[:_EXAMPLE_COUNT]
    write_csv_rows(directory / EXAMPLES_FILE, [{"id": galaxy["id"]} for galaxy in examples])


def _sample_vote(rng: np.random.Generator, galaxy: dict, voter_index: int) -> dict[str, object]:
    """Sample one vote, with more scatter for a disturbed galaxy than for an undisturbed one."""
    jclass = rng.normal(galaxy["jclass"], 1.1 if galaxy["jclass"] else 0.25)
    is_merger = rng.uniform() < (0.8 if galaxy["kind"] == "merger" else 0.03)
    return {
        "id": galaxy["id"],
        "voter": f"simulated-{voter_index + 1}",
        "jclass": int(np.clip(round(jclass), 0, 5)),
        "merger": int(is_merger),
    }
