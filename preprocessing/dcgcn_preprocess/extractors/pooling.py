"""What lies under a box in a map of cells."""

import torch
from torch import Tensor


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
