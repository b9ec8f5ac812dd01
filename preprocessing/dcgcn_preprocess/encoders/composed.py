"""An extractor of three parts: a detector finds boxes, an image encoder describes them, and a joint encoder
keeps the patches that questions will look at. Only the image encoder is needed.

With a detector, a region's features are the three `RegionParts`, side by side.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice, product

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import (
    DEFAULT_EXTRACTOR,
    IMAGE_ENCODERS,
    JOINT_ENCODERS,
    NONE,
    ExtractorOptions,
    blip,
    owlvit,
    siglip,
)
from dcgcn_preprocess.encoders.base import Extractor, Seen, advice_on_memory, pool_boxes
from dcgcn_preprocess.encoders.boxes import CONFIDENT, WHOLE, tiles
from dcgcn_preprocess.encoders.images import HubImageEncoder, ImageEncoder
from dcgcn_preprocess.encoders.joint import JointEncoder
from dcgcn_preprocess.encoders.pretrained import Pretrained, model_name
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_preprocess.records.region_parts import COLOURS, RegionParts
from dcgcn_preprocess.records.scene import Scene

DETECTED_REGIONS = 64
_COLOUR_SIDE = 64  # Colours are counted on a copy of the photo that has this many pixels a side.
_COLOUR_MARGIN = 0.2  # the share of a box that is left out at each edge when its colours are counted
NO_MATCH = -10.0  # the logit of a tile with any phrase
_OURS = {"owlvit": owlvit.MODEL, "blip": blip.MODEL}


class ComposedExtractor(Extractor):
    """The default. The regions are up to 50 boxes from the OWL-ViT detector, 13 tiles and the whole photo,
    each described by SigLIP and by its colours. BLIP then reads each question with its photo. A photo takes
    0.63 MB, of which 0.45 MB is for BLIP, and a question takes about 11 kB.
    """

    def __init__(self, pretrained: Pretrained, options: ExtractorOptions) -> None:
        super().__init__(pretrained)
        self._name = options.extractor or DEFAULT_EXTRACTOR
        is_default = self._name == DEFAULT_EXTRACTOR
        if options.size:
            raise InputError("--size", f"does not apply to {self._name}, which has its own", "Leave it out.")
        self._settings = {
            "model": siglip.MODEL if is_default else self._name,
            "detector": options.detector or ("owlvit" if is_default else NONE),
            "joint_encoder": options.joint_encoder or ("blip" if is_default else NONE),
        }
        self._settings = {
            key: model_name(_OURS.get(name, name)) for key, name in self._settings.items() if name != NONE
        }
        model, detector, joint = map(self._settings.get, ("model", "detector", "joint_encoder"))
        assert model
        self.detector = owlvit.OwlDetector(pretrained, detector) if detector else None
        self.joint: JointEncoder | None = None
        if joint:
            self.joint = (
                JOINT_ENCODERS[joint](pretrained) if joint in JOINT_ENCODERS else blip.Blip(pretrained, joint)
            )
        self.encoder: ImageEncoder = (
            IMAGE_ENCODERS[model](pretrained)
            if model in IMAGE_ENCODERS
            else HubImageEncoder(pretrained, model)
        )
        self._regions = options.regions or (DETECTED_REGIONS if detector else siglip.TILED_REGIONS)
        if self._regions > siglip.MOST_TILES:
            raise InputError("--regions", "is too many", f"Ask for at most {siglip.MOST_TILES}.")
        # Tiles and the whole photo describe what no detector has a name for, as in a scan.
        count = max(1, min(siglip.TILED_REGIONS, self._regions // 2)) if detector else self._regions
        self.tiles = torch.tensor([*islice(tiles(), count - 1), WHOLE], device=self.device)
        if detector or joint:
            self.advice = "--extractor tiles is about 8 times as fast, and finds no objects."

    @cached_property
    def recipe(self) -> FeatureRecipe:  # type: ignore[override]
        width = self.encoder.width + (COLOURS + self.detector.key_width if self.detector else 0)
        return self._recipe(
            self._name, width, self._settings | {"regions": self._regions}, *self.pretrained.revisions
        )

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.encoder.side, self.encoder.side

    def resized(self, photo: Image.Image) -> dict[int, np.ndarray]:
        """By the side that each part sees."""
        sides = {part.side for part in (self.encoder, self.detector, self.joint) if part}
        return {side: np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC)) for side in sides}

    def load_networks(self) -> None:
        _ = self.encoder.width, self.detector and self.detector.things, getattr(self.joint, "network", None)

    @torch.no_grad()
    def extract(self, photos: Sequence[dict[int, np.ndarray]]) -> list[Seen]:
        def pixels(side: int) -> Tensor:
            return (
                torch.from_numpy(np.stack([each[side] for each in photos]))
                .to(self.device)
                .permute(0, 3, 1, 2)
                / 255
            )

        with advice_on_memory():
            if self.detector:
                seen = self._detected(self.detector, pixels(self.detector.side), pixels(self.encoder.side))
            else:
                features = self.encoder.describe(
                    pixels(self.encoder.side), self.tiles.expand(len(photos), -1, -1)
                )
                seen = [Seen(each, self.tiles.cpu().numpy(), None) for each in features.float().cpu().numpy()]
            if not self.joint:
                return seen
            patches = self.joint.look(pixels(self.joint.side)).float().cpu().numpy()
        return [each._replace(patches=own) for each, own in zip(seen, patches, strict=True)]

    def _detected(self, detector: owlvit.OwlDetector, large: Tensor, small: Tensor) -> list[Seen]:
        """Each photo's detected boxes, then the tiles.

        `large` and `small` are the same photos `[B, 3, side, side]`, for the detector and the image encoder.
        """
        num_tiles = len(self.tiles)
        detections = detector.detect(large, self._regions - num_tiles)
        boxes = [torch.cat([detected_boxes, self.tiles]) for detected_boxes, *_ in detections]
        padded_boxes = torch.nn.utils.rnn.pad_sequence(boxes, batch_first=True)
        appearance = self.encoder.describe(small, padded_boxes).float()
        colour_shares = colours(large, padded_boxes)
        # Every query ends in 1, so a key of zeros that ends in NO_MATCH has that logit with any phrase.
        tile_keys = padded_boxes.new_zeros(num_tiles, detector.key_width)
        tile_keys[:, -1] = NO_MATCH

        seen = []
        for photo, (_, detected_keys, names, scores) in enumerate(detections):
            num_regions = len(boxes[photo])
            parts = RegionParts(
                appearance=appearance[photo, :num_regions],
                colours=colour_shares[photo, :num_regions],
                keys=torch.cat([detected_keys, tile_keys]),
            )
            features = torch.cat(parts, dim=1)
            scene = _confident_scene(names, scores, num_tiles)
            seen.append(Seen(features.cpu().numpy(), boxes[photo].cpu().numpy(), scene))
        return seen


def _confident_scene(names: list[str], scores: np.ndarray, num_tiles: int) -> Scene:
    """The detected regions that the detector is sure of get its name and score. Other regions get none.

    A doubtful name would mislead: on a scan, the best fit may be "clock".
    """
    is_named = np.append(scores >= CONFIDENT, [False] * num_tiles)
    all_names = names + [""] * num_tiles
    all_scores = np.append(scores, [0] * num_tiles)
    kept_names = [name if named else "" for name, named in zip(all_names, is_named, strict=True)]
    return Scene(kept_names, scores=np.where(is_named, all_scores, np.nan))


def colours(pixels: Tensor, boxes: Tensor) -> Tensor:
    """`[B, n, COLOURS]`: the middle of each box, as shares of the points of a 3 x 3 x 3 grid over RGB."""
    small = functional.interpolate(pixels, _COLOUR_SIDE, mode="area")
    points = pixels.new_tensor(list(product((0, 0.5, 1), repeat=3)))[..., None, None]
    shares = (1 - 2 * (small[:, None] - points).abs()).clamp(min=0).prod(dim=2)
    return pool_boxes(shares, boxes.lerp(boxes.roll(2, dims=2), _COLOUR_MARGIN))
