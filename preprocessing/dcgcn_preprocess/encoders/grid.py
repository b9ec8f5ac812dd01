"""A ResNet's last map, with each cell as a region."""

from typing import Any

import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.encoders.base import STRIDE, Found, SingleExtractor, resnet_layers
from dcgcn_preprocess.encoders.pretrained import Pretrained

MODEL = "microsoft/resnet-50"


class GridExtractor(SingleExtractor):
    """ResNet-50's grid of features (2,048 values), which is Co-Attention's 14 x 14 at the default `--size`.
    Its cells do not overlap, so DC-GCN's image graph has no edges.
    """

    def __init__(self, pretrained: Pretrained, options: ExtractorOptions) -> None:
        super().__init__(pretrained)
        if options.regions is not None:
            raise InputError("--regions", "does not apply to a grid", "Set its fineness with --size.")
        self.size = options.size or 448
        self.recipe = self._recipe("grid", 2048, {"model": MODEL, "size": self.size}, MODEL)

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.size, self.size

    def load(self) -> nn.Module:
        from transformers import ResNetModel

        return self.pretrained.network(ResNetModel, MODEL)

    def rounded_layers(self, network: Any) -> list[nn.Module]:
        """In bfloat16, the stem and first stage would triple the error, and no pooling averages it out."""
        return resnet_layers(network.encoder.stages[1:])

    def regions(self, pixels: Tensor) -> Found:
        early_map = self.network.encoder.stages[0](self.network.embedder(pixels))
        with self.mixed_precision():
            feature_map = nn.Sequential(*self.network.encoder.stages[1:])(early_map)
        lines = torch.linspace(0, 1, self.size // STRIDE + 1)
        (y1, x1), (y2, x2) = (torch.meshgrid(side, side, indexing="ij") for side in (lines[:-1], lines[1:]))
        boxes = torch.stack([x1, y1, x2, y2], dim=-1).view(1, -1, 4)
        return feature_map.flatten(2).transpose(1, 2), boxes.expand(len(pixels), -1, -1), [None] * len(pixels)
