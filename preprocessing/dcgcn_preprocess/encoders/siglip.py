"""Tiles or DETR's boxes, described by SigLIP."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, linear, scaled_dot_product_attention

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import ExtractorOptions
from dcgcn_preprocess.encoders.base import IMAGENET_MEAN, IMAGENET_STD, Found, SingleExtractor, covered_shares
from dcgcn_preprocess.encoders.boxes import WHOLE, tiles
from dcgcn_preprocess.encoders.detr import DetrExtractor
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.records.scene import Scene

MODEL = "google/siglip-base-patch16-224"
SIDE = 224  # SigLIP was trained on photos squashed to this square.
TILED_REGIONS, MOST_TILES = 14, 1_000  # The first is 2 x 2, 3 x 3 and the whole photo.


class TilesExtractor(SingleExtractor):
    """The regions are a 2 x 2 and a 3 x 3 grid of overlapping tiles and the whole photo, each described by
    SigLIP (768 values). It finds no objects, but it is fast and suits scans. A photo takes 22 kB.

    It uses SigLIP's own pooling head, which here looks only inside the box.
    """

    def __init__(self, pretrained: Pretrained, options: ExtractorOptions) -> None:
        super().__init__(pretrained)
        if options.size not in (None, SIDE):
            raise InputError("--size", f"does not apply to tiles, which see {SIDE} pixels", "Leave it out.")
        if (regions := options.regions or TILED_REGIONS) > MOST_TILES:
            raise InputError(
                "--regions", "asks for tiles smaller than SigLIP's patches", f"Ask for at most {MOST_TILES}."
            )
        self._boxes = torch.tensor([*islice(tiles(), regions - 1), WHOLE])
        self.recipe = self._recipe("tiles", 768, {"model": MODEL, "regions": regions}, MODEL)

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return SIDE, SIDE

    def locate(self, pixels: Tensor) -> tuple[Tensor, Sequence[Scene | None]]:
        """Fractional boxes `[B, n, 4]`, and any names."""
        return self._boxes.to(pixels.device).expand(len(pixels), -1, -1), [None] * len(pixels)

    def load(self) -> nn.Module:
        from transformers import SiglipVisionModel

        return self.pretrained.network(SiglipVisionModel, MODEL)

    def rounded_layers(self, network: Any) -> list[nn.Module]:
        return [layer for layer in network.encoder.modules() if isinstance(layer, nn.Linear)]

    def regions(self, pixels: Tensor) -> Found:
        boxes, scenes = self.locate(pixels)
        square = interpolate(pixels, (SIDE, SIDE), mode="bicubic", antialias=True)
        mean, deviation = (pixels.new_tensor(each).view(3, 1, 1) for each in (IMAGENET_MEAN, IMAGENET_STD))
        with self.mixed_precision():
            patches = self.network.embeddings(2 * (square * deviation + mean) - 1)
            tokens = self.network.post_layernorm(self.network.encoder(patches).last_hidden_state)
        return pooled_by_head(self.network.head, tokens.float(), boxes), boxes, scenes


def pooled_by_head(head: Any, tokens: Tensor, boxes: Tensor) -> Tensor:
    """SigLIP's pooling inside each box: `[B, patches, C]` and fractional boxes `[B, n, 4]` to `[B, n, C]`."""
    side = math.isqrt(tokens.size(1))
    attention = head.attention
    projections = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
    query, key, value = (
        linear(rows, weight, bias).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
        for rows, weight, bias in zip((head.probe, tokens, tokens), *projections, strict=True)
    )
    queries = query.expand(len(tokens), -1, boxes.size(1), -1)
    inside = covered_shares(boxes, side, side).log()[:, None]
    seen = scaled_dot_product_attention(queries, key, value, inside)
    pooled = attention.out_proj(seen.transpose(1, 2).flatten(2))
    return pooled + head.mlp(head.layernorm(pooled))


class SiglipExtractor(TilesExtractor):
    """The regions are up to 15 boxes from the DETR detector and the whole photo, each described by SigLIP
    (768 values). Where DETR finds fewer, as in an X-ray, tiles fill the remaining places.
    """

    def __init__(self, pretrained: Pretrained, options: ExtractorOptions) -> None:
        SingleExtractor.__init__(self, pretrained)
        self.detector = DetrExtractor(pretrained, options)
        settings = self.detector.recipe.settings
        self.recipe = self._recipe("siglip", 768, settings | {"backbone": MODEL}, settings["model"], MODEL)

    def load_networks(self) -> None:
        _ = self.network, self.detector.network

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.detector.input_shape(size)

    def locate(self, pixels: Tensor) -> tuple[Tensor, Sequence[Scene | None]]:
        return self.detector.detect(pixels)[1:]
