"""Classifying and embedding standalone RGB images and FITS stamps, and drawing their heat maps."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from splusdist.core.errors import InputError
from splusdist.inputs.dust import sample_reddening
from splusdist.models.config import ModelConfig
from splusdist.models.explain import Explainer
from splusdist.models.predictor import Predictor
from splusdist.models.results import (
    Predictions,
    SourceProperties,
    build_embedding_column,
    build_result_columns,
)
from splusdist.models.rgb_images import read_rgb_image
from splusdist.models.stamps import extract_rgb_stamp
from splusdist.stages.infer import get_source_properties
from splusdist.stages.model_stamps import (
    StampExtractor,
    compute_dereddening_gains,
    select_model_rows,
)
from splusdist.stages.standalone_images import StandaloneImages, measure_stamps


class StandaloneStamp(NamedTuple):
    """The model's input for one standalone image."""

    id: str
    stamp: np.ndarray | None  # None if the image yields no stamp
    properties: SourceProperties = SourceProperties()
    read_error: str = ""


def classify_images(
    images: StandaloneImages, bundle_url: str | None, device: str, like: str | None = None
) -> tuple[pa.Table, list[str]]:
    """Classify standalone images, and optionally compare them with one of them.

    Parameters
    ----------
    images
        The result of `find_standalone_images`.
    bundle_url
        The model bundle; None for the default.
    device
        A torch device name, or "auto".
    like
        The id of the image to compare with.

    Returns
    -------
    table : pa.Table
        Sorted by `id`. A classifier adds the columns of `build_result_columns`, and `like` adds
        `similarity`.
    read_errors : list[str]
        The message for each unreadable RGB image.
    """
    if like and like not in images.rgb_images.keys() | images.stamps.keys():
        raise InputError(f"--like {like}: no image has this id")
    predictor = Predictor(bundle_url, device)
    entries, predictions = _predict_images(predictor, images)
    config, ids = predictor.config, [entry.id for entry in entries]
    columns = {"id": pa.array(ids)}
    if config.logit_count:
        properties = zip(*(entry.properties for entry in entries), strict=True)
        sources = SourceProperties(*map(np.hstack, properties))
        columns |= build_result_columns(config, predictions, sources)
    if like:
        _require_embedding(entries[ids.index(like)], config)
        similarity = predictions.embeddings @ predictions.embeddings[ids.index(like)]
        columns["similarity"] = pa.array(similarity, mask=np.isnan(similarity))
    read_errors = [entry.read_error for entry in entries if entry.read_error]
    return pa.table(columns).sort_by("id"), read_errors


def embed_images(
    images: StandaloneImages,
    bundle_url: str | None,
    device: str = "auto",
    dust_urls: Sequence[str] = (),
) -> pa.Table:
    """Return `id` and `embedding`, sorted by id, as `run` would compute them.

    The parameters are those of `classify_images`. FITS stamps are corrected for the dust maps
    at `dust_urls`. Raises InputError if an image has no embedding.
    """
    predictor = Predictor(bundle_url, device)
    entries, predictions = _predict_images(predictor, images, dust_urls)
    for entry in entries:
        _require_embedding(entry, predictor.config)
    ids = [entry.id for entry in entries]
    embeddings = build_embedding_column(predictions.embeddings)
    return pa.table({"id": ids, "embedding": embeddings}).sort_by("id")


def draw_heat_maps(
    images: StandaloneImages,
    bundle_url: str | None,
    table: pa.Table,
    like: str | None,
    output_directory: Path,
) -> None:
    """Write `<id>.png` for each result in `table`, which `classify_images` returned.

    The heat map explains the similarity to the image `like`, or else the class.
    """
    from matplotlib.figure import Figure

    explainer = Explainer(bundle_url)
    config = explainer.config
    reference = next(_extract_stamps(images.select([like]), config)).stamp if like else None
    valid_rows = table.select(["id", "similarity" if like else "morph_class"]).drop_null()
    results = dict(zip(*valid_rows.to_pydict().values(), strict=True))
    output_directory.mkdir(parents=True, exist_ok=True)
    for image_id, stamp, *_ in _extract_stamps(images.select(list(results)), config):
        assert stamp is not None
        if reference is not None:
            heat_map = explainer.explain_similarity(stamp, reference)
            title = f"{results[image_id]:.2f} like {like}"
        else:
            heat_map, title = explainer.explain_class(stamp, results[image_id]), results[image_id]
        figure = Figure((6, 3.2), layout="constrained")
        network_input = explainer.render_input(stamp)
        for axes, text in zip(figure.subplots(1, 2), (image_id, title), strict=True):
            axes.imshow(network_input.numpy(), cmap="gray")
            axes.set_title(text, size=9, parse_math=False)
            axes.set_axis_off()
        axes.imshow(heat_map.numpy(), cmap="inferno", alpha=0.5, vmin=0, vmax=1)
        figure.savefig(output_directory / f"{image_id}.png")


def _require_embedding(entry: StandaloneStamp, config: ModelConfig) -> None:
    if entry.stamp is None:
        raise InputError(
            entry.read_error
            or f"{entry.id} has no embedding: the model needs a source at the centre, in the "
            f"bands {' '.join(config.bands)}."
        )


def _predict_images(
    predictor: Predictor, images: StandaloneImages, dust_urls: Sequence[str] = ()
) -> tuple[list[StandaloneStamp], Predictions]:
    """Run the model. The returned entries have empty stamps, so only one batch is in memory."""
    entries = []

    def generate_stamps() -> Iterator[np.ndarray | None]:
        for entry in _extract_stamps(images, predictor.config, dust_urls):
            entries.append(entry if entry.stamp is None else entry._replace(stamp=np.empty(0)))
            yield entry.stamp

    return entries, predictor.predict(generate_stamps(), lambda stamp: stamp)


def _extract_stamps(
    images: StandaloneImages, config: ModelConfig, dust_urls: Sequence[str] = ()
) -> Iterator[StandaloneStamp]:
    preprocessing = config.preprocessing
    for image_id, path in images.rgb_images.items():
        try:
            rgb_image = read_rgb_image(path)
        except InputError as error:
            yield StandaloneStamp(image_id, None, read_error=str(error))
        else:
            yield StandaloneStamp(image_id, extract_rgb_stamp(rgb_image, preprocessing))
    for cube, galaxies in measure_stamps(images):
        (galaxy,) = select_model_rows(galaxies, preprocessing)
        stamp = StampExtractor(cube, preprocessing).extract_stamp(galaxy)
        if stamp is not None and dust_urls:
            ebv = sample_reddening(dust_urls, galaxies["ra"].to_numpy(), galaxies["dec"].to_numpy())
            stamp = stamp * compute_dereddening_gains(ebv, preprocessing)[0]
        yield StandaloneStamp(galaxy["id"], stamp, get_source_properties(galaxies, preprocessing))
