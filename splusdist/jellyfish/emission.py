"""The J0660 excess of a run's galaxies, measured on the Dask workers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from splusdist.core.errors import InputError
from splusdist.core.halpha_flags import HalphaFlag
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.jellyfish.halpha.line_images import INPUT_COLUMNS
from splusdist.jellyfish.halpha.measure import SCHEMA, measure_halpha
from splusdist.pipeline.jobs.per_galaxy import map_galaxy_batches
from splusdist.query.run import Run

ColumnArrays = dict[str, np.ndarray]


def measure_emission(
    run: Run,
    ids: Sequence[str],
    settings: Settings | None,
    observer: Observer | None,
    selection_mask: np.ndarray | None = None,
    on_map: Callable[[str, bytes, float], None] | None = None,
) -> tuple[ColumnArrays, dict[str, str]]:
    """Run `measure_halpha` on the galaxies `ids`.

    Parameters
    ----------
    selection_mask : bool array, optional
        Which of `ids` to measure; all by default. The others get NaN and no flags.
    on_map : callable, optional
        Called with the id, FITS map and `stripping` of each detection.

    Returns
    -------
    columns : dict of arrays
        The numeric columns of `measure_halpha`, in the order of `ids`.
    faults : dict
        The error message of each field that failed.
    """
    if "flags_j0660" not in run.schema.names:
        raise InputError("the run has no J0660 images, which are required to measure H-alpha")
    if selection_mask is None:
        selection_mask = np.ones(len(ids), bool)
    selected_ids = [ids[index] for index in np.flatnonzero(selection_mask).tolist()]
    task = partial(measure_halpha, with_maps=on_map is not None)
    batches = [SCHEMA.empty_table().drop_columns("map")]

    def collect_batch(batch: pa.Table) -> None:
        if on_map:
            for row in batch.select(["id", "map", "stripping"]).drop_null().to_pylist():
                on_map(row["id"], row["map"], row["stripping"])
        batches.append(batch.drop_columns("map"))

    faults = map_galaxy_batches(
        run, selected_ids, INPUT_COLUMNS, task, collect_batch, settings, observer
    )
    table = pa.concat_tables(batches)
    table = table.take(pc.index_in(pa.array(ids, pa.string()), table["id"].combine_chunks()))
    flags = table["halpha_flags"].fill_null(int(HalphaFlag.NOT_MEASURED)).to_numpy()
    table = table.drop_columns(["id", "halpha_flags"])
    columns = {name: table[name].to_numpy() for name in table.column_names}
    return columns | {"halpha_flags": np.where(selection_mask, flags, 0)}, faults
