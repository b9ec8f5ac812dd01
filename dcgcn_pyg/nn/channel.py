"""One of DC-GCN's two graph channels."""

from torch import Tensor, nn
from torch_geometric import EdgeIndex

from dcgcn_pyg.nn.conv import DCGCNConv


class GraphChannel(nn.ModuleList):
    def __init__(self, width: int, layers: int, backend: str) -> None:
        super().__init__(DCGCNConv(width, backend=backend) for _ in range(layers))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """`x` is `[N, width]` and `edge_index` `[2, E]`, sorted by target."""
        # An EdgeIndex remembers its groupings, so all layers share one sort.
        edges = EdgeIndex(edge_index.contiguous(), sparse_size=(len(x), len(x)), sort_order="col")
        for conv in self:
            x = conv(x, edges)
        return x
