"""A batch's scenes as tensors, padded to `N` objects, `V` labels and `K` relations."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg import VQABatch

from .lexicon import Lexicon

NEVER = -1e4  # A score that a softmax or a sigmoid turns into 0. Unlike -inf, it makes no NaN.
# The ways in which objects can be ordered, for "leftmost" or "larger than".
AXES = ("x", "y", "area", "width", "height", "distance from the others' mean", "commonness of its labels")
RANK_RESOLUTION = 1e5  # Values are rounded to its inverse, so that rounding errors do not break ties.


class Scenes(NamedTuple):
    padding: Tensor  # [Q, N, 1]: 0 for an object and NEVER for padding, to be added to scores
    has_label: Tensor  # [Q, N, V]: 1 or 0
    labels: Tensor  # [Q, V]: terms of the lexicon, or 0 for padding
    is_name: Tensor  # [Q, V]
    relations: Tensor  # [Q, K]: terms of the lexicon, or 0 for padding
    edges: Tensor  # [2, E]: each relation's source and target, as places in [Q * N]
    edge_relations: Tensor  # [E]: places in `relations.flatten()`
    boxes: Tensor  # [Q, N, 4]: x1, y1, x2, y2 as shares of the image
    has_box: Tensor  # [Q, N]
    proportions: Tensor  # [Q, 2]: the image's width and height, as shares of the longer
    detector_scores: Tensor  # [Q, N]: 1 for an object without one, and 0 for padding
    ranks: Tensor  # [Q, N, AXES]: see `ranks`
    features: Tensor  # [Q, N, feature_width]

    @property
    def centres(self) -> Tensor:
        """`[Q, N, 2]`."""
        return (self.boxes[..., :2] + self.boxes[..., 2:]) / 2


def scenes_of(batch: VQABatch, lexicon: Lexicon, common_by_name: bool = False) -> Scenes:
    """With `common_by_name`, only its name says how common an object is, and not its attributes too."""
    sizes = batch.image_sizes.clamp(min=1)
    boxes = batch.boxes.to(batch.features.dtype) / sizes.repeat(1, 2)[batch.region_batch]
    boxes, is_object = batch.regions.pad(boxes)

    labels = batch.to_tensor(lexicon.labels)
    has_label = boxes.new_zeros(*is_object.shape, labels.size(1))
    has_label.index_put_(tuple(batch.to_tensor(lexicon.label_owners)), boxes.new_ones(()))
    has_label *= (labels > 0)[:, None]

    is_name = batch.to_tensor(lexicon.is_name)
    places = batch.region_batch * is_object.size(1) + batch.regions.positions
    return Scenes(
        padding=boxes.new_zeros(is_object.shape).masked_fill_(~is_object, NEVER)[..., None],
        has_label=has_label,
        labels=labels,
        is_name=is_name,
        relations=batch.to_tensor(lexicon.relations),
        edges=places[batch.region_edges] if len(lexicon.edge_relations) else places.new_zeros(2, 0),
        edge_relations=batch.to_tensor(lexicon.edge_relations),
        boxes=boxes,
        has_box=boxes.any(dim=2),
        proportions=(sizes / sizes.amax(dim=1, keepdim=True)).to(boxes),
        detector_scores=batch.regions.pad(batch.to_tensor(_detector_scores(batch))[:, None].to(boxes))[0][
            ..., 0
        ],
        ranks=ranks(boxes, has_label * is_name[:, None] if common_by_name else has_label, is_object),
        features=batch.regions.pad(batch.features)[0],
    )


def _detector_scores(batch: VQABatch) -> np.ndarray:
    """`[R]`. The batch gives an empty scene one blank region, which has no label. That one scores 0."""
    if not batch.scenes:
        return np.full(len(batch.boxes), batch.features.size(1) > 0, np.float32)
    return np.nan_to_num(batch.scenes.scores, nan=1) * (batch.scenes.label_counts > 0).astype(np.float32)


def ranks(boxes: Tensor, has_label: Tensor, is_object: Tensor) -> Tensor:
    """`[Q, N, AXES]`: each object's rank in its scene along each axis.

    Ranks are 1 apart and centred on 0, so three objects get -1, 0 and 1. Equal objects share a rank.
    """
    count = is_object.sum(dim=1)[:, None, None]
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sides = boxes[..., 2:] - boxes[..., :2]
    areas = sides.prod(dim=2, keepdim=True)
    from_mean = (centres - centres.sum(dim=1, keepdim=True) / count).square().sum(dim=2, keepdim=True)
    commonness = has_label @ has_label.sum(dim=1)[..., None]
    values = (RANK_RESOLUTION * torch.cat([centres, areas, sides, from_mean, commonness], dim=2)).round()
    values = values.masked_fill(~is_object[..., None], torch.inf).mT.contiguous()

    ordered = values.sort(dim=2).values
    below = torch.searchsorted(ordered, values)
    above = count - torch.searchsorted(ordered, values, right=True)
    return ((below - above).mT * is_object[..., None]).to(boxes.dtype) / 2
