"""What extractors share: feeding a network pixels, and pooling its map under boxes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_preprocess.records.scene import Scene

STRIDE = 32  # pixels to a cell of a ResNet's last map
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
Found = tuple[Tensor, Tensor, Sequence[Scene | None]]


class Seen(NamedTuple):
    """What an extractor makes of one photo."""

    features: np.ndarray  # [n, width]
    boxes: np.ndarray  # [n, 4], as fractions
    scene: Scene | None
    patches: np.ndarray | None = None  # [P, C]: a joint encoder's

    def regions(self, image_id: str, size: tuple[int, int], place: str) -> Regions:
        """With the boxes in the pixels of a photo of this size."""
        width, height = size
        boxes = self.boxes * (width, height, width, height)
        return Regions(image_id, self.features, boxes, size, place, self.scene)


class Extractor(ABC):
    recipe: FeatureRecipe
    advice = ""  # on a faster choice

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained, self.device = pretrained, pretrained.device
        self.batch_size = 32 if self.device.type == "cuda" else 4

    def _recipe(self, name: str, width: int, settings: dict[str, Any], *models: str) -> FeatureRecipe:
        revisions = {model: self.pretrained.pin(model) for model in models}
        return FeatureRecipe(name, width, settings, revisions, self.pretrained.precision)

    @abstractmethod
    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that a photo of this size is resized to. A batch has one shape."""

    @abstractmethod
    def resized(self, photo: Image.Image) -> Any:
        """What `extract` takes for an RGB photo. Other threads call it."""

    @abstractmethod
    def load_networks(self) -> None:
        """Until then none is loaded: a command that finds every photo in the cache needs none."""

    @abstractmethod
    def extract(self, photos: Sequence[Any]) -> list[Seen]: ...


class SingleExtractor(Extractor):
    """One network, which sees the photo at one size."""

    @abstractmethod
    def load(self) -> nn.Module:
        """The pretrained network."""

    @abstractmethod
    def regions(self, pixels: Tensor) -> Found:
        """`[B, 3, H, W]` to features `[B, n, width]`, boxes `[B, n, 4]` as fractions, and any names."""

    def rounded_layers(self, network: Any) -> list[nn.Module]:
        """Layers that run only under `mixed_precision`."""
        return resnet_layers(network)

    @cached_property
    def network(self) -> Any:
        network: Any = self.load().eval()
        _fold_batch_norms(network)
        if self.pretrained.precision == "bf16":
            for layer in self.rounded_layers(network):
                layer.to(torch.bfloat16)  # Once, where autocast would do it for every batch.
        return network.to(self.device, memory_format=torch.channels_last)

    def mixed_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.pretrained.precision == "bf16")

    def load_networks(self) -> None:
        _ = self.network

    def resized(self, photo: Image.Image) -> Image.Image:
        return photo.resize(self.input_shape(photo.size), Image.Resampling.BICUBIC, reducing_gap=3.0)

    @torch.no_grad()
    def extract(self, photos: Sequence[Image.Image]) -> list[Seen]:
        pixels = torch.from_numpy(np.stack([np.asarray(photo) for photo in photos])).to(self.device) / 255
        with advice_on_memory():
            features, boxes, scenes = self.regions(
                normalized(pixels.permute(0, 3, 1, 2), IMAGENET_MEAN, IMAGENET_STD)
            )
        return list(map(Seen, features.float().cpu().numpy(), boxes.float().cpu().numpy(), scenes))


def normalized(pixels: Tensor, mean: Sequence[float] | float, deviation: Sequence[float] | float) -> Tensor:
    """`[B, channels, H, W]`, by each channel's mean and deviation."""
    shift, scale = (pixels.new_tensor(each).view(-1, 1, 1)[: pixels.size(1)] for each in (mean, deviation))
    return (pixels - shift) / scale


@contextmanager
def advice_on_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        remedy = "Free the GPU, or use a smaller --size or --device cpu."
        raise InputError("--device", "the GPU ran out of memory", remedy) from error


def resnet_layers(network: nn.Module) -> list[Any]:
    return [layer for layer in network.modules() if hasattr(layer, "normalization")]


def _fold_batch_norms(network: nn.Module) -> None:
    """Make each convolution of a ResNet and its batch norm one convolution."""
    for layer in resnet_layers(network):
        conv, norm = layer.convolution, layer.normalization
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, 1e-5, norm.weight, norm.bias
        )
        layer.normalization = nn.Identity()


def covered_shares(boxes: Tensor, rows: int, columns: int) -> Tensor:
    """The share of each fractional box `[B, n, 4]` that lies in each cell, row by row: `[B, n, cells]`."""

    def cover(start: Tensor, end: Tensor, cells: int) -> Tensor:
        lines = torch.linspace(0, 1, cells + 1, device=boxes.device)
        start = start.clamp(max=1 - 1e-4)
        end = end.maximum(start + 1e-4)  # A box without area takes the cell that it lies in.
        share = (end[..., None].minimum(lines[1:]) - start[..., None].maximum(lines[:-1])).clamp(min=0)
        return share / share.sum(dim=-1, keepdim=True)

    x1, y1, x2, y2 = boxes.unbind(dim=-1)
    return (cover(y1, y2, rows)[..., None] * cover(x1, x2, columns)[..., None, :]).flatten(2)


def pool_boxes(feature_map: Tensor, boxes: Tensor) -> Tensor:
    """The mean of `[B, C, H, W]` under fractional boxes `[B, n, 4]`: `[B, n, C]`."""
    return covered_shares(boxes, *feature_map.shape[2:]) @ feature_map.flatten(2).mT
