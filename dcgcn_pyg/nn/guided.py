"""A graph layer in which a question steers the messages."""

# TorchScript and PyG's templates read these annotations, and know only `typing`'s spellings.
# ruff: noqa: F811, RUF013, UP006, UP007, UP035, UP045
# mypy: disable-error-code="assignment, overload-cannot-match"

from typing import TYPE_CHECKING, Any, Optional, Tuple, Union

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, NoneType, OptTensor, PairTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor, softmax
from torch_geometric.utils.sparse import set_sparse_value

from dcgcn_pyg.nn.edges import check_edges, check_index, edge_list, passing_options
from dcgcn_pyg.nn.sparse import used_outputs, weighted_rows
from dcgcn_pyg.nn.vocabulary_axis import VocabularyAxis

if TYPE_CHECKING:
    from typing import overload
else:
    from torch.jit import _overload_method as overload

WEIGHTINGS = ("sigmoid", "softmax")
KEY_WIDTH = 4
OneOrPair = Union[Tensor, PairTensor]  # A pair is for the sources and for the targets.


class GuidedConv(MessagePassing):
    """Moves each node's values along the edges that an instruction asks for. See `docs/layer.md`.

    A graph has an instruction for each of `S` slots, such as its question's words. An instruction weights an
    edge by its types, its features and what its ends have in common. With sigmoid weights, a node can count.

    Args:
        instruction_channels: An instruction's width, or -1 to take it from the first input.
        num_relations: The number of edge types.
        edge_dim: The width of edge features, or -1.
        trait_channels: The width of `traits`, by which two nodes are compared, or -1.
        likenesses: The number of ways in which it learns to compare them.
        weighting: `"sigmoid"`, or `"softmax"` over a node's edges.
        **kwargs: For :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **x:** `[N, S]` or `[N, S, C]`. With one instruction a graph, also `[N, C]`.
        - **edge_index:** `[2, E]` from row 0 to row 1, or a transposed sparse matrix.
        - **instruction:** `[graphs, S, instruction_channels]`. With one slot, `S` may be left out.
        - **batch:** `[N_target]`: each node's graph. One graph needs none.
        - **edge_type:** `[L]`, for each label. By default each edge has one label, and `L` is `E`.
        - **edge_attr:** `[L]` or `[L, edge_dim]`.
        - **label_edge:** `[L]`: each label's edge, where an edge may have several or none.
        - **traits:** `[N, trait_channels]`.
        - **edge_bias:** `[E]` or `[E, S]`, added to the scores before the sigmoid or softmax.
        - **output:** what each target receives, in the shape of `x`; with `return_attention_weights=True`,
          also `(edge_index, alpha)`, with alpha `[E, S]`.

    `x`, `traits`, `batch` and `instruction` may each be a pair (source, target). An edge follows the
    instruction of its target's graph, and the targets' `x` gives only their number.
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
        # Its outputs are for the bias, the likenesses, the types and the features, in this order.
        terms = 1 + self.likenesses + self.num_relations + self.edge_dim
        self.lin_steer = _linear(-1 if self.edge_dim < 0 else instruction_channels, terms)
        self.lin_key = _linear(trait_channels, likenesses * KEY_WIDTH) if trait_channels else None

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for part in filter(None, (self.lin_steer, self.lin_key)):
            if not nn.parameter.is_lazy(part.weight):
                part.in_features = part.weight.size(1)  # A lazy one that was loaded has yet to note it.
                part.reset_parameters()

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        first_type = 1 + self.likenesses
        names = ["lin_steer.weight", "lin_steer.bias"] if self.num_relations else []
        return [VocabularyAxis(name, "relations", start=first_type) for name in names]

    @overload
    def forward(
        self,
        x: OneOrPair,
        edge_index: Adj,
        instruction: OneOrPair,
        batch: Optional[OneOrPair] = None,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        label_edge: OptTensor = None,
        traits: Optional[OneOrPair] = None,
        return_attention_weights: NoneType = None,
        edge_bias: OptTensor = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        x: OneOrPair,
        edge_index: Tensor,
        instruction: OneOrPair,
        batch: Optional[OneOrPair] = None,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        label_edge: OptTensor = None,
        traits: Optional[OneOrPair] = None,
        return_attention_weights: bool = None,
        edge_bias: OptTensor = None,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        pass

    @overload
    def forward(
        self,
        x: OneOrPair,
        edge_index: SparseTensor,
        instruction: OneOrPair,
        batch: Optional[OneOrPair] = None,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        label_edge: OptTensor = None,
        traits: Optional[OneOrPair] = None,
        return_attention_weights: bool = None,
        edge_bias: OptTensor = None,
    ) -> Tuple[Tensor, SparseTensor]:
        pass

    def forward(
        self,
        x: OneOrPair,
        edge_index: Adj,
        instruction: OneOrPair,
        batch: Optional[OneOrPair] = None,
        edge_type: OptTensor = None,
        edge_attr: OptTensor = None,
        label_edge: OptTensor = None,
        traits: Optional[OneOrPair] = None,
        return_attention_weights: Optional[bool] = None,
        edge_bias: OptTensor = None,
    ) -> Union[Tensor, Tuple[Tensor, Tuple[Tensor, Tensor]], Tuple[Tensor, SparseTensor]]:
        edges, values = edge_list(edge_index)
        if edge_attr is None and self.edge_dim != 0:
            edge_attr = values
        if edge_attr is not None:
            edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        (x_source, x_target), words = _pair(x), _pair(instruction)[1]
        words = words.unsqueeze(1) if words.dim() == 2 else words
        if batch is not None:
            graphs = _pair(batch)[1]
        elif words.size(0) == 1:
            graphs = edges.new_zeros(x_target.size(0))
        else:
            raise ValueError(f"instruction is for {words.size(0)} graphs: give batch, the graph of each node")
        size = (x_source.size(0), x_target.size(0))
        ends = None if traits is None else _pair(traits)
        if self.flow == "target_to_source":
            size, ends = (size[1], size[0]), None if ends is None else (ends[1], ends[0])
        if not torch.jit.is_scripting():
            self._check_nodes(x_source, x_target, words, graphs, ends, size)
            check_edges(edges, *size)
            edges = edges.as_tensor() if isinstance(edges, EdgeIndex) else edges
            self._check_labels(edges.size(1), edge_type, edge_attr, label_edge)

        edges = edges.long()
        target = edges[int(self.flow == "source_to_target")]
        graph = graphs.long().index_select(0, target)
        score = self._score(words, graph, self._likeness(ends, edges), edge_type, edge_attr, label_edge)
        if edge_bias is not None:
            edge_bias = edge_bias.unsqueeze(1) if edge_bias.dim() == 1 else edge_bias
            if edge_bias.shape != score.shape and edge_bias.shape != score[:, :1].shape:
                raise ValueError("edge_bias must be [edges] or [edges, slots]")
            score = score + edge_bias
        if self.weighting == "softmax":
            alpha = softmax(score, target, num_nodes=x_target.size(0))
        else:  # Early training opens every edge. The logarithm leaves an open one enough gradient to close.
            positive = score.relu()
            alpha = (score - positive + positive.log1p()).sigmoid()
        # propagate_type: (x: Tensor, alpha: Tensor)
        out = self.propagate(edges, x=x_source, alpha=alpha, size=size)
        out = out.to(torch.promote_types(x_source.dtype, self.lin_steer.weight.dtype))

        if isinstance(return_attention_weights, bool):
            # A scripted overload has one return type, so there `False` returns the weights too.
            if torch.jit.is_scripting() or return_attention_weights:
                if isinstance(edge_index, SparseTensor):
                    return out, edge_index.set_value(alpha, layout="coo")
                elif is_torch_sparse_tensor(edge_index):  # noqa: RET505
                    return out, (set_sparse_value(edge_index, alpha), alpha)
                else:
                    return out, (edge_index, alpha)
            elif not torch.jit.is_scripting():
                return out
            raise AssertionError
        return out

    def _check_nodes(
        self,
        x: Tensor,
        x_target: Tensor,
        instruction: Tensor,
        batch: Tensor,
        traits: Optional[PairTensor],
        size: Tuple[int, int],
    ) -> None:
        if x.dim() not in (2, 3) or instruction.dim() != 3 or instruction.size(1) not in (1, x.size(1)):
            raise ValueError(f"x {list(x.shape)} and instruction {list(instruction.shape)} differ in slots")
        check_index("batch", batch, x_target.size(0), instruction.size(0), "the graphs of instruction")
        _check_given("traits", traits, "trait_channels", self.likenesses)
        if traits is not None and (traits[0].size(0), traits[1].size(0)) != size:
            raise ValueError("traits must have a row for each node, and be a pair where x is one")
        if traits is not None and traits[0].shape[1:] != traits[1].shape[1:]:
            raise ValueError("traits of sources and targets are compared, so they must have the same width")

    def _check_labels(self, edges: int, types: OptTensor, attr: OptTensor, label_edge: OptTensor) -> None:
        _check_given("edge_type", types, "num_relations", self.num_relations)
        _check_given("edge_attr", attr, "edge_dim", self.edge_dim)
        labels = edges if label_edge is None else label_edge.size(0)
        if label_edge is not None:
            check_index("label_edge", label_edge, labels, edges, "the edges of edge_index")
        if types is not None:
            check_index("edge_type", types, labels, self.num_relations, f"num_relations={self.num_relations}")
        if attr is None:
            return
        if self.edge_dim < 0:
            steer, others = self.lin_steer, 1 + self.likenesses + self.num_relations
            is_new = nn.parameter.is_lazy(steer.weight)
            steer.out_features = others + attr.size(1) if is_new else steer.weight.size(0)
            self.edge_dim = steer.out_features - others
        if attr.shape != (labels, self.edge_dim):
            raise ValueError(f"edge_attr must be {[labels, self.edge_dim]}, not {list(attr.shape)}")

    def _score(
        self,
        instruction: Tensor,
        graph: Tensor,
        likeness: Tensor,
        edge_type: OptTensor,
        edge_attr: OptTensor,
        label_edge: OptTensor,
    ) -> Tensor:
        """`[E, S]`: a sum of terms. Each is a number that describes the edge, times a row of a table."""
        edges, first_type = graph.size(0), 1 + self.likenesses
        first_feature = first_type + self.num_relations
        each, first_row = torch.arange(edges, device=graph.device), graph * (first_feature + self.edge_dim)
        labelled = each if label_edge is None else label_edge.long()
        terms, label_row = [(first_row, likeness, each)], first_row.index_select(0, labelled)
        if edge_type is not None:
            terms.append(
                (label_row + first_type + edge_type, likeness.new_ones(labelled.size(0), 1), labelled)
            )
        if edge_attr is not None:
            terms.append((label_row + first_feature, edge_attr, labelled))

        table: OptTensor = None
        if not torch.jit.is_scripting():
            table, terms = used_outputs(self.lin_steer, instruction, terms)
        if table is None:
            table = self.lin_steer(instruction).mT.flatten(0, 1)
        return weighted_rows(table.to(torch.promote_types(table.dtype, torch.float32)), terms, edges)

    def _likeness(self, traits: Optional[PairTensor], edges: Tensor) -> Tensor:
        """`[E, 1 + likenesses]`: a one, for the bias, and the dot products of the ends' keys."""
        ones = torch.ones(edges.size(1), 1, device=edges.device)
        if traits is not None and self.lin_key is not None:
            keys = self.lin_key(traits[0])
            wide = torch.promote_types(keys.dtype, torch.float32)
            keys = keys.to(wide)
            others = keys if traits[1] is traits[0] else self.lin_key(traits[1]).to(wide)
            products = keys.index_select(0, edges[0]) * others.index_select(0, edges[1])
            return torch.cat([ones.to(wide), products.unflatten(1, (-1, self.likenesses)).mean(dim=1)], dim=1)
        return ones

    def message(self, x_j: Tensor, alpha: Tensor) -> Tensor:
        return x_j * (alpha if x_j.dim() == 2 else alpha.unsqueeze(-1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.instruction_channels})"


def _linear(width: int, out_width: int) -> nn.Linear:
    """torch's lazy layer, unlike PyG's, can also be told its output's width late."""
    return nn.LazyLinear(out_width) if width < 0 else nn.Linear(width, out_width)


def _pair(given: OneOrPair) -> PairTensor:
    if isinstance(given, Tensor):
        return given, given
    return given[0], given[1]


def _check_given(name: str, given: object, size: str, built_size: int) -> None:
    if (given is None) != (built_size == 0):
        raise ValueError(f"give {name} exactly when the layer is built with {size}")
