"""The inference stage: each galaxy's embedding and, from a classifier, its class and outputs."""

from threading import Lock
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from splusdist.core.bands import MEDIAN_SEEING_ARCSEC
from splusdist.core.flags import Flag
from splusdist.models import bundle
from splusdist.models.config import Preprocessing
from splusdist.models.results import SourceProperties, build_embedding_column, build_result_columns
from splusdist.stores.catalogue.schema import get_float_column

if TYPE_CHECKING:
    from splusdist.models.predictor import Predictor
    from splusdist.stages.conditions import ModelledCube

VERSION = 1

_GALAXY_FLAGS = (Flag.NOT_COVERED | Flag.UNCALIBRATED | Flag.NO_SIGNAL | Flag.SATURATED).value
_BAND_FLAGS = (Flag.NOT_COVERED | Flag.UNCALIBRATED | Flag.RUINED).value
_PREDICTOR_LOCK = Lock()
_PREDICTORS = LRUCache[tuple[str, str], "Predictor"](maxsize=4)  # by model key and device


def run_inference(
    pixels: "ModelledCube | pa.ChunkedArray",
    galaxies: pa.Table,
    bundle_url: str | None,
    device: str,
) -> pa.Table:
    """Apply a model to measured galaxies.

    Parameters
    ----------
    pixels
        The cube in which `galaxies` were measured or, for a model that takes them, their rows of
        the column of `append_stamp_column`. Both give the same result.
    galaxies
        Rows of `measure_galaxies`, with an `id` and optionally `ebv`.
    bundle_url
        The model bundle; None for the default.
    device
        A torch device name, or "auto".

    Returns
    -------
    pa.Table
        `id` and `embedding`, and from a classifier the columns of `build_result_columns`. The
        embedding is null if there is no stamp: a band or the zero point is missing, or the galaxy
        is unmeasured or partly unexposed.
    """
    from splusdist.stages import model_stamps

    predictor = _load_predictor(bundle_url, device)
    config = predictor.config
    preprocessing = config.preprocessing
    gains = model_stamps.compute_dereddening_gains(get_float_column(galaxies, "ebv"), preprocessing)
    if isinstance(pixels, pa.ChunkedArray):
        predictions = predictor.predict_stored(*model_stamps.view_stamp_column(pixels), gains)
    else:
        extractor = model_stamps.StampExtractor(pixels, preprocessing)

        def extract_stamp(index: int) -> np.ndarray | None:
            stamp = extractor.extract_stamp(rows[index])
            return None if stamp is None else stamp * gains[index]

        rows = model_stamps.select_model_rows(galaxies, preprocessing)
        predictions = predictor.predict(range(len(rows)), extract_stamp)

    columns = {"id": galaxies["id"], "embedding": build_embedding_column(predictions.embeddings)}
    if config.logit_count:
        sources = get_source_properties(galaxies, preprocessing)
        columns |= build_result_columns(config, predictions, sources)
    return pa.table(columns)


def get_source_properties(galaxies: pa.Table, preprocessing: Preprocessing) -> SourceProperties:
    """Return the properties of measured `galaxies` that a model's limits apply to."""
    seeing = np.nan_to_num(get_float_column(galaxies, "seeing_r"), nan=MEDIAN_SEEING_ARCSEC)
    # Only the bands that the model sees count, and a faint one does not undo the detection.
    band_flags = np.bitwise_or.reduce(
        [
            np.nan_to_num(get_float_column(galaxies, f"flags_{band}"), nan=Flag.NOT_COVERED).astype(
                int
            )
            for band in preprocessing.bands
        ]
    )
    flags = galaxies["flags"].to_numpy()
    return SourceProperties(
        get_float_column(galaxies, "mag_r"),
        get_float_column(galaxies, "radius") / seeing,
        flags & _GALAXY_FLAGS | band_flags & _BAND_FLAGS,
    )


def _load_predictor(bundle_url: str | None, device: str) -> "Predictor":
    """Load a model once per process, whichever copy of its bundle is named."""
    from splusdist.models.predictor import Predictor

    cache_key = bundle.read_config(bundle_url).key, device
    with _PREDICTOR_LOCK:
        if cache_key not in _PREDICTORS:
            _PREDICTORS[cache_key] = Predictor(bundle_url, device)
        return _PREDICTORS[cache_key]
