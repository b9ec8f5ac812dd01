"""Edge features of the image graph, which DC-GCN's text names and its equations leave out."""

import math

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.linear import Linear

SPATIAL_CLASSES = 11
RELATEDNESS_WIDTH = 64


def spatial_classes(boxes: Tensor, edge_index: Tensor) -> Tensor:
    """The classes of Yao et al. (2018), one-hot `[E, 11]`, from boxes `[R, 4]`.

    In order: the source contains the target; the target contains the source; IoU is at least a half; and the
    eight directions from the source's centre to the target's, clockwise in the picture from the right.
    """
    (low_i, high_i), (low_j, high_j) = (boxes.index_select(0, ends).split(2, dim=1) for ends in edge_index)
    shared = (high_i.minimum(high_j) - low_i.maximum(low_j)).clamp(min=0).prod(dim=1)
    union = (high_i - low_i).prod(dim=1) + (high_j - low_j).prod(dim=1) - shared
    right, down = (low_j + high_j - low_i - high_i).double().unbind(dim=1)
    classes = 3 + (torch.atan2(down, right) / (math.pi / 4)).floor().long() % 8
    classes = classes.masked_fill((2 * shared >= union) & (shared > 0), 2)
    classes = classes.masked_fill(((low_j <= low_i) & (high_i <= high_j)).all(dim=1), 1)
    classes = classes.masked_fill(((low_i <= low_j) & (high_j <= high_i)).all(dim=1), 0)
    return classes[:, None] == torch.arange(SPATIAL_CLASSES, device=boxes.device)


class Relatedness(nn.Module):
    """Each region goes through an MLP, and an edge gets the scaled sum of its two ends' product: `[E, 1]`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, RELATEDNESS_WIDTH))

    def forward(self, regions: Tensor, edge_index: Tensor) -> Tensor:
        sources, targets = map(self.mlp(regions).index_select, (0, 0), edge_index)
        return (sources * targets).sum(dim=1, keepdim=True) / math.sqrt(RELATEDNESS_WIDTH)
