"""Loading the baseline, which recovers the provenance that manifest format 2 did not record.

Format 2 names one zero-point table and one target table for all patches, although earlier patches
may have been made with others. So a table counts as the source only where it reproduces the key of
the stored cube.
"""

from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool

import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.inputs.discovery import File
from splusdist.inputs.grids import Grid
from splusdist.inputs.names import parse_file_name
from splusdist.inputs.patches import Patch
from splusdist.inputs.targets import read_targets
from splusdist.inputs.zero_points import ZeroPointSource, read_zero_points
from splusdist.pipeline.planning.baseline import Baseline, read_published_rows
from splusdist.pipeline.planning.calibration import BandCalibration, Calibration, calibrate_patch
from splusdist.pipeline.planning.jobs import compute_cube_key, describe_images
from splusdist.pipeline.planning.published_images import read_unchanged_patches, restore_patch
from splusdist.pipeline.planning.target_list import (
    SCHEMA,
    convert_to_targets,
    merge_targets,
    read_target_list,
    select_targets,
)
from splusdist.storage.directory import Directory
from splusdist.storage.markers import read_valid_marker
from splusdist.stores.cubes.cube import Cube, open_cube
from splusdist.stores.run.manifest import (
    PIXEL_UNIT_SOURCE,
    UNKNOWN_SOURCE,
    BandRecord,
    GridRecord,
    Manifest,
    PatchRecord,
)
from splusdist.stores.run.paths import get_output_key
from splusdist.stores.run.remote import MAX_CONCURRENT_REQUESTS

FORMAT_2_INGEST_VERSION = 3


def load_baseline(
    output_directory: Directory, manifest: Manifest, zero_points_url: str | None = None
) -> Baseline:
    """Return the baseline of `manifest`. Nothing is written.

    Parameters
    ----------
    output_directory : Directory
    manifest : Manifest
        The newest version in `output_directory`.
    zero_points_url : str, optional
        The run's table, which may be the manifest's under a new path.

    Returns
    -------
    Baseline
    """
    patches = dict(manifest.patches)
    if outdated_names := [name for name, record in patches.items() if not record.bands]:
        tables = []
        for url in dict.fromkeys(filter(None, [manifest.settings["zero_points"], zero_points_url])):
            with suppress(InputError):
                tables.append(read_zero_points(url))
        with ThreadPool(MAX_CONCURRENT_REQUESTS) as pool:
            migrate = partial(_recover_images, output_directory, tables)
            records = pool.starmap(migrate, [(name, patches[name]) for name in outdated_names])
        for name, record in zip(outdated_names, records, strict=True):
            patches[name] = record.model_copy(update={"software": manifest.software})

    target_list = read_target_list(output_directory, manifest.target_list_path)
    targeted_names = {name for name, record in patches.items() if record.mag_limit is None}
    if target_list is None and (targeted_names or manifest.target_list_path):
        target_list, uncovered_ids = _recover_target_list(
            output_directory, manifest, targeted_names
        )
        measured_targets = convert_to_targets(
            target_list.filter(~pc.field("id").isin(uncovered_ids))
        )
        all_targets = convert_to_targets(target_list)
        for name in targeted_names:
            if not (record := patches[name]).targets:
                selected_targets = (
                    select_targets(measured_targets, Grid(*record.grid))
                    if record.grid
                    else select_targets(all_targets, None, record.circle)
                )
                patches[name] = record.model_copy(update={"targets": selected_targets.key})
    return Baseline(output_directory, manifest, patches, target_list)


