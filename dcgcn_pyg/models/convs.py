"""The graph layers that `--set conv=NAME` chooses from, and a stack of them."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATv2Conv, GINConv, GINEConv

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part, Registry
from dcgcn_pyg.nn.conv import DCGCNConv
from dcgcn_pyg.nn.recorder import Side, current_recording, record_attention

CONVS = Registry("conv", "dcgcn", "gatv2", "gine")
INITIAL_GATE = 0.1  # Small, so that a gated layer's messages change little at the start of training.
TYPE_VECTOR_WIDTH = 16  # The width of an edge type's learned vector, for layers that take no `edge_type`.


def register_conv(name: str) -> Callable[[Part], Part]:
    """Register a graph layer for both of DC-GCN's channels, so that `--set conv=NAME` chooses it.

    Your function takes `(channels, edge_dim)`, and returns a module from `[N, channels]` to `[N, channels]`.
    That module is the whole layer, so add a residual and an activation if you want them. It is called as
    `conv(x, edge_index)`, and also gets `edge_attr` `[E, edge_dim]` unless `edge_dim` is None. If it takes
    `return_attention_weights`, explanations draw its attention.
    """
    return CONVS.register(name)


class Residual(nn.Module):
    """`relu(x + conv(x))`, as in `DCGCNConv`, so that the layers differ only in their messages.

    It has no `forward`: `GraphChannel` calls `conv`, so that it can record the attention, and then `join`.
    """

    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def join(self, x: Tensor, messages: Tensor) -> Tensor:
        return (x + messages).relu()


class Gated(Residual):
    """`LayerNorm(x + gate * conv(x))`, with a learned gate for each channel."""

    def __init__(self, conv: nn.Module, channels: int) -> None:
        if isinstance(conv, Residual):
            conv = conv.conv  # This class's `join` replaces that one's.
        super().__init__(conv)
        self.gate = nn.Parameter(torch.full((channels,), INITIAL_GATE))
        self.norm = nn.LayerNorm(channels)

    def join(self, x: Tensor, messages: Tensor) -> Tensor:
        return self.norm(x + self.gate * messages)


@register_conv("dcgcn")
def _dcgcn(channels: int, edge_dim: int | None, **options: Any) -> nn.Module:
    """`DCGCNConv`, the paper's layer."""
    return DCGCNConv(channels, edge_dim=edge_dim, **options)


@register_conv("gatv2")
def _gatv2(channels: int, edge_dim: int | None) -> nn.Module:
    """PyG's `GATv2Conv` (Brody et al., 2022), with one head and no self-loops, as `relu(x + messages)`."""
    return Residual(GATv2Conv(channels, channels, add_self_loops=False, edge_dim=edge_dim))


@register_conv("gine")
def _gine(channels: int, edge_dim: int | None) -> nn.Module:
    """PyG's `GINEConv` (Hu et al., 2020), or `GINConv` without edge features, as `relu(x + messages)`. It has
    no attention to draw.

    The norm keeps a sum over many neighbours in range.
    """
    mlp = nn.Sequential(
        nn.Linear(channels, channels), nn.LayerNorm(channels), nn.ReLU(), nn.Linear(channels, channels)
    )
    return Residual(GINConv(mlp) if edge_dim is None else GINEConv(mlp, edge_dim=edge_dim))


class GraphChannel(nn.ModuleList):
    """Layers of one kind over the graph of the words or of the regions.

    `DCGCNConv` takes edge types itself. Any other layer finds a learned vector for each edge's type at the
    end of its `edge_attr`.
    """

    def __init__(
        self,
        side: Side,
        layers: int,
        edge_dim: int | None,
        num_types: int,
        *,
        conv: str,
        channels: int,
        backend: str,
        gated: bool,
    ) -> None:
        super().__init__()
        self.side = side
        self.name = conv
        make_layer = CONVS[conv]
        options: dict[str, Any] = {}
        if conv == "dcgcn":
            options = {"backend": backend, "num_relations": num_types or None}
            if gated:  # `Gated` needs the bare messages.
                options |= {"out_act": None, "residual": False}
        elif num_types and layers:
            self.type_vectors = nn.Parameter(torch.randn(num_types, TYPE_VECTOR_WIDTH))
            edge_dim = (edge_dim or 0) + TYPE_VECTOR_WIDTH
        for _ in range(layers):
            layer = make_layer(channels, edge_dim, **options)
            if not isinstance(layer, nn.Module):
                problem = f"its function returned a {type(layer).__name__}"
                raise InputError(f"conv {conv!r}", problem, "Return a torch.nn.Module.")
            self.append(Gated(layer, channels) if gated else layer)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor | None = None, edge_type: Tensor | None = None
    ) -> Tensor:
        """`x` is `[N, channels]` and `edge_index` `[2, E]`, sorted by target."""
        if edge_type is not None and hasattr(self, "type_vectors"):
            type_vectors = self.type_vectors.index_select(0, edge_type)
            edge_attr = type_vectors if edge_attr is None else torch.cat([edge_attr, type_vectors], dim=1)
            edge_type = None
        # An EdgeIndex remembers its groupings, so all layers share one sort. Apple's mps lacks its operators.
        if self.name == "dcgcn" and not x.is_mps:
            edge_index = EdgeIndex(edge_index.contiguous(), sparse_size=(len(x), len(x)), sort_order="col")
        for layer in self:
            if isinstance(layer, Residual):
                messages = self._convolve(layer.conv, x, edge_index, edge_attr, edge_type)
                x = layer.join(x, messages)
            else:
                x = self._convolve(layer, x, edge_index, edge_attr, edge_type)
        return x

    def _convolve(
        self,
        conv: nn.Module,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None,
        edge_type: Tensor | None,
    ) -> Tensor:
        """Call one layer, record its attention if an explanation is being made, and check its output."""
        # A user's layer may not take `edge_attr` or `edge_type`, so neither is passed as None.
        arguments = (x, edge_index) if edge_attr is None else (x, edge_index, edge_attr)
        keywords = {} if edge_type is None else {"edge_type": edge_type}
        if current_recording() and "return_attention_weights" in inspect.signature(conv.forward).parameters:
            out, (edges, weights) = conv(*arguments, **keywords, return_attention_weights=True)
            if isinstance(edges, EdgeIndex):
                edges = edges.as_tensor()
            record_attention("graph", weights, self.side, edge_index=edges)
        else:
            out = conv(*arguments, **keywords)
        if not isinstance(out, Tensor) or out.shape != x.shape:
            found = f"shape {list(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"
            remedy = f"Return the shape of its input, here {list(x.shape)}."
            raise InputError(f"conv {self.name!r}", f"returned {found}", remedy)
        return out
