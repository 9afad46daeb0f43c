import json
import shutil
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

from splusdist.core.errors import InputError
from splusdist.models import bundle, hub, weights
from splusdist.models.config import Preprocessing

ADAPTER_BUNDLE = str(bundle.BUILT_IN_BUNDLE_DIRECTORIES[1])


@pytest.fixture
def bundle_copy(tmp_path):
    return Path(shutil.copytree(bundle.DEFAULT_BUNDLE_DIRECTORY, tmp_path / "copy"))


def edit_config(directory, modify_fields):
    fields = json.loads((directory / bundle.CONFIG_FILE).read_text())
    modify_fields(fields)
    (directory / bundle.CONFIG_FILE).write_text(json.dumps(fields))
    return str(directory)


def test_default_model_is_small_and_validates_without_torch():
    assert sum(path.stat().st_size for path in bundle.DEFAULT_BUNDLE_DIRECTORY.iterdir()) < 25e6
    code = (
        "import sys, splusdist.models.bundle as b; config = b.validate_bundle(None);"
        "assert config.classes == ('early', 'spiral') and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_model_key_depends_only_on_fields_that_affect_output(bundle_copy):
    key = bundle.read_config(None).key
    assert (
        bundle.validate_bundle(
            edit_config(bundle_copy, lambda fields: fields.update(name="other", metrics={}))
        ).key
        == key
    )
    assert (
        bundle.validate_bundle(
            edit_config(bundle_copy, lambda fields: fields["preprocessing"].update(size=48))
        ).key
        != key
    )


def test_bundle_loads_from_url():
    fsspec.filesystem("memory").put(
        str(bundle.DEFAULT_BUNDLE_DIRECTORY), "/models/here", recursive=True
    )
    config = bundle.validate_bundle("memory://models/here")
    assert weights.load_network("memory://models/here", config).head.out_features == 45


@pytest.mark.parametrize(
    ("modify_fields", "message"),
    [
        (lambda fields: fields.update(format=3), "format 2"),
        (lambda fields: fields.update(format=0), "its format is 0"),
        (lambda fields: fields.pop("format"), "its format is None"),
        (lambda fields: fields.update(weights_sha256="0"), "belongs to another model"),
        (lambda fields: fields.update(classes=["a b", "c"]), "classes"),
        (lambda fields: fields["heads"]["questions"][1].update(parent="vote_9_1"), "parent"),
        (lambda fields: fields["heads"]["consensus"][0].update(vote="other"), "consensus"),
        (lambda fields: fields.update(architecture="vit"), "architecture"),
        (lambda fields: fields["preprocessing"].update(bands=["g", "r", "y"]), "unknown bands y"),
        (lambda fields: fields["preprocessing"].update(bands=["u", "g", "r"]), "g, r and i"),
        (lambda fields: fields["preprocessing"].update(mean=[0, 0]), "1 or 3 values"),
    ],
)
def test_invalid_config_error_names_bundle(bundle_copy, modify_fields, message):
    with pytest.raises(InputError, match=f"copy.*{message}"):
        bundle.validate_bundle(edit_config(bundle_copy, modify_fields))


def test_missing_or_unparsable_bundle_is_rejected(bundle_copy, tmp_path):
    (bundle_copy / bundle.CONFIG_FILE).write_text("{")
    for bundle_url, message in [
        (bundle_copy, "not JSON"),
        (tmp_path / "absent", "absent is not a model bundle"),
    ]:
        with pytest.raises(InputError, match=message):
            bundle.validate_bundle(str(bundle_url))


def test_weights_for_other_bands_are_rejected(make_bundle):
    bundle_url = make_bundle(
        Preprocessing(rendering="clipped", bands=("g", "r"), size=32, field=32)
    )
    edit_config(
        Path(bundle_url), lambda fields: fields["preprocessing"].update(bands=["g", "r", "i"])
    )
    with pytest.raises(InputError, match=r"do not match.*g r i"):
        weights.load_network(bundle_url, bundle.read_config(bundle_url))


def test_pretrained_weights_load_from_directory_by_checksum(tmp_path, monkeypatch):
    cached_path = hub.fetch_weights(bundle.read_config(ADAPTER_BUNDLE).base)
    monkeypatch.setenv(hub.WEIGHTS_DIRECTORY_VARIABLE, str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"some other model")
    with pytest.raises(InputError, match=r"hf download timm/.*SPLUSDIST_WEIGHTS=DIRECTORY"):
        bundle.validate_bundle(ADAPTER_BUNDLE)
    (tmp_path / "matching.safetensors").symlink_to(cached_path)
    assert (
        hub.fetch_weights(bundle.validate_bundle(ADAPTER_BUNDLE).base).name
        == "matching.safetensors"
    )


def test_download_error_explains_offline_setup(monkeypatch):
    def raise_connection_error(*args, **kwargs):
        raise ConnectionError

    monkeypatch.delenv(hub.WEIGHTS_DIRECTORY_VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    with pytest.raises(InputError, match=r"download failed.*SPLUSDIST_WEIGHTS"):
        bundle.validate_bundle(ADAPTER_BUNDLE)


def test_copied_bundle_loads_without_hub(tmp_path, monkeypatch):
    for name, content in bundle.read_files(ADAPTER_BUNDLE).items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(hub, "fetch_weights", None)
    assert (
        weights.load_network(str(tmp_path), bundle.validate_bundle(str(tmp_path))).head.out_features
        == 2
    )
    (tmp_path / bundle.BASE_WEIGHTS_FILE).write_bytes(b"some other model")
    with pytest.raises(InputError, match=r"base\.safetensors does not match"):
        bundle.validate_bundle(str(tmp_path))
