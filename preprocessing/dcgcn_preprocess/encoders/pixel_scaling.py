"""What a model's image processor does to colours, measured so that it can be done to a batch on any device.

Its cropping is left out, because boxes may lie anywhere in the photo.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.base import IMAGENET_MEAN, IMAGENET_STD
from dcgcn_preprocess.encoders.pretrained import Pretrained

_SCALING_KEYS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
_KNOWN_STEPS = {"do_rescale", "do_normalize", "do_resize", "do_center_crop", "do_convert_rgb", "do_pad"}
_MIXED_COLOUR = (51, 102, 204)
_TOLERANCE = 1e-3


class PixelScaling(NamedTuple):
    """The network's input is `weight @ colour + bias`, for a colour from 0 to 1."""

    weight: Tensor  # [channels, channels]
    bias: Tensor  # [channels]

    def apply(self, pixels: Tensor) -> Tensor:
        """To `[B, channels, H, W]`."""
        mixed = (self.weight.to(pixels)[..., None, None] * pixels[:, None]).sum(dim=2)
        return mixed + self.bias.to(pixels)[:, None, None]


def corner_colours(channels: int) -> Tensor:
    """`[channels + 1, channels, 1, 1]`: black, then each channel alone. They settle a `PixelScaling`."""
    return torch.cat([torch.zeros(1, channels), torch.eye(channels)])[..., None, None]


def load_processor(pretrained: Pretrained, name: str, settings: dict[str, Any]) -> Any:
    """The model's own, or else a plain one with its settings. ValueError if that would skip a step."""
    from transformers import ViTImageProcessorPil
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    with suppress(ImportError, InputError):  # Some exist only for torchvision, or as the model's own code.
        return pretrained.fetch(
            AutoImageProcessor.from_pretrained, name, backend="pil", trust_remote_code=False
        )
    steps = {key for key, value in settings.items() if key.startswith("do_") and value}
    if unknown := steps - _KNOWN_STEPS:
        raise ValueError(f"its image processor cannot be loaded, and asks for {', '.join(sorted(unknown))}")
    scaling = {key: settings[key] for key in _SCALING_KEYS if key in settings}
    return ViTImageProcessorPil(**{"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD} | scaling)


def measured_scaling(processor: Any, channels: int, side: int) -> PixelScaling:
    """From what the processor makes of flat images. ValueError if no `PixelScaling` does the same."""

    def processed(colour: Tensor) -> Tensor:
        levels = tuple((255 * colour).round().int().flatten().tolist())
        photo = Image.new("RGB", (side, side), levels * 3 if channels == 1 else levels)
        try:
            pixels = np.asarray(processor(photo)["pixel_values"][0])
        except ValueError:  # It has a mean for one channel only.
            pixels = np.asarray(processor(photo.convert("L"))["pixel_values"][0])
        if pixels.ndim != 3:
            raise ValueError("its image processor cuts the photo into pieces")
        return torch.tensor(pixels[:channels, pixels.shape[1] // 2, pixels.shape[2] // 2].tolist()).float()

    black, *others = map(processed, corner_colours(channels))
    scaling = PixelScaling(torch.stack(others, dim=1) - black[:, None], black)
    mixed = torch.tensor(_MIXED_COLOUR[:channels]).view(1, -1, 1, 1) / 255
    if not are_close(scaling.apply(mixed).flatten(), processed(mixed)):
        raise ValueError("its image processor does more to colours than scale and reorder them")
    return scaling


def are_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE)
