"""Simulated fields in the survey's file format, with their zero points and truth table."""

import csv
import re
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.wcs import WCS

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.simulation.blends import sample_blends
from splusdist.simulation.conditions import BandConditions, sample_conditions, simulate_exposure
from splusdist.simulation.defects import BandDefects, sample_defects
from splusdist.simulation.frames import FULL_SIZE, FieldFrame, write_compressed_image
from splusdist.simulation.population import sample_sources
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import GalaxyModel, StarModel
from splusdist.simulation.truth import build_truth_table

ZERO_POINTS_FILE = "zero_points.csv"
TRUTH_FILE = "truth.parquet"
CLUSTER_FILE = "cluster.csv"
GALAXIES_FILE = "galaxies.csv"
VOTES_FILE = "votes.csv"
EXAMPLES_FILE = "examples.csv"
MIN_SIZE = 128  # pixels
MAX_FIELDS = 4700  # the survey's footprint

_CLUSTER_FILES = (CLUSTER_FILE, GALAXIES_FILE, VOTES_FILE, EXAMPLES_FILE)
_MIN_PIXELS_PER_SOURCE = 400
_FIELDS_PER_ROW, _RA_SPACING_DEG, _DEC_SPACING_DEG = 100, 3.6, 2.0  # no two fields overlap
_DEFECT_STREAM = 1  # appended to a seed; NumPy pads a seed with zeros, so 0 would change nothing
_STRIP_ROWS = 256  # noise is added by strip, so that peak memory stays near one image
_IMAGE_NAME_PATTERN = re.compile(r"(SIM|MOCK)-\d{4}_[A-Z0-9]+_swp(weight)?\.fz")


def simulate_fields(
    output_directory: str | Path,
    fields: int = 1,
    size: int = 2048,
    galaxies: int | None = None,
    stars: int | None = None,
    seed: int = 0,
    weights: bool = False,
    on_band: Callable[[], object] = lambda: None,
    bands: Collection[str] = tuple(BANDS),
    ideal: bool = False,
) -> None:
    """Write `<FIELD>_<BAND>_swp.fz`, `zero_points.csv` and `truth.parquet`.

    Parameters
    ----------
    output_directory : str or Path
        A local directory. An earlier simulation in it is replaced; any other content raises
        InputError.
    fields, size : int
        The number of fields, and the width and height of each in pixels.
    galaxies, stars : int, optional
        Counts per field, without those that `sample_blends` adds. By default they follow the
        survey's number counts.
    seed : int
        Determines every pixel.
    weights : bool
        Whether to write `<FIELD>_<BAND>_swpweight.fz` too.
    on_band : callable
        Called after each band of each field is written.
    bands : collection of str
        The bands to write.
    ideal : bool
        Whether to omit the uneven sky, the varying PSF, the error of the header's seeing, and the
        added pairs and saturated star. The other sources and the noise are the same either way.
    """
    validate_arguments(fields, size, galaxies, stars, seed, bands)
    directory = prepare_output_directory(output_directory)
    truth_tables, zero_point_rows = [], []
    for index in range(fields):
        rng = np.random.default_rng([seed, index])
        row, column = divmod(index, _FIELDS_PER_ROW)
        ra, dec = (150 + _RA_SPACING_DEG * column) % 360, _DEC_SPACING_DEG * row - 30
        frame = FieldFrame(f"SIM-{index + 1:04d}", ra, dec, size)
        conditions = sample_conditions(rng)
        sources = sample_sources(rng, frame.margin, size - 1 - frame.margin, galaxies, stars)
        defects, blends = sample_field_defects([seed, index], frame, sources, ideal)
        sources += blends
        write_field(directory, frame, sources, conditions, defects, rng, bands, weights, on_band)
        truth_tables.append(build_truth_table(frame.field, sources, WCS(frame.build_wcs_header())))
        zero_point_rows.append(build_zero_point_row(frame, conditions))
    write_csv_rows(directory / ZERO_POINTS_FILE, zero_point_rows)
    pq.write_table(pa.concat_tables(truth_tables), directory / TRUTH_FILE)


def sample_field_defects(
    field_seed: list[int], frame: FieldFrame, sources: list[StarModel | GalaxyModel], is_ideal: bool
) -> tuple[dict[str, BandDefects], list[StarModel | GalaxyModel]]:
    """Return each band's defects, and the blends to add to `sources`; neither if `is_ideal`.

    They have their own generators, so that they change no other random draw.
    """
    if is_ideal:
        return dict.fromkeys(BANDS, BandDefects(frame.size)), []
    defect_rng, blend_rng = np.random.default_rng([*field_seed, _DEFECT_STREAM]).spawn(2)
    blends = sample_blends(blend_rng, sources, frame.margin, frame.size - 1 - frame.margin)
    return sample_defects(defect_rng, frame.size), blends


