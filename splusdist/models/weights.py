"""Save a network to a bundle, and load it from one."""

import hashlib
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from splusdist.core.errors import InputError
from splusdist.models import bundle, hub
from splusdist.models.config import HubWeights, ModelConfig
from splusdist.networks.adapters import export_trained_weights, merge_adapters
from splusdist.networks.network import Network
from splusdist.storage.atomic import write_atomically


def build_network(config: ModelConfig) -> Network:
    """Build the network of `config` with random weights."""
    return Network(
        config.architecture,
        config.preprocessing.channel_count,
        config.dimension,
        config.logit_count,
        config.mirrored,
    )


def load_pretrained_weights(network: Network, weights: HubWeights) -> dict[str, Tensor]:
    """Return ImageNet `weights` as a state dict for the encoder of `network`."""
    pretrained = safetensors.torch.load_file(hub.fetch_weights(weights))
    return network.convert_pretrained_weights(pretrained)


def load_network(bundle_url: str | None, config: ModelConfig) -> Network:
    """Load the bundle's network with its adapters merged: float32, frozen, in `eval` mode."""
    trained = safetensors.torch.load(bundle.read_weights(bundle_url, config))
    pretrained = None
    if config.base:
        pretrained = safetensors.torch.load(bundle.read_base_weights(bundle_url, config.base))
    with torch.device("meta"):  # skips the random initialisation, which is the slowest step
        network = build_network(config)
    try:
        base = network.convert_pretrained_weights(pretrained) if pretrained else {}
        network.load_state_dict(merge_adapters(base, trained), assign=True)
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"The weights in {bundle.resolve_url(bundle_url)} do not match the network in "
            f"{bundle.CONFIG_FILE}: {config.architecture} on {' '.join(config.bands)}."
        ) from error
    return network.float().eval().requires_grad_(False)


def save_weights(bundle_directory: Path, network: Network, config: ModelConfig) -> ModelConfig:
    """Write the trained weights, and return `config` with their checksum, for `save_config`."""
    content = safetensors.torch.save(
        {
            # Half precision is sufficient for filters, but not for a batch norm's variance.
            key: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
            for key, tensor in export_trained_weights(network).items()
        }
    )
    (bundle_directory / bundle.WEIGHTS_FILE).write_bytes(content)
    return config.model_copy(update={"weights_sha256": hashlib.sha256(content).hexdigest()})


def save_config(bundle_directory: Path, config: ModelConfig) -> None:
    """Write `model.json`, whose presence marks the bundle as complete."""
    with write_atomically(bundle_directory / bundle.CONFIG_FILE) as temporary_path:
        temporary_path.write_text(config.model_dump_json(indent=1) + "\n")
