"""Read and validate a model bundle, without importing torch.

A bundle is a directory, local or at a URL, with `model.json` and `weights.safetensors`. A bundle
trained with adapters may also contain its pretrained weights as `base.safetensors`. A `bundle_url`
of None selects the default model.
"""

import hashlib
import json
from pathlib import Path

from pydantic import ValidationError

from splusdist.core.errors import InputError, UnsupportedFormatError, check_format_version
from splusdist.models import hub
from splusdist.models.config import FORMAT_VERSION, HubWeights, ModelConfig, format_validation_error
from splusdist.storage.filesystems import open_filesystem

CONFIG_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
BASE_WEIGHTS_FILE = "base.safetensors"
DEFAULT_BUNDLE_DIRECTORY = Path(__file__).with_name("default")
# The runs of release 0.1 have no copy of its default model.
BUILT_IN_BUNDLE_DIRECTORIES = DEFAULT_BUNDLE_DIRECTORY, Path(__file__).with_name("default_0_1")


def validate_bundle(bundle_url: str | None) -> ModelConfig:
    """Return the bundle's configuration after verifying the checksums of all its weights.

    Base weights that are neither in the bundle nor cached are downloaded.
    """
    config = read_config(bundle_url)
    read_weights(bundle_url, config)
    if config.base:
        read_base_weights(bundle_url, config.base)
    return config


def read_files(bundle_url: str | None) -> dict[str, bytes]:
    """Read every file that inference needs, by name. A copy of them needs no model hub."""
    config = read_config(bundle_url)
    files = {BASE_WEIGHTS_FILE: read_base_weights(bundle_url, config.base)} if config.base else {}
    return files | {
        WEIGHTS_FILE: read_weights(bundle_url, config),
        CONFIG_FILE: _read_file(bundle_url, CONFIG_FILE),
    }


def resolve_url(bundle_url: str | None) -> str:
    """Return `bundle_url`, or the default model's directory for None."""
    return bundle_url or str(DEFAULT_BUNDLE_DIRECTORY)


def read_config(bundle_url: str | None) -> ModelConfig:
    """Read and validate `model.json`, without reading the weights."""
    config_url = f"{resolve_url(bundle_url)}/{CONFIG_FILE}"
    try:
        fields = json.loads(_read_file(bundle_url, CONFIG_FILE))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{config_url} is not JSON: {error}") from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int):
        check_format_version(config_url, version, FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UnsupportedFormatError(
            f"{config_url} is not a model bundle's configuration: its format is {version!r}."
        )
    try:
        return ModelConfig.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{config_url} is not valid: {format_validation_error(error)}") from error


def read_weights(bundle_url: str | None, config: ModelConfig) -> bytes:
    """Read the trained weights and verify their checksum."""
    return _read_verified_file(bundle_url, WEIGHTS_FILE, config.weights_sha256)


def read_base_weights(bundle_url: str | None, base: HubWeights) -> bytes:
    """Read the pretrained weights from the bundle if it contains them, else from the hub."""
    filesystem, directory = open_filesystem(resolve_url(bundle_url))
    if filesystem.exists(f"{directory}/{BASE_WEIGHTS_FILE}"):
        return _read_verified_file(bundle_url, BASE_WEIGHTS_FILE, base.sha256)
    return hub.fetch_weights(base).read_bytes()


def _read_verified_file(bundle_url: str | None, file_name: str, expected_sha256: str) -> bytes:
    content = _read_file(bundle_url, file_name)
    if hashlib.sha256(content).hexdigest() != expected_sha256:
        raise InputError(
            f"{resolve_url(bundle_url)}/{file_name} does not match the SHA-256 in {CONFIG_FILE}: "
            "it is corrupt, or belongs to another model."
        )
    return content


def _read_file(bundle_url: str | None, file_name: str) -> bytes:
    filesystem, directory = open_filesystem(resolve_url(bundle_url))
    try:
        return filesystem.cat_file(f"{directory}/{file_name}")
    except OSError as error:
        raise InputError(
            f"{resolve_url(bundle_url)} is not a model bundle: its {file_name} cannot be read "
            f"({error.strerror or error})."
        ) from error
