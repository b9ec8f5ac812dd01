"""DC-GCN's graph convolution."""

# TorchScript and PyG's templates read these annotations, and know only `typing`'s spellings.
# ruff: noqa: F811, RUF013, SIM102, UP006, UP007, UP035, UP045
# mypy: disable-error-code="assignment, overload-cannot-match"

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Optional, Tuple, Union

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, MessagePassing
from torch_geometric.nn.inits import glorot, reset
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, NoneType, OptTensor, PairTensor, SparseTensor
from torch_geometric.utils import is_torch_sparse_tensor, softmax
from torch_geometric.utils.sparse import set_sparse_value

from dcgcn_pyg.nn import fused
from dcgcn_pyg.nn.edges import check_edges, check_index, edge_list, passing_options, sized

if TYPE_CHECKING:
    from typing import overload
else:
    from torch.jit import _overload_method as overload

BACKENDS = ("auto", "fused", "scatter")
FIRST_RELATION_SCALE = 0.5
Activation = str | Callable[[Tensor], Tensor] | None


class DCGCNConv(MessagePassing):
    r"""The graph convolution of `"Aligned Dual Channel Graph Convolutional Network for Visual Question
    Answering" <https://aclanthology.org/2020.acl-main.642/>`_.

    For a target :math:`i` and its sources :math:`j`:

    .. math::
        \alpha_{ij} = \mathrm{softmax}_j \left( \mathbf{w}^\top \mathrm{act}(
            \mathbf{W}_\mathrm{target} \mathbf{x}_i + \mathbf{W}_\mathrm{source} \mathbf{x}_j
            + \mathbf{W}_\mathrm{edge} \mathbf{e}_{ij} + \mathbf{r}_{t(ij)}) \right)

        \mathbf{x}'_i = \mathrm{out\_act} \left(
            \mathbf{x}_i
            + \sum_j \alpha_{ij} (\mathbf{W}_\mathrm{value} \mathbf{x}_j + \mathbf{m}_{t(ij)}) \right)

    No self-loops are added: the residual carries the node itself.

    Args:
        in_channels: The input's width, a pair (source, target), or -1 to take it from the first input.
        out_channels: The output's width, which the heads split. Default: the target's width.
        heads: The number of attention heads.
        act: The activation inside the score: a name, a module or `None`.
        out_act: The activation of the output.
        residual: Whether to add :math:`\mathbf{x}_i`, through `lin_root` where the widths differ.
        dropout: The probability of dropping an attention weight in training.
        edge_dim: The width of edge features, or -1 to take it from the first input.
        num_relations: The number of edge types. Each has an :math:`\mathbf{r}` and an :math:`\mathbf{m}`.
        bias: Whether `lin_target` and `lin_value` have a bias.
        backend: `"scatter"` is plain message passing. `"fused"` is one kernel that holds no tensor of edges
            by channels, and raises where it does not apply. `"auto"` takes it where it is proven faster.
        **kwargs: For :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** `x` `[N, in_channels]`, or a pair `[N_source, ·]` and `[N_target, ·]`; `edge_index`
          `[2, E]` from row 0 to row 1, or a transposed sparse matrix; `edge_attr` `[E]` or `[E, edge_dim]`;
          `edge_type` `[E]`.
        - **output:** `[N_target, out_channels]`; with `return_attention_weights=True`, also
          `(edge_index, alpha)`, with alpha `[E, heads]` in the caller's order.
    """

    trusts_gpu_kernel = False  # Training sets it, once the kernel has passed its check on the GPU at hand.

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int | None = None,
        *,
        heads: int = 1,
        act: Activation = "relu",
        out_act: Activation = "relu",
        residual: bool = True,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        num_relations: int | None = None,
        bias: bool = True,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**passing_options(kwargs))
        source_width, target_width = (
            in_channels if isinstance(in_channels, tuple | list) else [in_channels] * 2
        )
        out_channels = target_width if out_channels is None else out_channels
        if out_channels < 1:
            raise ValueError("out_channels must be positive, and must be given when in_channels is -1")
        if heads < 1 or out_channels % heads:
            raise ValueError(f"heads ({heads}) must divide out_channels ({out_channels})")
        if backend not in BACKENDS:
            raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
        if num_relations is not None and num_relations < 1:
            raise ValueError(f"num_relations must be positive or None, not {num_relations}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be from 0 to 1, not {dropout}")

        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.residual, self.dropout, self.edge_dim, self.backend = residual, float(dropout), edge_dim, backend
        self.act, self.out_act = (
            nn.Identity() if name is None else activation_resolver(name) for name in (act, out_act)
        )
        self.overrides_a_step = any(
            getattr(type(self), step) is not getattr(DCGCNConv, step)
            for step in ("edge_update", "message", "aggregate", "update")
        )
        if backend == "fused" and not fused.sums_at_targets(self):
            raise ValueError('the fused kernel has only the default aggregation and flow: use backend="auto"')

        def linear(width: int, bias: bool = False) -> Linear:
            return Linear(
                width, out_channels, bias=bias, weight_initializer="glorot", bias_initializer="zeros"
            )

        self.lin_target = linear(target_width, bias)
        self.lin_source = linear(source_width)
        self.lin_value = linear(source_width, bias)
        self.lin_edge: Any = None if edge_dim is None else linear(edge_dim)
        self.lin_root = linear(target_width) if residual and target_width != out_channels else None
        self.register_load_state_dict_pre_hook(_drop_needless_root)
        self.att = nn.Parameter(torch.empty(1, heads, out_channels // heads))
        self.num_relations = num_relations
        self.relations: Any = None  # For the score, and for the message.
        if num_relations:
            self.relations = nn.Parameter(torch.empty(2, num_relations, heads, out_channels // heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for part in self.children():
            reset(part)
        glorot(self.att)
        if self.relations is not None:
            nn.init.normal_(self.relations, std=FIRST_RELATION_SCALE)

    @overload
    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: NoneType = None,
        edge_type: OptTensor = None,
    ) -> Tensor:
        pass

    @overload
    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Tensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = None,
        edge_type: OptTensor = None,
    ) -> Tuple[Tensor, Tuple[Tensor, Tensor]]:
        pass

    @overload
    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: SparseTensor,
        edge_attr: OptTensor = None,
        return_attention_weights: bool = None,
        edge_type: OptTensor = None,
    ) -> Tuple[Tensor, SparseTensor]:
        pass

    def forward(
        self,
        x: Union[Tensor, PairTensor],
        edge_index: Adj,
        edge_attr: OptTensor = None,
        return_attention_weights: Optional[bool] = None,
        edge_type: OptTensor = None,
    ) -> Union[Tensor, Tuple[Tensor, Tuple[Tensor, Tensor]], Tuple[Tensor, SparseTensor]]:
        if isinstance(x, Tensor):
            x_source, x_target = x, x
        else:
            x_source, x_target = x[0], x[1]
        edges, values = edge_list(edge_index)
        if edge_attr is None and self.lin_edge is not None:
            edge_attr = values
        out, alpha = self._convolve(x_source, x_target, edges, edge_attr, edge_type)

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

    def _convolve(
        self,
        x_source: Tensor,
        x_target: Tensor,
        edge_index: Tensor,
        edge_attr: OptTensor,
        edge_type: OptTensor,
    ) -> Tuple[Tensor, Tensor]:
        if x_source.dim() != 2 or x_target.dim() != 2:
            raise ValueError("x must be [nodes, channels]")
        if edge_attr is not None:
            if self.lin_edge is None:
                raise ValueError("edge_attr needs a layer built with edge_dim. Give types as edge_type=")
            if edge_attr.size(0) != edge_index.size(1):
                raise ValueError("edge_attr must have a row for each edge")
            edge_attr = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
        if (edge_type is None) != (self.relations is None):
            raise ValueError("give edge_type exactly when the layer is built with num_relations")
        if not torch.jit.is_scripting():
            edge_index = self._prepare(x_source, x_target, edge_index, edge_type)
        if edge_type is not None:
            edge_type = edge_type.long()
        if edge_index.dtype != torch.int64:
            edge_index = edge_index.long()  # torch's scatter sums wrongly over an int32 index.

        by_head = [self.heads, self.out_channels // self.heads]
        target = self.lin_target(x_target).unflatten(1, by_head)
        source = self.lin_source(x_source).unflatten(1, by_head)
        value = self.lin_value(x_source).unflatten(1, by_head)
        out, alpha = self._attend(target, source, value, edge_index, edge_attr, edge_type)
        out = out.flatten(1)
        if self.lin_root is not None:
            out = out + self.lin_root(x_target)
        elif self.residual:
            out = out + x_target
        return self.out_act(out), alpha

    def _prepare(
        self, x_source: Tensor, x_target: Tensor, edge_index: Tensor, edge_type: OptTensor
    ) -> Tensor:
        if self.lin_root is not None and x_target.size(1) == self.out_channels:
            if nn.parameter.is_lazy(self.lin_root.weight):
                self.lin_root = None  # A lazy layer learns only now that the widths agree.
        rows, columns = x_source.size(0), x_target.size(0)
        if self.flow == "target_to_source":
            rows, columns = columns, rows
        check_edges(edge_index, rows, columns)
        if edge_type is not None:
            types = self.relations.size(1)
            check_index("edge_type", edge_type, edge_index.size(1), types, f"num_relations={types}")
        if isinstance(edge_index, EdgeIndex) and not torch.compiler.is_compiling():
            return sized(edge_index, rows, columns)
        return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index

    def _attend(
        self,
        target: Tensor,
        source: Tensor,
        value: Tensor,
        edge_index: Tensor,
        edge_attr: OptTensor,
        edge_type: OptTensor,
    ) -> Tuple[Tensor, Tensor]:
        if not torch.jit.is_scripting():
            if fused.takes_kernel(self, value, edge_attr):
                return fused.attend(self, target, source, value, edge_index, edge_attr, edge_type)
        elif self.backend == "fused":
            raise RuntimeError("DCGCNConv's fused kernel cannot serve TorchScript: use another backend")

        size = (source.size(0), target.size(0))
        if self.flow == "target_to_source":
            size = (size[1], size[0])
        # edge_updater_type: (target: Tensor, source: Tensor, edge_attr: OptTensor, edge_type: OptTensor)
        alpha = self.edge_updater(
            edge_index, target=target, source=source, edge_attr=edge_attr, edge_type=edge_type, size=size
        )
        # propagate_type: (value: Tensor, alpha: Tensor, edge_type: OptTensor)
        out = self.propagate(edge_index, value=value, alpha=alpha, edge_type=edge_type, size=size)
        return out.to(value.dtype), alpha

    def edge_update(
        self,
        target_i: Tensor,
        source_j: Tensor,
        edge_attr: OptTensor,
        index: Tensor,
        ptr: OptTensor,
        dim_size: Optional[int],
        edge_type: OptTensor = None,
    ) -> Tensor:
        z = target_i + source_j
        if edge_attr is not None and self.lin_edge is not None:
            z = z + self.lin_edge(edge_attr).view_as(z)
        if edge_type is not None and self.relations is not None:
            z = z + self.relations[0].index_select(0, edge_type)
        score = torch.einsum("ehc,hc->eh", self.act(z), self.att.squeeze(0))
        alpha = softmax(score.to(torch.promote_types(score.dtype, torch.float32)), index, ptr, dim_size)
        return functional.dropout(alpha.contiguous(), self.dropout, self.training)

    def message(self, value_j: Tensor, alpha: Tensor, edge_type: OptTensor = None) -> Tensor:
        if edge_type is not None and self.relations is not None:
            value_j = value_j + self.relations[1].index_select(0, edge_type)
        return value_j * alpha.unsqueeze(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, heads={self.heads})"


def _drop_needless_root(conv: DCGCNConv, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """A lazy layer learns from the saved weights whether its residual needs a map."""
    saved, root = state_dict.get(f"{prefix}lin_target.weight"), conv.lin_root
    if saved is not None and root is not None and nn.parameter.is_lazy(root.weight):
        if not nn.parameter.is_lazy(saved) and saved.size(1) == conv.out_channels:
            conv.lin_root = None
