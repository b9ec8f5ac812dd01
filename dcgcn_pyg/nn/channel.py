"""One of DC-GCN's two graph channels."""

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex

from dcgcn_pyg.nn.conv import DCGCNConv

FIRST_GATE = 0.1


class GatedLayer(nn.Module):
    """The neighbours' sum joins through a learned gate, and LayerNorm takes the outer ReLU's place."""

    def __init__(self, width: int, edge_dim: int | None, backend: str) -> None:
        super().__init__()
        self.conv = DCGCNConv(width, out_act=None, residual=False, edge_dim=edge_dim, backend=backend)
        self.gate, self.norm = nn.Parameter(torch.full((width,), FIRST_GATE)), nn.LayerNorm(width)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None) -> Tensor:
        return self.norm(x + self.gate * self.conv(x, edge_index, edge_attr))


class GraphChannel(nn.ModuleList):
    def __init__(
        self, width: int, layers: int, edge_dim: int | None = None, *, backend: str, gated: bool
    ) -> None:
        kind = GatedLayer if gated else DCGCNConv
        super().__init__(kind(width, edge_dim=edge_dim, backend=backend) for _ in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """`x` is `[N, width]` and `edge_index` `[2, E]`, sorted by target."""
        # An EdgeIndex remembers its groupings, so all layers share one sort.
        edges = EdgeIndex(edge_index.contiguous(), sparse_size=(len(x), len(x)), sort_order="col")
        for conv in self:
            x = conv(x, edges, edge_attr)
        return x
