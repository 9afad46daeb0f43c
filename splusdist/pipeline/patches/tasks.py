"""The tasks of a patch, which run on the workers.

They get paths, never pixels, and store their outputs; only small results pass between them. Each
returns at once if its stage is complete, since Dask recomputes a lost result from its inputs.
"""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from splusdist.core.coordinates import compute_unit_vectors, format_position_names
from splusdist.core.errors import InputError
from splusdist.dask_runtime.kernel_cache import ensure_kernels_compiled
from splusdist.dask_runtime.timing import TimedFunction, TimedResult, sum_seconds
from splusdist.inputs.targets import Targets
from splusdist.pipeline.patches.inference import PatchInference
from splusdist.pipeline.patches.rejections import (
    build_rejection_table,
    find_lost_duplicates,
    pack_batch,
    select_rows,
    unpack_batches,
)
from splusdist.pipeline.planning.jobs import Job
from splusdist.pipeline.publish.detections import remove_duplicate_detections
from splusdist.stages.conditions import (
    ConditionSamples,
    ModelledCube,
    fit_conditions,
    sample_conditions,
)
from splusdist.stages.detect import CANDIDATE_SCHEMA, detect_candidates
from splusdist.stages.empty_patch import check_empty_patch
from splusdist.stages.footprint import compute_footprint
from splusdist.stages.ingest import (
    CalibratedBand,
    ShardChecksums,
    begin_cube,
    finish_cube,
    ingest_shard,
)
from splusdist.stages.measure import measure_candidates, measure_galaxies
from splusdist.stages.model_stamps import append_stamp_column
from splusdist.stages.stored_conditions import apply_stored_conditions
from splusdist.storage.directory import Directory
from splusdist.storage.markers import get_dropped_marker_path, read_valid_marker, write_marker
from splusdist.stores.cubes.cube import Box, open_cube
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import (
    HAS_CONDITIONS,
    PARTS_SUFFIX,
    get_conditions_path,
    get_footprint_path,
)
from splusdist.stores.run.stamps import STAMP_COLUMN, write_stamps

type Circle = tuple[float, float, float]  # RA, Dec and radius, in degrees

CIRCLE_DECIMALS = 6


