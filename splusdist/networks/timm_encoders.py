"""timm's ResNet, EfficientNet and ConvNeXt as encoders.

Importing timm takes about 2 s and 200 MB, so only `network.build_encoder` imports this module.
"""

from typing import Any

import timm
import torch
from timm.layers import DropPath
from torch import Tensor, nn

STOCHASTIC_DEPTH_RATE = 0.05  # per ConvNeXt block and training image (Huang et al. 2016)
INITIAL_LAYER_SCALE = 1e-6  # of a ConvNeXt block
EFFICIENTNET_MIDDLE_STAGE_COUNT = 5  # the stages up to 1/16 resolution


class TimmEncoder(nn.Module):
    """Map (n, channel, y, x) images to middle and last feature maps, at 1/16 and 1/32 resolution.

    The encoder owns the timm model's layers directly, so its state-dict keys are timm's.
    """

    stem_name: str  # the first convolution
    frozen_layer_names: tuple[str, ...] = ()  # layers that get no adapters and are not fine-tuned
    mixes_last_maps = False  # whether each cell of the last maps depends on the whole image
    middle_width: int  # channels of the middle maps
    width: int  # channels of the last maps

    def __init__(self, model_name: str, channel_count: int, **model_options: Any) -> None:
        super().__init__()
        device = torch.empty(0).device  # `meta` while a bundle is loaded
        with torch.device("meta"):
            model: Any = timm.create_model(
                model_name, in_chans=channel_count, num_classes=0, **model_options
            )
        for name, layer in model.named_children():
            self.add_module(name, layer)
        self.middle_width, self.width = (info["num_chs"] for info in model.feature_info[-2:])
        if device.type != "meta":
            # The presets were tuned with torch's default initialisation, which timm replaces.
            for layer in self.to_empty(device=device).modules():
                if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d | nn.LayerNorm):
                    layer.reset_parameters()


class ResNetEncoder(TimmEncoder):
    """ResNet (He et al. 2016).

    With `has_fine_stem`, the stem has stride 1 and no max-pool, as in Gondhalekar et al. (2024).
    This preserves the detail of small stamps and makes the feature maps four times as wide.
    """

    stem_name = "conv1"
    conv1: nn.Conv2d
    bn1: nn.Module
    act1: nn.Module
    maxpool: nn.Module
    layer1: nn.Sequential
    layer2: nn.Sequential
    layer3: nn.Sequential
    layer4: nn.Sequential

    def __init__(self, model_name: str, channel_count: int, has_fine_stem: bool = False) -> None:
        super().__init__(model_name, channel_count)
        if has_fine_stem:
            self.conv1.stride = (1, 1)
            self.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stem_maps = self.maxpool(self.act1(self.bn1(self.conv1(images))))
        middle_maps = self.layer3(self.layer2(self.layer1(stem_maps)))
        return middle_maps, self.layer4(middle_maps)


class EfficientNetEncoder(TimmEncoder):
    """EfficientNet (Tan & Le 2019). timm's batch norms include the activation."""

    stem_name = "conv_stem"
    conv_stem: nn.Conv2d
    bn1: nn.Module
    blocks: nn.Sequential
    conv_head: nn.Conv2d
    bn2: nn.Module

    def __init__(self, model_name: str, channel_count: int) -> None:
        super().__init__(model_name, channel_count)
        self.width = self.conv_head.out_channels

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        stem_maps = self.bn1(self.conv_stem(images))
        middle_maps = self.blocks[:EFFICIENTNET_MIDDLE_STAGE_COUNT](stem_maps)
        last_maps = self.blocks[EFFICIENTNET_MIDDLE_STAGE_COUNT:](middle_maps)
        return middle_maps, self.bn2(self.conv_head(last_maps))


class ConvNeXtEncoder(TimmEncoder):
    """ConvNeXt (Liu et al. 2022)."""

    stem_name = "stem.0"
    frozen_layer_names = ("stem", "stages.0")  # generic edge and blob filters
    mixes_last_maps = True  # through its 7 × 7 filters
    stem: nn.Sequential
    stages: nn.Sequential

    def __init__(self, model_name: str, channel_count: int) -> None:
        # Bundles store each block's MLP as linear layers, not as 1 × 1 convolutions.
        super().__init__(model_name, channel_count, conv_mlp=False)
        for stage in self.stages:
            for block in stage.get_submodule("blocks").children():
                nn.init.constant_(block.get_parameter("gamma"), INITIAL_LAYER_SCALE)
                # timm's `drop_path_rate` would increase the rate with depth.
                block.drop_path = DropPath(STOCHASTIC_DEPTH_RATE)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        *early_stages, last_stage = self.stages
        middle_maps = self.stem(images)
        for stage in early_stages:
            middle_maps = stage(middle_maps)
        return middle_maps, self._normalise_maps(last_stage(middle_maps).float())

    def _normalise_maps(self, maps: Tensor) -> Tensor:
        """Apply the head's layer norm before pooling, with the same pooled result as after it."""
        norm = self.get_submodule("head.norm")
        assert isinstance(norm, nn.LayerNorm)
        variance, mean = torch.var_mean(maps.mean((2, 3), True), 1, correction=0, keepdim=True)
        weight, bias = norm.weight[:, None, None], norm.bias[:, None, None]
        return (maps - mean) * (variance + norm.eps).rsqrt() * weight + bias
