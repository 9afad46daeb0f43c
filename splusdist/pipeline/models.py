"""Selecting the model bundles of a run: a classifier, and an encoder for the embeddings."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from splusdist.core.errors import InputError
from splusdist.core.hashing import compute_digest
from splusdist.core.settings import DEFAULT_MODEL
from splusdist.models import bundle
from splusdist.models.config import Preprocessing
from splusdist.models.run_bundles import copy_bundle, find_bundle
from splusdist.pipeline.publish.dust import compute_dust_key, copy_dust_map
from splusdist.stages import infer
from splusdist.storage.directory import Directory
from splusdist.stores.run import paths
from splusdist.stores.run.manifest import InputRecord, Manifest, ModelRecord, PatchRecord
from splusdist.stores.run.stamps import has_stamps


class SelectedModel(NamedTuple):
    """A model bundle, with its manifest record and what running it requires."""

    ref: str | None  # the URL that the user gave; None for a built-in model
    record: ModelRecord
    url: str | None = None  # from which it is loaded; None for the default model
    preprocessing: Preprocessing | None = None  # None if it does not run
    dust_maps: tuple[InputRecord, ...] = ()  # empty unless it corrects for them
    dust_urls: tuple[str, ...] = ()  # from which the workers read those

    @property
    def bands(self) -> tuple[str, ...]:
        return self.preprocessing.bands if self.preprocessing else ()

    def get_predictions_path(self, patch: PatchRecord) -> str:
        """Return the path in OUT of this model's predictions for the galaxies of `patch`."""
        dust_keys = [compute_dust_key(self.dust_maps)] if self.dust_maps else []
        key = compute_digest(infer.VERSION, self.record.key, *dust_keys)
        return paths.get_predictions_path(patch.galaxies, key)

    def needs_cube(self, output_directory: Directory, patch: PatchRecord) -> bool:
        """Return whether inference on a measured `patch` reads its cube, not its stored stamps."""
        takes_stamps = self.preprocessing and self.preprocessing.takes_stored_stamps
        return not (takes_stamps and has_stamps(output_directory, patch.galaxies))

    def apply_dust_maps(self, dust_maps: Sequence[InputRecord]) -> "SelectedModel":
        """Return this model with `dust_maps`, if its results depend on them."""
        used_maps = tuple(dust_maps) if self.record.dereddens else ()
        return self._replace(dust_maps=used_maps, dust_urls=tuple(file.url for file in used_maps))

    def copy_bundle(self, output_directory: Directory) -> str:
        """Make sure that OUT has a copy of the bundle, and return its URL."""
        return copy_bundle(output_directory, self.url, self.record.key)

    def share_files(self, output_directory: Directory) -> "SelectedModel":
        """Return the model that reads copies in OUT of its bundle and dust maps."""
        dust_urls = tuple(copy_dust_map(output_directory, file) for file in self.dust_maps)
        return self._replace(url=self.copy_bundle(output_directory), dust_urls=dust_urls)


class ModelSelection(NamedTuple):
    """The model of each role. One model may have both."""

    classifier: SelectedModel | None = None
    encoder: SelectedModel | None = None

    @property
    def distinct(self) -> list[SelectedModel]:
        """The models to run, each once: a classifier's pass also yields its embeddings."""
        models = (self.classifier, self.encoder)
        return list({model.record.key: model for model in models if model}.values())

    @property
    def refs(self) -> list[str]:
        """The bundle URLs, as the manifest's settings list them: the classifier's comes first."""
        return [model.ref for model in self.distinct if model.ref]

    def apply_dust_maps(self, dust_maps: Sequence[InputRecord]) -> "ModelSelection":
        """Return the selection with `dust_maps` applied to each model."""
        return ModelSelection(*(model and model.apply_dust_maps(dust_maps) for model in self))

    def fill_from_manifest(self, previous: Manifest | None) -> "ModelSelection":
        """Return the models to publish. A model that does not run keeps its published results."""
        if self.classifier:
            return self
        published = _get_published_models(previous)
        encoder = self.encoder or published.encoder
        return ModelSelection(published.classifier, encoder)


def choose_models(
    refs: Sequence[str], previous: Manifest | None = None, output_directory: Directory | None = None
) -> ModelSelection:
    """Assign model bundles to the roles of classifier and encoder.

    Parameters
    ----------
    refs : Sequence[str]
        The values of `--model`: paths or URLs of bundles, or `default`.
    previous : Manifest, optional
        A role that `refs` do not fill inherits its bundle from this version, unless `refs` include
        `default`. That holds for an earlier default model too.
    output_directory : Directory, optional
        That of `previous`.

    Returns
    -------
    ModelSelection

    Raises
    ------
    InputError
        If an explicit or inherited bundle is unusable, or two bundles have the same role.
    """
    inherited = _get_published_models(None if DEFAULT_MODEL in refs else previous)
    refs = [ref for ref in refs if ref != DEFAULT_MODEL]
    requested = [_open_model(Directory(ref).get_url()) for ref in refs]
    classifiers = [model for model in requested if model.record.is_classifier]
    encoders = [model for model in requested if not model.record.is_classifier]
    for role, models in (("classifiers", classifiers), ("encoders", encoders)):
        if len(models) > 1:
            raise InputError(f"{refs[0]} and {refs[1]} are both {role}: pass only one of them")
    if not classifiers and inherited.classifier:
        classifiers = [_open_inherited_model(inherited.classifier, output_directory)]
    if not encoders and inherited.encoder and not inherited.encoder.record.is_classifier:
        encoders = [_open_inherited_model(inherited.encoder, output_directory)]
    classifier = classifiers[0] if classifiers else _open_model(None)
    return ModelSelection(classifier, encoders[0] if encoders else classifier)


def require_model_bands(models: ModelSelection, patch_bands: Sequence[Collection[str]]) -> None:
    """Raise InputError for a bundle whose bands are not all in any one of `patch_bands`."""
    for model in models.distinct:
        if model.ref and not any({*model.bands} <= {*bands} for bands in patch_bands):
            raise InputError(
                f"{model.ref} needs the bands {' '.join(model.bands)}: no field has them all"
            )


def _get_published_models(previous: Manifest | None) -> ModelSelection:
    if not previous:
        return ModelSelection()
    refs = list(previous.settings["model"])
    classifier = encoder = None
    if previous.encoder and not previous.encoder.is_classifier:
        encoder = SelectedModel(refs.pop(), previous.encoder)
    if previous.classifier:
        classifier = SelectedModel(refs.pop() if refs else None, previous.classifier)
    return ModelSelection(classifier, encoder or classifier)


def _open_inherited_model(
    published: SelectedModel, output_directory: Directory | None
) -> SelectedModel:
    assert output_directory
    try:
        url = find_bundle(output_directory, published.record, filter(None, [published.ref]))
        return _open_model(url)._replace(ref=published.ref, record=published.record)
    except InputError as error:
        raise InputError(
            f"{str(error).rstrip('.')}. Pass --model with the model to use, or "
            f"--model {DEFAULT_MODEL}"
        ) from None


def _open_model(url: str | None) -> SelectedModel:
    config = bundle.validate_bundle(url)
    record = ModelRecord(
        name=config.name,
        key=config.key,
        classes=list(config.classes),
        dimension=config.dimension,
        outputs=list(config.heads.columns),
        dereddens=config.preprocessing.is_corrected,
    )
    return SelectedModel(url, record, url, config.preprocessing)
