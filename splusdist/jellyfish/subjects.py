"""The step `panels`: the images for voters, with a Zooniverse subject manifest."""

import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.halpha.panels import INPUT_COLUMNS, render_panels
from splusdist.jellyfish.result import Result, build_table
from splusdist.pipeline.jobs.per_galaxy import map_galaxy_batches
from splusdist.query.file_names import make_file_stems
from splusdist.storage.directory import Directory

_MANIFEST_FILE = "manifest.csv"


def panels(
    run: Any,
    tables: TableSource | Sequence[TableSource],
    folder: object,
    settings: Settings | None = None,
    observer: Observer | None = None,
) -> Result:
    """Write a three-panel JPEG for each galaxy, and `manifest.csv`.

    Parameters
    ----------
    run : path, URL or Run
    tables : table or sequence of tables
        With `id`. If there is a column `selection`, rows where it is blank are skipped.
    folder : path or URL
        The output directory.
    settings, observer : optional
        Select the Dask cluster, and receive progress.

    Returns
    -------
    Result
        The manifest. Zooniverse hides the columns that start with #, so voters cannot distinguish
        the main sample from the control sample.
    """
    galaxies = JoinedGalaxies(tables, run)
    assert galaxies.run
    output_directory = Directory(str(folder))
    ids, selection = np.array(galaxies.ids), galaxies.read_selections()
    ra, dec = galaxies.read_positions()
    selected_ids = ids[selection != ""] if galaxies.has_column("selection") else ids
    stems, file_names = make_file_stems(galaxies.ids), {}

    def write_batch(batch: pa.Table) -> None:
        for row in batch.drop_null().to_pylist():
            file_names[row["id"]] = f"{stems[row['id']]}.jpg"
            output_directory.write(file_names[row["id"]], row["jpeg"])

    faults = map_galaxy_batches(
        galaxies.run,
        selected_ids.tolist(),
        INPUT_COLUMNS,
        render_panels,
        write_batch,
        settings,
        observer,
    )
    has_image = np.isin(ids, list(file_names))
    manifest = build_table(
        id=ids[has_image],
        image=np.array([file_names[id] for id in ids[has_image]], str),
        **{"#ra": ra[has_image], "#dec": dec[has_image], "#selection": selection[has_image]},
    )
    summary = (
        f"Rendered {len(file_names):,} of {len(selected_ids):,} galaxies; "
        f"the images and {_MANIFEST_FILE} are in {folder}"
    )
    result = Result(manifest, {}, summary, source_urls=galaxies.source_urls, faults=faults)
    result.save(posixpath.join(str(folder), _MANIFEST_FILE))
    return result
