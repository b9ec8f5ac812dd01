"""Image encoders, which describe boxes of a photo: a plug-in's, or any of transformers' by id or folder."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.base import IMAGENET_MEAN, IMAGENET_STD, normalized, pool_boxes
from dcgcn_preprocess.encoders.pixel_scaling import (
    PixelScaling,
    are_close,
    corner_colours,
    load_processor,
    measured_scaling,
)
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.siglip import pooled_by_head

_PLAIN_TRANSFORMERS = ("vit", "deit", "dinov2", "clip_vision_model", "siglip_vision_model")


class ImageEncoder:
    """The base class of your own image encoder. Write `feature_map`, and each region's features will be the
    mean of the map under its box.

    You need this only for a network that transformers cannot load. `--extractor` already takes the id or the
    folder of ViT, DeiT, DINOv2, CLIP, SigLIP, Swin, ConvNeXt, ResNet and the like, if it has safetensors
    weights and a `preprocessor_config.json`. Colours are then scaled and ordered as its image processor does
    it, but the whole photo is resized to a square, and never cropped.

    Attributes:
        side: Each photo is resized to a square of this many pixels. The default is 224.
        pretrained.device: The device that your network must run on.

    Example:
        # Save this as mine.py, and give every command `--plugin mine.py`.
        from dcgcn_pyg import ImageEncoder, register_image_encoder

        @register_image_encoder("colours")  # for `--extractor colours`
        class Colours(ImageEncoder):
            side = 32

            def feature_map(self, pixels):
                return pixels
    """

    side = 224

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained

    def feature_map(self, pixels: Tensor) -> Tensor:
        """Turn RGB pixels `[B, 3, side, side]`, from 0 to 1, into features `[B, width, rows, columns]`."""
        raise NotImplementedError

    def describe(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """Return the features `[B, n, width]` of boxes `[B, n, 4]`, which are fractions of the photo."""
        return pool_boxes(self.feature_map(pixels).float(), boxes)

    @cached_property
    def width(self) -> int:
        pixels = torch.zeros(1, 3, self.side, self.side, device=self.pretrained.device)
        with torch.no_grad():
            return self.describe(pixels, pixels.new_tensor([[[0, 0, 1, 1]]])).size(2)


class HubImageEncoder(ImageEncoder):
    """A vision transformer or a convolutional network, alone or as the image half of a model such as CLIP."""

    def __init__(self, pretrained: Pretrained, name: str) -> None:
        from transformers import AutoConfig, ImageProcessingMixin

        super().__init__(pretrained)
        self.name, config = name, pretrained.fetch(AutoConfig.from_pretrained, name, trust_remote_code=False)
        self._config = getattr(config, "vision_config", config)
        try:
            settings = pretrained.fetch(ImageProcessingMixin.get_image_processor_dict, name)[0]
        except InputError as error:
            remedy = "Save the image processor beside the model: it says how pixels are scaled."
            raise InputError(name, "has no preprocessor_config.json", remedy) from error
        is_normalized = settings.get("do_normalize", True)
        self._mean = settings.get("image_mean", IMAGENET_MEAN) if is_normalized else 0.0
        self._deviation = settings.get("image_std", IMAGENET_STD) if is_normalized else 1.0
        cropped = settings.get("crop_size") if settings.get("do_center_crop", True) else None
        self.side = _side(
            cropped or getattr(self._config, "image_size", None) or settings.get("size", self.side)
        )
        self._channels = getattr(self._config, "num_channels", 3)
        self._scaling: PixelScaling | None = None  # None where the mean and the deviation say it all
        if pretrained.follows_settings(name):
            self._scaling = self._own_scaling(settings)
            pretrained.record_reading(name, "pixels" if self._scaling else "")

    def _own_scaling(self, settings: dict[str, Any]) -> PixelScaling | None:
        if self._channels not in (1, 3):
            raise self._refusal(f"it takes {self._channels} channels")
        try:
            processor = load_processor(self.pretrained, self.name, settings)
            scaling = measured_scaling(processor, self._channels, self.side)
        except (ImportError, KeyError, TypeError, ValueError) as error:
            raise self._refusal(str(error)) from error
        colours = corner_colours(self._channels)
        is_plain = are_close(scaling.apply(colours), self._normalized(colours))
        return None if is_plain else scaling

    def _normalized(self, pixels: Tensor) -> Tensor:
        return normalized(pixels, self._mean, self._deviation)

    @cached_property
    def network(self) -> Any:
        from transformers import AutoModel

        network = self.pretrained.network(AutoModel, self.name)
        network = getattr(network, "vision_model", network)
        # Others read their layers' weights, or mix them with convolutions, so they stay in float32.
        is_plain = self._config.model_type in _PLAIN_TRANSFORMERS
        layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.ModuleList)]
        return self.pretrained.placed(network, *layers * is_plain)

    def describe(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        if self._config.model_type != "siglip_vision_model" or not getattr(self.network, "use_head", False):
            return super().describe(pixels, boxes)
        return pooled_by_head(self.network.head, self.feature_map(pixels).flatten(2).mT, boxes)

    def feature_map(self, pixels: Tensor) -> Tensor:
        if self._channels == 1:
            pixels = pixels.mean(dim=1, keepdim=True)
        if self._config.model_type == "vit_mae":
            raise self._refusal("it hides and shuffles patches")
        pixels = self._scaling.apply(pixels) if self._scaling else self._normalized(pixels)
        try:
            states = self.network(pixels).last_hidden_state.float()
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise self._refusal(str(error)) from error
        if states.dim() == 4:
            return states
        side = math.isqrt(states.size(1))  # Class and register tokens come first.
        return states[:, -(side**2) :].mT.unflatten(2, (side, side))

    def _refusal(self, reason: str) -> InputError:
        remedy = "Name one such as facebook/dinov2-small, or wrap yours with register_image_encoder."
        return InputError(f"--extractor {self.name}", f"cannot describe a photo's parts ({reason})", remedy)


def _side(size: Any) -> int:
    """Configurations give a number, a pair or a dict."""
    sides = size.values() if isinstance(size, dict) else size if isinstance(size, list | tuple) else [size]
    return int(min(filter(None, sides)))