def write_field(
    directory: Path,
    frame: FieldFrame,
    sources: list[StarModel | GalaxyModel],
    conditions: dict[str, BandConditions],
    defects: dict[str, BandDefects],
    rng: np.random.Generator,
    bands: Collection[str],
    with_weights: bool,
    on_band: Callable[[], object],
) -> None:
    """Write one field's images. Each band has its own generator, so is independent of `bands`."""
    for band, band_rng in zip(BANDS, rng.spawn(len(BANDS)), strict=True):
        if band in bands:
            _write_band(
                directory,
                frame,
                sources,
                band,
                conditions[band],
                defects[band],
                band_rng,
                with_weights,
            )
            on_band()


def build_zero_point_row(
    frame: FieldFrame, conditions: dict[str, BandConditions]
) -> dict[str, object]:
    """Return the field's row of the zero-point table, with the survey's column names."""
    row: dict[str, object] = {"Field": frame.field, "RA": frame.ra, "DEC": frame.dec}
    for band, band_conditions in conditions.items():
        row[f"ZP_{band.replace('j', 'J')}"] = band_conditions.zero_point
    return row


def write_csv_rows(path: Path, rows: list[dict[str, object]]) -> None:
    """Write `rows` as CSV. If there are none, the header is `id`."""
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0] if rows else ["id"])
        writer.writeheader()
        writer.writerows(rows)


def validate_arguments(
    fields: int, size: int, galaxies: int | None, stars: int | None, seed: int, bands: Collection
) -> None:
    """Raise InputError for the first argument of `simulate_fields` that is out of range."""
    _require_integer("fields", fields, 1, MAX_FIELDS)
    _require_integer("size", size, MIN_SIZE, FULL_SIZE)
    _require_integer("seed", seed, 0, 2**63 - 1)
    max_source_count = size**2 // _MIN_PIXELS_PER_SOURCE
    for name, count in (("galaxies", galaxies), ("stars", stars)):
        if count is not None:
            _require_integer(f"{name} (in a field of {size} pixels)", count, 0, max_source_count)
    if not bands or not set(bands) <= set(BANDS):
        raise InputError(f"bands must be one or more of {', '.join(BANDS)}, not {bands!r}")


def _require_integer(name: str, value: int, min_value: int, max_value: int) -> None:
    if not isinstance(value, int | np.integer) or not min_value <= value <= max_value:
        raise InputError(
            f"{name} must be an integer from {min_value} to {max_value}, not {value!r}"
        )


def prepare_output_directory(output_directory: str | Path) -> Path:
    """Create the directory, or delete the earlier simulation in it; reject any other content."""
    if "://" in str(output_directory):
        raise InputError(
            f"{output_directory}: fields are simulated in a local directory; copy them afterwards"
        )
    directory = Path(output_directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        existing_paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"{directory} cannot be the output directory: {error.strerror}") from error
    simulated_paths = [path for path in existing_paths if _IMAGE_NAME_PATTERN.fullmatch(path.name)]
    if simulated_paths:  # without simulated images, tables with these names are the user's
        simulated_paths = [directory / TRUTH_FILE, directory / ZERO_POINTS_FILE, *simulated_paths]
        if any(path.name.startswith("MOCK") for path in simulated_paths):
            simulated_paths += [directory / name for name in _CLUSTER_FILES]
    if user_paths := sorted(set(existing_paths) - set(simulated_paths)):
        raise InputError(
            f"{directory} contains something other than a simulation ({user_paths[0].name}): "
            "choose a new or empty directory"
        )
    for path in simulated_paths:
        path.unlink(missing_ok=True)
    return directory


def _write_band(
    directory: Path,
    frame: FieldFrame,
    sources: list[StarModel | GalaxyModel],
    band: str,
    conditions: BandConditions,
    defects: BandDefects,
    rng: np.random.Generator,
    with_weights: bool,
) -> None:
    stem = f"{frame.field}_{BANDS[band].filter}"
    header_fwhm = round(conditions.fwhm * defects.header_fwhm_ratio, 3)
    header = frame.build_header(band, conditions._replace(fwhm=header_fwhm))
    strips = [slice(start, start + _STRIP_ROWS) for start in range(0, frame.size, _STRIP_ROWS)]
    shape = frame.size, frame.size
    pixels = draw_sources(shape, sources, band, conditions, defects.compute_psf_shape)
    for rows in strips:
        coverage, sky = frame.compute_coverage(rows), defects.compute_sky(rows)
        pixels[rows] = simulate_exposure(pixels[rows], conditions, rng, coverage, sky)
    write_compressed_image(directory / f"{stem}_swp.fz", pixels, header, rng)
    if with_weights:
        for rows in strips:  # real weights are noisy, so the compression dithers their zeros
            scatter = 1 + 0.02 * rng.standard_normal(pixels[rows].shape, dtype=np.float32)
            pixels[rows] = frame.compute_coverage(rows) * scatter / conditions.sky_sigma**2
        write_compressed_image(directory / f"{stem}_swpweight.fz", pixels, header, rng)
