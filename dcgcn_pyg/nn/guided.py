"""A graph layer in which a question steers the messages."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor
from torch_geometric.utils import softmax

from dcgcn_pyg.nn.edges import check_edges, check_index, passing_options
from dcgcn_pyg.nn.kernels.operands import accumulator_dtype
from dcgcn_pyg.nn.sparse import weighted_rows

WEIGHTINGS = ("sigmoid", "softmax")
KEY_WIDTH = 4


class GuidedConv(MessagePassing):
    """Moves each node's values along the edges that an instruction asks for. See `docs/layer.md`.

    A graph has an instruction for each of `S` slots, such as its question's words. An instruction weights an
    edge by its types, its features and what its ends have in common. With sigmoid weights, a node can count.

    Args:
        instruction_channels: An instruction's width.
        num_relations: The number of edge types.
        edge_dim: The width of edge features.
        trait_channels: The width of `traits`, by which two nodes are compared.
        likenesses: The number of ways in which it learns to compare them.
        weighting: `"sigmoid"`, or `"softmax"` over a node's edges.
        **kwargs: For :class:`torch_geometric.nn.conv.MessagePassing`.
    """

    def __init__(
        self,
        instruction_channels: int,
        *,
        num_relations: int | None = None,
        edge_dim: int | None = None,
        trait_channels: int | None = None,
        likenesses: int = 8,
        weighting: str = "sigmoid",
        **kwargs: Any,
    ) -> None:
        super().__init__(**passing_options(kwargs))
        if weighting not in WEIGHTINGS:
            raise ValueError(f"weighting must be one of {WEIGHTINGS}, not {weighting!r}")
        self.instruction_channels, self.weighting = instruction_channels, weighting
        self.num_relations, self.edge_dim = num_relations or 0, edge_dim or 0
        self.likenesses = likenesses if trait_channels else 0
        self._terms = [1 + self.likenesses, self.num_relations, self.edge_dim]
        self.lin_steer = nn.Linear(instruction_channels, sum(self._terms))
        self.lin_key = nn.Linear(trait_channels, likenesses * KEY_WIDTH) if trait_channels else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for part in filter(None, (self.lin_steer, self.lin_key)):
            part.reset_parameters()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        instruction: Tensor,
        batch: OptTensor = None,
        *,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        label_edge: OptTensor = None,
        traits: OptTensor = None,
        return_attention_weights: bool = False,
    ) -> Any:
        """Returns what each node receives, in the shape of `x`, and if asked `(edge_index, alpha [E, S])`.

        Args:
            x: `[N, S]` or `[N, S, C]`. With one instruction a graph, also `[N, C]`.
            edge_index: `[2, E]`, from row 0 to row 1.
            instruction: `[graphs, S, instruction_channels]`. With one slot, `S` may be left out.
            batch: `[N]`: each node's graph. Default: there is one.
            edge_type: `[L]`, for each label. By default each edge has one label, and `L` is `E`.
            edge_attr: `[L, edge_dim]`.
            label_edge: `[L]`: each label's edge, where an edge may have several or none.
            traits: `[N, trait_channels]`.
        """
        instruction = instruction[:, None] if instruction.dim() == 2 else instruction
        if x.dim() not in (2, 3) or instruction.dim() != 3 or instruction.size(1) not in (1, x.size(1)):
            raise ValueError(f"x {list(x.shape)} and instruction {list(instruction.shape)} differ in slots")
        for name, given, size, is_built in (
            ("edge_type", edge_type, "num_relations", self.num_relations),
            ("edge_attr", edge_attr, "edge_dim", self.edge_dim),
            ("traits", traits, "trait_channels", self.likenesses),
        ):
            if (given is None) == bool(is_built):
                raise ValueError(f"give {name} exactly when the layer is built with {size}")
        if traits is not None and len(traits) != len(x):
            raise ValueError("traits must have a row for each node")
        check_edges(edge_index, len(x), len(x))
        edges = (edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index).long()
        batch = edges.new_zeros(len(x)) if batch is None else batch
        check_index("batch", batch, len(x), len(instruction), f"{len(instruction)} graphs")
        target = edges[int(self.flow == "source_to_target")]

        # A score is a sum of terms. Each is a number that describes the edge, times a row of this table.
        table = self.lin_steer(instruction).mT.flatten(0, 1)
        table = table.to(accumulator_dtype(table))
        first_row, each = batch.long()[target] * sum(self._terms), torch.arange(len(target), device=x.device)
        terms = [(each, first_row, self._likeness(traits, edges, table))]
        label_edge = each if label_edge is None else label_edge
        check_index("label_edge", label_edge, len(label_edge), len(each), f"{len(each)} edges")
        labels, first_row = len(label_edge), first_row[label_edge] + self._terms[0]
        if edge_type is not None:
            check_index(
                "edge_type", edge_type, labels, self.num_relations, f"num_relations={self.num_relations}"
            )
            terms.append((label_edge, first_row + edge_type, table.new_ones(labels, 1)))
        if edge_attr is not None:
            if edge_attr.shape != (labels, self.edge_dim):
                raise ValueError(f"edge_attr must be {[labels, self.edge_dim]}, not {list(edge_attr.shape)}")
            terms.append((label_edge, first_row + self.num_relations, edge_attr.to(table.dtype)))
        score: Any = sum(
            weighted_rows(table, rows, values, to.long(), len(each)) for to, rows, values in terms
        )

        if self.weighting == "softmax":
            alpha = softmax(score, target, num_nodes=len(x))
        else:  # Early training opens every edge. The logarithm leaves an open one enough gradient to close.
            alpha = torch.where(score > 0, score.relu().log1p(), score).sigmoid()
        out = self.propagate(edges, x=x, alpha=alpha)
        return (out, (edge_index, alpha)) if return_attention_weights else out

    def _likeness(self, traits: OptTensor, edges: Tensor, like: Tensor) -> Tensor:
        """`[E, 1 + likenesses]`: a one, for the bias, and the dot products of the ends' keys."""
        ones = like.new_ones(edges.size(1), 1)
        if traits is None or self.lin_key is None:
            return ones
        keys = self.lin_key(traits).to(like.dtype)
        products = keys.index_select(0, edges[0]) * keys.index_select(0, edges[1])
        return torch.cat([ones, products.unflatten(1, (KEY_WIDTH, self.likenesses)).mean(dim=1)], dim=1)

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return x_j * (alpha if x_j.dim() == 2 else alpha[..., None])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.instruction_channels})"
