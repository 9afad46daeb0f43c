"""Low-rank adapters (Hu et al. 2022): fine-tune every layer while storing few parameters."""

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear


class LowRankAdapter(nn.Module):
    """A branch parallel to a frozen layer. Adding it to the weight would require that gradient."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        fan_in = weight[0].numel()
        self.up = nn.Parameter(torch.zeros(len(weight), rank))
        # The presets' learning rates were tuned at these scales (convolutions, linear layers).
        scale = 0.5 / rank**0.5 if weight.ndim == 4 else 1 / fan_in**0.5
        self.down = nn.Parameter(torch.randn(rank, fan_in) * scale)


def _add_adapter_output(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    up, down = layer.get_submodule("adapter").parameters()
    if isinstance(layer, nn.Conv2d):
        filters = down.view(-1, *layer.weight.shape[1:])
        bottleneck = conv2d(inputs[0], filters, None, layer.stride, layer.padding)
        return output + conv2d(bottleneck, up[:, :, None, None])
    bottleneck = linear(inputs[0], down).flatten(0, -2)
    return output.flatten(0, -2).addmm(bottleneck, up.T).view(output.shape)


def attach_adapters(encoder: nn.Module, rank: int) -> None:
    """Freeze and adapt each layer whose adapter of `rank` has under half its parameters.

    Depthwise convolutions and the encoder's `frozen_layer_names` are frozen without an adapter:
    their gradients would double the training time on a CPU.
    """
    for name in getattr(encoder, "frozen_layer_names", ()):
        encoder.get_submodule(name).requires_grad_(False)
    for layer in list(encoder.modules()):
        if not (isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad):
            continue
        adapter_size = rank * (len(layer.weight) + layer.weight[0].numel())
        if getattr(layer, "groups", 1) > 1:
            layer.requires_grad_(False)
        elif 2 * adapter_size < layer.weight.numel():
            layer.weight.requires_grad_(False)
            layer.adapter = LowRankAdapter(layer.weight, rank)
            layer.register_forward_hook(_add_adapter_output)


def get_trainable_state(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict without its frozen parameters."""
    return {
        key: tensor.detach()
        for key, tensor in network.state_dict(keep_vars=True).items()
        if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
    }


def export_trained_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the trainable state with bundle keys: `x.weight.up` and `.down` adapt `x.weight`."""
    state = get_trainable_state(network)
    return {key.replace(".adapter.", ".weight."): tensor for key, tensor in state.items()}


def merge_adapters(base: dict[str, Tensor], trained: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict of the equivalent network without adapters.

    Parameters
    ----------
    base
        The pretrained state dict. Its tensors are modified in place, which avoids a copy.
    trained
        The result of `export_trained_weights`.
    """
    merged = base | trained
    adapted_keys = [key.removesuffix(".up") for key in trained if key.endswith(".weight.up")]
    for key in adapted_keys:
        up, down = (merged.pop(f"{key}.{factor}").float() for factor in ("up", "down"))
        merged[key].view(len(up), -1).addmm_(up, down)
    return merged