class BatchSlice(NamedTuple):
    """The batches of one task: every `task_count`-th, from `task_index`.

    The number of rows is known only on the workers, after the graph was submitted.
    """

    task_index: int
    task_count: int
    batch_size: int
    is_adaptive: bool = False  # make the batches smaller if that gives every task one

    def list_batches(self, row_count: int) -> list[range]:
        """Return the row ranges of this task."""
        size = self.batch_size
        if self.is_adaptive:
            size = min(size, max(1, -(-row_count // self.task_count)))
        return split_range(row_count, size)[self.task_index :: self.task_count]


class TablePart(NamedTuple):
    first_row: int
    path: str


def split_range(count: int, size: int) -> list[range]:
    """Return consecutive ranges that cover `count`; at least one, so an empty table is stored."""
    return [range(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


def get_part_path(table_path: str, rows: range) -> str:
    """Return the path of one batch of a table."""
    return f"{table_path}{PARTS_SUFFIX}/{rows.start}-{rows.stop}.arrow"


def create_cube(output_directory: Directory, job: Job, exact: bool) -> list[CalibratedBand]:
    """Sample the images and create the empty cube. Returns its calibrated bands."""
    if read_valid_marker(output_directory, job.record.cube):
        return []
    return begin_cube(output_directory.get_url(job.record.cube), job.patch, job.zero_points, exact)


def ingest_shards(
    output_directory: Directory, cube_path: str, shard_rows: Sequence[range], bands: TimedResult
) -> list[ShardChecksums]:
    """Decode, calibrate and store some shards of a cube."""
    if read_valid_marker(output_directory, cube_path):
        return []
    cube_url = output_directory.get_url(cube_path)
    return [ingest_shard(cube_url, bands.value, rows) for rows in shard_rows]


def finish_ingest(
    output_directory: Directory, cube_path: str, bands: TimedResult, shards: list[TimedResult]
) -> None:
    """Compare the checksums of the images, and write the cube's completion marker."""
    if read_valid_marker(output_directory, cube_path):
        return
    stored = finish_cube(bands.value, [shard for result in shards for shard in result.value])
    checksums = {f"{cube_path}/{key}": checksum for key, checksum in stored.items()}
    write_marker(output_directory, cube_path, sum_seconds([bands, *shards]), checksums)
    output_directory.remove(get_dropped_marker_path(cube_path))


def sample_tiles(
    output_directory: Directory, record: PatchRecord, tiles: Sequence[Box], _cube: None
) -> ConditionSamples:
    """Return the sky cells and the candidate PSF stars in `tiles`."""
    if read_valid_marker(output_directory, get_conditions_path(record.galaxies)):
        return []
    ensure_kernels_compiled()
    cube = open_cube(output_directory.get_url(record.cube))
    return [sample for tile in tiles for sample in sample_conditions(cube, tile)]


def store_conditions(
    output_directory: Directory, record: PatchRecord, samples: list[TimedResult]
) -> TimedResult:
    """Fit and store the sky and PSF models. The result has the time of sampling and fitting."""
    path = get_conditions_path(record.galaxies)

    def fit_and_store() -> None:
        if read_valid_marker(output_directory, path):
            return
        _require_cube(output_directory, record)
        ensure_kernels_compiled()
        cube = open_cube(output_directory.get_url(record.cube))
        conditions = fit_conditions(cube, [block for result in samples for block in result.value])
        checksum = output_directory.write(path, conditions.to_bytes())
        write_marker(output_directory, path, known_checksums={path: checksum})

    return TimedResult(None, sum_seconds([*samples, TimedFunction("conditions", fit_and_store)()]))


def detect_in_tiles(
    output_directory: Directory, record: PatchRecord, tiles: Sequence[Box], _conditions: TimedResult
) -> pa.Table:
    """Return the candidates in `tiles`, rejected ones included, sorted by position."""
    assert record.mag_limit is not None
    if _is_measured(output_directory, record):
        return CANDIDATE_SCHEMA.empty_table()
    ensure_kernels_compiled()
    cube = _open_modelled_cube(output_directory, record)
    return _sort_candidates([detect_candidates(cube, tile, record.mag_limit) for tile in tiles])


def merge_candidates(results: list[TimedResult]) -> TimedResult:
    """Return the candidates of all tiles, in an order that does not depend on the tiling."""
    return TimedResult(_sort_candidates([result.value for result in results]), sum_seconds(results))


def measure_candidate_batches(
    output_directory: Directory, record: PatchRecord, batches: BatchSlice, candidates: TimedResult
) -> list[TablePart]:
    """Measure some of the candidates, and store the galaxies, with positional ids, and the rest."""
    selected = select_rows(candidates.value, is_rejected=False)

    def measure_batch(rows: range) -> pa.Table:
        assert record.mag_limit is not None
        ensure_kernels_compiled()
        cube = _open_modelled_cube(output_directory, record)
        batch = selected.slice(rows.start, len(rows))
        galaxies, rejections = measure_candidates(cube, batch, record.mag_limit)
        names = format_position_names(galaxies["ra"].to_numpy(), galaxies["dec"].to_numpy())
        ids = [f"{cube.field}_{name}" for name in names]
        return pack_batch(append_stamp_column(cube, _add_id_column(galaxies, ids)), rejections)

    return _store_parts(
        output_directory, record, batches.list_batches(len(selected)), measure_batch
    )


def measure_targets(
    output_directory: Directory,
    record: PatchRecord,
    batches: Sequence[tuple[range, Targets, np.ndarray]],
    _conditions: TimedResult,
) -> list[TablePart]:
    """Measure and store batches of targets, each given as its rows, targets and (n, 2) x and y."""
    batches_by_rows = {rows: (targets, positions) for rows, targets, positions in batches}

    def measure_batch(rows: range) -> pa.Table:
        ensure_kernels_compiled()
        targets, positions = batches_by_rows[rows]
        cube = _open_modelled_cube(output_directory, record)
        galaxies = _add_id_column(measure_galaxies(cube, positions), targets.ids)
        galaxies = append_stamp_column(cube, galaxies)
        if targets.ebv is None:
            return galaxies
        ebv = pa.array(targets.ebv.astype(np.float32), from_pandas=True)
        return galaxies.append_column("ebv", ebv)

    return _store_parts(output_directory, record, list(batches_by_rows), measure_batch)


def store_footprint(output_directory: Directory, record: PatchRecord, _cube: None) -> Circle:
    """Store the exposed sky of a patch, and return a circle that contains the patch."""
    cube = open_cube(output_directory.get_url(record.cube))
    np.save(buffer := io.BytesIO(), compute_footprint(cube))
    path = get_footprint_path(record.galaxies)
    checksum = output_directory.write(path, buffer.getvalue())
    write_marker(output_directory, path, known_checksums={path: checksum})

    centre_and_corners = np.array([[0.5, 0.5], [0, 0], [0, 1], [1, 0], [1, 1]])
    ra, dec = cube.wcs.all_pix2world(centre_and_corners * cube.shape[::-1] - 0.5, 0).T
    centre, *corners = compute_unit_vectors(ra, dec)
    radius_deg = np.degrees(np.linalg.norm(corners - centre, axis=1).max())
    ra_deg, dec_deg, radius_deg = np.round([ra[0] % 360, dec[0], radius_deg], CIRCLE_DECIMALS)
    return float(ra_deg), float(dec_deg), float(radius_deg)


def store_galaxies(
    output_directory: Directory,
    record: PatchRecord,
    parts: list[TimedResult],
    footprint: TimedResult,
    conditions: TimedResult,
    candidates: TimedResult | None,
) -> None:
    """Concatenate the measured batches into the patch's tables, and write their markers."""
    is_measured = partial(_is_measured, output_directory, record)
    galaxies = concatenate_parts(output_directory, record.galaxies, parts, is_measured)
    if galaxies is not None:
        _require_cube(output_directory, record)
        if candidates:
            galaxies = _store_rejections(output_directory, record, galaxies, candidates.value)
        # If only the rejections were missing, predictions refer to the stored table's rows.
        if not read_valid_marker(output_directory, record.galaxies):
            write_stamps(output_directory, record.galaxies, galaxies)
            galaxies = galaxies.drop_columns(STAMP_COLUMN)
            write_marker(
                output_directory,
                record.galaxies,
                sum_seconds([*filter(None, [candidates]), *parts, footprint, conditions]),
                {record.galaxies: output_directory.write_table(record.galaxies, galaxies)},
                rows=len(galaxies),
                circle=footprint.value,
                **{HAS_CONDITIONS: True},
            )
    output_directory.remove(record.galaxies + PARTS_SUFFIX)


def infer_batches(
    inference: PatchInference, predictions_path: str, batches: BatchSlice, _galaxies: None
) -> list[TablePart]:
    """Run a model on some batches of a patch's galaxies, and store their predictions."""
    directory, inference = inference.output_directory, replace(inference)  # the copy has the cache
    if read_valid_marker(directory, predictions_path):
        return []
    if not (marker := read_valid_marker(directory, inference.galaxies_path)):
        raise InputError("its galaxies are gone: give the field's images among the inputs")
    parts = []
    for rows in batches.list_batches(marker.metadata["rows"]):
        path = get_part_path(predictions_path, rows)
        store_part_once(directory, path, partial(inference.predict_rows, rows))
        parts.append(TablePart(rows.start, path))
    return parts


def store_predictions(output_directory: Directory, path: str, parts: list[TimedResult]) -> None:
    """Concatenate the batches of predictions, and write their completion marker."""
    if (predictions := concatenate_parts(output_directory, path, parts)) is not None:
        checksum = output_directory.write_table(path, predictions)
        write_marker(output_directory, path, sum_seconds(parts), {path: checksum})
    output_directory.remove(path + PARTS_SUFFIX)


def store_part_once(
    output_directory: Directory, path: str, compute_part: Callable[[], pa.Table]
) -> None:
    """Compute and store a batch, unless an earlier attempt or an interrupted run has."""
    try:
        output_directory.read_table(path)
    except (FileNotFoundError, pa.ArrowInvalid):  # a power cut may have truncated it
        output_directory.write_table(path, compute_part())


def concatenate_parts(
    output_directory: Directory,
    table_path: str,
    results: Sequence[TimedResult],
    is_complete: Callable[[], object] | None = None,
) -> pa.Table | None:
    """Return the parts in `results` as one table; None if their stage is complete already.

    By default, `is_complete` tests the completion marker of `table_path`.
    """
    is_complete = is_complete or partial(read_valid_marker, output_directory, table_path)
    if is_complete():
        return None
    parts = sorted(part for result in results for part in result.value)
    with suppress(FileNotFoundError):
        return pa.concat_tables(output_directory.read_table(part.path) for part in parts)
    if is_complete():  # an earlier attempt has just finished
        return None
    raise InputError(f"a part of {output_directory.get_url(table_path)} was deleted during the run")


def _is_measured(output_directory: Directory, record: PatchRecord) -> bool:
    paths = filter(None, [record.galaxies, record.rejections])
    return all(read_valid_marker(output_directory, path) for path in paths)


def _store_parts(
    output_directory: Directory,
    record: PatchRecord,
    row_ranges: Sequence[range],
    compute_part: Callable[[range], pa.Table],
) -> list[TablePart]:
    if _is_measured(output_directory, record):
        return []
    parts = [TablePart(rows.start, get_part_path(record.galaxies, rows)) for rows in row_ranges]
    for rows, part in zip(row_ranges, parts, strict=True):
        store_part_once(output_directory, part.path, partial(compute_part, rows))
    return parts


def _require_cube(output_directory: Directory, record: PatchRecord) -> None:
    if not read_valid_marker(output_directory, record.cube):  # it would have read as blank sky
        raise InputError(f"{output_directory.get_url(record.cube)} was deleted during the run")


def _open_modelled_cube(output_directory: Directory, record: PatchRecord) -> ModelledCube:
    cube = open_cube(output_directory.get_url(record.cube))
    return apply_stored_conditions(output_directory, cube, record.galaxies)


def _store_rejections(
    output_directory: Directory, record: PatchRecord, batches: pa.Table, candidates: pa.Table
) -> pa.Table:
    """Store the rejections among `candidates` and `batches`, and return the distinct galaxies."""
    assert record.rejections is not None and record.mag_limit is not None
    cube = _open_modelled_cube(output_directory, record)
    galaxies, rejections = unpack_batches(batches)
    unique_galaxies = remove_duplicate_detections(galaxies)  # two candidates may lead to one galaxy
    if not len(unique_galaxies):
        check_empty_patch(cube, record.mag_limit)
    lost_duplicates = find_lost_duplicates(galaxies, unique_galaxies)
    table = build_rejection_table(
        pa.concat_tables([candidates, rejections, lost_duplicates]), cube.wcs
    )
    checksum = output_directory.write_table(record.rejections, table)
    write_marker(output_directory, record.rejections, known_checksums={record.rejections: checksum})
    return unique_galaxies


def _sort_candidates(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).sort_by([("y", "ascending"), ("x", "ascending")])


def _add_id_column(galaxies: pa.Table, ids: Sequence[str]) -> pa.Table:
    return galaxies.drop_columns("row").add_column(0, "id", pa.array(ids, pa.string()))