def _recover_images(
    output_directory: Directory, tables: list[ZeroPointSource], name: str, record: PatchRecord
) -> PatchRecord:
    has_cube = read_valid_marker(output_directory, record.cube)
    cube = open_cube(output_directory.get_url(record.cube)) if has_cube else None
    files = [File(*file) for file in record.inputs]
    candidates = read_unchanged_patches(files)
    patch = next(
        (patch for patch in candidates if patch.name == name and patch.files == files), None
    )
    patch = patch or restore_patch(name, _describe_without_files(output_directory, record, cube))

    calibration = _find_matching_calibration(patch, tables, record)
    if calibration is None and cube:
        calibration = {
            image.band: BandCalibration(
                float(zero_point), PIXEL_UNIT_SOURCE if image.calibrated else UNKNOWN_SOURCE
            )
            for image, zero_point in zip(patch.images, cube.zero_point, strict=True)
        }
    description = describe_images(patch, calibration or {})
    exact_key = compute_cube_key(patch, calibration or {}, True, FORMAT_2_INGEST_VERSION)
    is_exact = exact_key == get_output_key(record.cube)
    migrated = record.model_copy(update=description | {"exact_cube": is_exact})
    if calibration is None:  # calibrated, with values that nothing records any more
        bands = {
            name: band._replace(source=UNKNOWN_SOURCE) for name, band in migrated.bands.items()
        }
        return migrated.model_copy(update={"bands": bands})
    return migrated


def _describe_without_files(
    output_directory: Directory, record: PatchRecord, cube: Cube | None
) -> PatchRecord:
    """Take the bands and grid from the outputs, and pair bands with inputs by file name."""
    if cube:
        band_names = list(cube.bands)
        grid = GridRecord(cube.shape, cube.wcs.to_header(relax=True).tostring("\n", endcard=False))
    else:
        columns = output_directory.read_table(record.galaxies).column_names
        band_names, grid = [band for band in BANDS if f"flags_{band}" in columns], None
    file_names = [parse_file_name(file.url) for file in record.inputs]
    images = [index for index, file_name in enumerate(file_names) if not file_name.is_weight_map]
    weights = {name[:2]: index for index, name in enumerate(file_names) if name.is_weight_map}
    if len(images) != len(band_names):  # a file has several bands
        by_band = {file_names[index].band: index for index in reversed(images)}
        images = [by_band.get(band, by_band.get(None, images[0])) for band in band_names]
    bands = {
        band: BandRecord(index, weights.get(file_names[index][:2]), "", None, None, None)
        for band, index in zip(band_names, images, strict=True)
    }
    return record.model_copy(update={"bands": bands, "grid": grid})


def _find_matching_calibration(
    patch: Patch, tables: list[ZeroPointSource], record: PatchRecord
) -> Calibration | None:
    candidates: list[Calibration] = [{}]
    for table in (*tables, None):
        with suppress(InputError):
            candidates.append(calibrate_patch(patch, table, {}, allow_uncalibrated=False))
    for calibration in candidates:
        for exact in (False, True):
            key = compute_cube_key(patch, calibration, exact, FORMAT_2_INGEST_VERSION)
            if key == get_output_key(record.cube):
                return calibration
    return None


def _recover_target_list(
    output_directory: Directory, manifest: Manifest, targeted_names: set[str]
) -> tuple[pa.Table, pa.Array]:
    """Return the targets among the published rows, and the ids of those that no patch covers."""
    is_target = pc.field("patch").is_null() | pc.field("patch").isin(
        pa.array(targeted_names, pa.string())
    )
    columns = ["id", "ra", "dec", "ebv", "patch"]
    partitions = read_published_rows(output_directory, manifest, columns)
    empty = SCHEMA.empty_table().rename_columns(columns)
    rows = pa.concat_tables(
        [empty, *(rows.select(columns).filter(is_target).cast(empty.schema) for rows in partitions)]
    )
    uncovered_ids = rows.filter(pc.field("patch").is_null())["id"].combine_chunks()
    target_list = rows.drop_columns("patch").append_column("table", pa.repeat("", len(rows)))
    if url := manifest.settings["targets"]:
        with suppress(InputError):
            # The rows have measured centres; the table still has the requested positions.
            table_rows = merge_targets(None, read_targets(url, manifest.settings["where"]), url)
            table_rows = table_rows.filter(pc.field("id").isin(target_list["id"]))
            other_rows = target_list.filter(~pc.field("id").isin(table_rows["id"]))
            target_list = pa.concat_tables([other_rows, table_rows])
    return target_list.sort_by("id"), uncovered_ids
