"""From a sample's rows to one vector."""

import torch
from torch import Tensor, nn
from torch_geometric.utils import softmax

from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.linear import Linear


def softmax_mean(x: Tensor, scores: Tensor | None, layout: Layout) -> Tensor:
    """Packed rows `[R, C]` to `[samples, C]`, weighted by the softmax of scores `[R, 1]`, or else equally."""
    samples, scores = len(layout.counts), x.new_zeros(len(x), 1) if scores is None else scores
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    weighted = x * softmax(scores, layout.sample_of_row, num_nodes=samples)
    return weighted.new_zeros(samples, x.size(1)).index_add_(0, layout.sample_of_row, weighted)


class AttentionPooling(nn.Module):
    """A learned weighted mean of packed rows `[R, width]`, projected to `[samples, out_width]`."""

    def __init__(self, width: int, out_width: int, dropout: float) -> None:
        super().__init__()
        self.score = nn.Sequential(
            Linear(width, width), Dropout(dropout, relu=True), Linear(width, 1, bias=False)
        )
        self.project = Linear(width, out_width)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.project(softmax_mean(x, self.score(x), layout))
