"""Pretrained weights, from the model hub or from the directory in SPLUSDIST_WEIGHTS."""

import hashlib
import os
from pathlib import Path

from splusdist.core.errors import InputError
from splusdist.models.config import HubWeights

WEIGHTS_DIRECTORY_VARIABLE = "SPLUSDIST_WEIGHTS"
WEIGHTS_FILE = "model.safetensors"

_RESNET34 = HubWeights(
    repository="timm/resnet34.a1_in1k",
    revision="0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    sha256="829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2",
)
IMAGENET_WEIGHTS = {
    "convnext_pico": HubWeights(
        repository="timm/convnext_pico.d1_in1k",
        revision="0d879cb0cfd9b851a13f007d3ed170dd049f1476",
        sha256="886829b6326981758d9996f4f18b3ac61c49f259cb9fad37ef1d1e8306b64875",
    ),
    "convnext_tiny": HubWeights(
        repository="timm/convnext_tiny.in12k_ft_in1k",
        revision="aa096f03029c7f0ec052013f64c819b34f8ad790",
        sha256="a1aefa409b513cf209b085424eb3efffe4e4a9f511491bc2c12ea35209e6bb95",
    ),
    "efficientnet_b2": HubWeights(
        repository="timm/efficientnet_b2.ra_in1k",
        revision="3577c4a7d84723645311bb5a9e5086f1b62ec8e2",
        sha256="e9adbcce7e5d5055c571c4cafdcc7f920b6a6ec42e643c49dff1aabe1d5f53c5",
    ),
    "resnet18": HubWeights(
        repository="timm/resnet18.a1_in1k",
        revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet34": _RESNET34,
    "resnet34_fine": _RESNET34,
}


def fetch_weights(weights: HubWeights) -> Path:
    """Return the path of a local file with the SHA-256 of `weights`, downloading it if needed."""
    if directory := os.environ.get(WEIGHTS_DIRECTORY_VARIABLE):
        candidates = sorted(Path(directory).rglob("*.safetensors"))
        reason = f"no file in {directory} ({WEIGHTS_DIRECTORY_VARIABLE}) has their SHA-256"
    else:
        candidates = [_download_weights(weights)]
        reason = f"{candidates[0]} is corrupt; delete it"
    for path in candidates:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == weights.sha256:
                return path
    raise _make_unavailable_error(weights, reason)


def _download_weights(weights: HubWeights) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(weights.repository, WEIGHTS_FILE, revision=weights.revision))
    except Exception as error:  # huggingface_hub propagates its HTTP libraries' exceptions
        reason = f"the download failed ({type(error).__name__})"
        raise _make_unavailable_error(weights, reason) from error


def _make_unavailable_error(weights: HubWeights, reason: str) -> InputError:
    return InputError(
        f"The pretrained weights {weights.repository} are needed, but {reason}. On a host with "
        f"network access, run `hf download {weights.repository} {WEIGHTS_FILE} --revision "
        f"{weights.revision} --local-dir DIRECTORY`, copy DIRECTORY here and set "
        f"{WEIGHTS_DIRECTORY_VARIABLE}=DIRECTORY."
    )
