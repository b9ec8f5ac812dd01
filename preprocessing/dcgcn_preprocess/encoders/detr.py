"""DETR's boxes, tiles and the whole photo, each with the mean of the backbone's map under it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import DISTINCT, ExtractorOptions
from dcgcn_preprocess.encoders.base import STRIDE, Found, SingleExtractor, pool_boxes
from dcgcn_preprocess.encoders.boxes import WHOLE, distinct_regions
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.records.scene import Scene

MODEL = "facebook/detr-resnet-50"
QUERIES = 100
MAX_ASPECT = 3.0


class DetrExtractor(SingleExtractor):
    """The same regions as `siglip`, described by DETR's own backbone (2,048 values).

    With `keep_duplicates`, the regions are simply the most confident boxes and the whole photo.
    """

    def __init__(self, pretrained: Pretrained, options: ExtractorOptions) -> None:
        super().__init__(pretrained)
        self.size, self.count = options.size or 320, options.regions or 16
        self._keep_duplicates = options.keep_duplicates
        if self.count > QUERIES + 1:
            raise InputError("--regions", f"DETR gives {QUERIES} boxes", f"Ask for at most {QUERIES + 1}.")
        settings = {"model": MODEL, "size": self.size, "regions": self.count}
        settings |= {} if options.keep_duplicates else {DISTINCT: True}
        self.recipe = self._recipe("detr", 2048, settings, MODEL)

    def input_shape(self, size: tuple[int, int]) -> tuple[int, int]:
        """The area of a square of side `self.size`, at about the photo's own aspect."""
        stretch = math.sqrt(min(max(size[0] / size[1], 1 / MAX_ASPECT), MAX_ASPECT))
        cells = self.size / STRIDE
        return STRIDE * round(cells * stretch), STRIDE * round(cells / stretch)

    def load(self) -> nn.Module:
        from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

        names = self.pretrained.fetch(DetrConfig.get_config_dict, MODEL)[0]["id2label"]
        # The checkpoint asks for timm, which needs torchvision. transformers' own ResNet is the same network.
        config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), id2label=names)
        return self.pretrained.network(
            DetrForObjectDetection, MODEL, config=config, key_mapping=_resnet_names()
        )

    def regions(self, pixels: Tensor) -> Found:
        feature_map, boxes, scenes = self.detect(pixels)
        return pool_boxes(feature_map.float(), boxes), boxes, scenes

    def detect(self, pixels: Tensor) -> Found:
        """As `regions`, with the backbone's map in place of the features."""
        maps: list[Tensor] = []
        detr = self.network.model
        hook = detr.input_projection.register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
        with hook, self.mixed_precision():
            decoded = detr(pixels).last_hidden_state.float()
        # The heads run in float32: bfloat16 would round a box to a 256th of the photo.
        confidence, classes = (
            self.network.class_labels_classifier(decoded).softmax(dim=-1)[..., :-1].max(dim=-1)
        )
        scores, best = confidence.sort(descending=True, stable=True)
        centre, extent = (
            self.network.bbox_predictor(decoded).sigmoid().take_along_dim(best[..., None], 1).split(2, -1)
        )
        found = torch.cat([centre - extent / 2, centre + extent / 2], dim=-1).clamp(0, 1)
        names = [
            [self.network.config.id2label[number] for number in own]
            for own in classes.gather(1, best).tolist()
        ]
        boxes, scenes = zip(*map(self._chosen, found.cpu().numpy(), names, scores.cpu().numpy()), strict=True)
        return maps[0], found.new_tensor(np.stack(boxes)), scenes

    def _chosen(self, boxes: np.ndarray, names: list[str], scores: np.ndarray) -> tuple[np.ndarray, Scene]:
        if not self._keep_duplicates:
            return distinct_regions(boxes, names, scores, self.count)
        best = slice(self.count - 1)
        return np.vstack([boxes[best], WHOLE]), Scene(
            [*names[best], ""], scores=np.append(scores[best], np.nan)
        )


def _resnet_names() -> dict[str, str]:
    """From timm's names for a ResNet-50's weights to transformers'."""
    names = {r"model\.conv1\.": "model.embedder.embedder.convolution."}
    names[r"model\.bn1\."] = "model.embedder.embedder.normalization."
    for stage in range(4):
        old, new = rf"model\.layer{stage + 1}\.(\d+)\.", rf"model.encoder.stages.{stage}.layers.\1."
        names[old + r"downsample\.0\."] = new + "shortcut.convolution."
        names[old + r"downsample\.1\."] = new + "shortcut.normalization."
        for layer in range(3):
            names[old + rf"conv{layer + 1}\."] = new + f"layer.{layer}.convolution."
            names[old + rf"bn{layer + 1}\."] = new + f"layer.{layer}.normalization."
    return names
