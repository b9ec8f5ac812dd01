"""A batch's scenes as `guided` sees them, and the relations that need no edge. Each is linear in the objects.

Of `Q` scenes the fullest has `N` objects, `V` labels and `K` relations. `sent` `[Q, N, L]` is the object that
each of `L` words names, as a distribution.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.lexicon import Lexicon
from dcgcn_pyg.models.guided_words import NEVER
from dcgcn_pyg.nn.layout import to_device

AS_GOOD = 1.5  # Objects that fit within this many nats of the best compete for a superlative.


class Scenes(NamedTuple):
    no_object: Tensor  # [Q, N, 1]: 0, or NEVER for padding
    has: Tensor  # [Q, N, V]: 1 where the object has the label
    labels: Tensor  # [Q, V]: terms of the lexicon, or 0
    is_name: Tensor  # [Q, V]
    relations: Tensor  # [Q, K]
    relation_slots: Tensor  # [E]: places in `relations.flatten()`
    boxes: Tensor  # [Q, N, 4]: as shares of the image
    ranks: Tensor  # [Q, N, AXES]

    @property
    def centres(self) -> Tensor:
        return (self.boxes[..., :2] + self.boxes[..., 2:]) / 2


def scenes_of(batch: VQABatch, lexicon: Lexicon) -> Scenes:
    sizes = batch.image_sizes.clamp(min=1).repeat(1, 2)[batch.region_batch]
    boxes, is_object = batch.regions.pad(batch.boxes.to(batch.features.dtype) / sizes)
    arrays = lexicon.labels, lexicon.is_name, lexicon.relations, lexicon.relation_slots, lexicon.bearers
    labels, is_name, relations, slots, bearers = (to_device(each, boxes.device) for each in arrays)
    has = boxes.new_zeros(*is_object.shape, labels.size(1)).index_put_(tuple(bearers), boxes.new_ones(()))
    has *= (labels > 0)[:, None]
    no_object = boxes.new_zeros(is_object.shape).masked_fill_(~is_object, NEVER)[..., None]
    return Scenes(no_object, has, labels, is_name, relations, slots, boxes, ranks(boxes, has, is_object))


def ranks(boxes: Tensor, has: Tensor, is_object: Tensor) -> Tensor:
    """`[Q, N, AXES]`: each object's place among the others, with 0 in the middle. Equals share a place.

    The axes are x, y, area, width, height, the distance from their mean, and how common its labels are.
    """
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    count = is_object.sum(dim=1)[:, None, None]
    outwards = (centres - centres.sum(dim=1, keepdim=True) / count).square().sum(dim=2, keepdim=True)
    parts = centres, sizes.prod(dim=2, keepdim=True), sizes, outwards, has @ has.sum(dim=1)[..., None]
    # Rounding must not part equals, such as two objects that are as far from their mean.
    values = (1e5 * torch.cat(parts, dim=2)).round().masked_fill(~is_object[..., None], torch.inf)
    values = values.mT.contiguous()
    ordered = values.sort(dim=2).values
    below, not_above = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return ((below + not_above - count).mT * is_object[..., None]).to(boxes.dtype) / 2


def with_extreme(fit: Tensor, lead: Tensor, sharpness: Tensor | float = 1, most: float = 7) -> Tensor:
    """Scores `[Q, N, L]`. An object loses as much as its `lead` is behind that of the best that fit."""
    is_rival = fit > fit.amax(dim=1, keepdim=True) - AS_GOOD
    best = lead.detach().masked_fill(~is_rival, NEVER).amax(dim=1, keepdim=True)
    return sharpness * fit + (lead - best).clamp(-most, 0)


def sharing(sent: Tensor, has: Tensor, category: Tensor) -> Tensor:
    """The other objects that have the same label of a `category` `[Q, V, L]`. It needs no edge."""
    return (has @ (category * (has.mT @ sent)) - (has @ category) * sent).clamp(0, 1)


def beyond(sent: Tensor, lead: Tensor) -> Tensor:
    """The objects whose `lead` `[Q, N, L]` is greater."""
    return (lead - (sent * lead).sum(dim=1, keepdim=True) - 3).sigmoid()


def near(sent: Tensor, centres: Tensor, falloff: Tensor) -> Tensor:
    """The other objects, by their distance. What is nearest to two objects is between them."""
    middle = centres.mT @ sent
    squared = centres.square().sum(dim=2, keepdim=True) + middle.square().sum(dim=1, keepdim=True)
    distances = (functional.relu(squared - 2 * centres @ middle) + 1e-4).sqrt()
    return (-falloff * distances).exp() * (1 - sent).square()
