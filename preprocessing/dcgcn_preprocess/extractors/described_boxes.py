"""DETR's boxes, described by a vision transformer."""

import math
from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from dcgcn_preprocess.cache.manifest import FeatureRecipe
from dcgcn_preprocess.extractors.base import IMAGENET_MEAN, IMAGENET_STD, Extractor
from dcgcn_preprocess.extractors.detr import DetrExtractor
from dcgcn_preprocess.extractors.pooling import covered_shares
from dcgcn_preprocess.pretrained import load_pretrained

SIDE = 224  # The photo is squashed to the square that both transformers were trained on.
WIDTH = 768


class DescribedBoxes(Extractor):
    name: str
    backbone: str

    def __init__(self, device: str, size: int | None, regions: int | None) -> None:
        super().__init__(device)
        self.detector = DetrExtractor(device, size, regions)
        self.recipe = FeatureRecipe(
            self.name, WIDTH, self.detector.recipe.settings | {"backbone": self.backbone}
        )

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.detector.input_shape(size)

    def rounded_layers(self, network: Any) -> list[nn.Module]:
        return [layer for layer in network.encoder.modules() if isinstance(layer, nn.Linear)]

    def regions(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        _, boxes = self.detector.regions(pixels)
        with self.mixed_precision():
            tokens = self.tokens(interpolate(pixels, (SIDE, SIDE), mode="bicubic", antialias=True))
        return self.describe(tokens.float(), boxes), boxes

    @abstractmethod
    def tokens(self, pixels: Tensor) -> Tensor:
        """`[B, 3, SIDE, SIDE]` to the last layer's `[B, tokens, C]`."""

    @abstractmethod
    def describe(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        """`[B, n, WIDTH]` for fractional boxes `[B, n, 4]`."""


class SiglipExtractor(DescribedBoxes):
    """SigLIP's own pooling head, looking only inside the box. The whole photo gets its usual embedding."""

    name, backbone = "siglip", "google/siglip-base-patch16-224"

    def load(self) -> nn.Module:
        from transformers import SiglipVisionModel

        return load_pretrained(SiglipVisionModel, self.backbone)

    def tokens(self, pixels: Tensor) -> Tensor:
        mean, deviation = (
            pixels.new_tensor(values).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD)
        )
        patches = self.network.embeddings(2 * (pixels * deviation + mean) - 1)
        return self.network.post_layernorm(self.network.encoder(patches).last_hidden_state)

    def describe(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        head, side = self.network.head, math.isqrt(tokens.size(1))
        attention = head.attention
        projections = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        query, key, value = (
            nn.functional.linear(rows, weight, bias).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
            for rows, weight, bias in zip((head.probe, tokens, tokens), *projections, strict=True)
        )
        queries = query.expand(len(tokens), -1, boxes.size(1), -1)
        seen = scaled_dot_product_attention(
            queries, key, value, covered_shares(boxes, side, side).log()[:, None]
        )
        pooled = attention.out_proj(seen.transpose(1, 2).flatten(2))
        return pooled + head.mlp(head.layernorm(pooled))


class DinoExtractor(DescribedBoxes):
    """The mean of DINOv2's patches under the box, and beside it the class token of the whole photo."""

    name, backbone = "dinov2", "facebook/dinov2-small"

    def load(self) -> nn.Module:
        from transformers import Dinov2Model

        return load_pretrained(Dinov2Model, self.backbone)

    def tokens(self, pixels: Tensor) -> Tensor:
        return self.network(pixels).last_hidden_state

    def describe(self, tokens: Tensor, boxes: Tensor) -> Tensor:
        side = math.isqrt(tokens.size(1) - 1)
        pooled = covered_shares(boxes, side, side) @ tokens[:, 1:]
        return torch.cat([pooled, tokens[:, :1].expand_as(pooled)], dim=2)
