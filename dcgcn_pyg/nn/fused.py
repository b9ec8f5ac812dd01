"""`DCGCNConv`'s fused back end: when it applies, and how the layer calls it."""

from importlib.util import find_spec

import torch
from torch import Tensor, nn
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing

from dcgcn_pyg.nn.kernels import ops
from dcgcn_pyg.nn.kernels.operands import accumulator_dtype
from dcgcn_pyg.nn.tracing import needs_standard_operators

# The kernel projects edge features edge by edge. Wider ones are faster as one matrix product.
WIDEST_AUTO_EDGE_DIM = 64
HAS_TRITON = find_spec("triton") is not None
_HOOKED_STEPS = ("propagate", "message", "aggregate", "edge_update")


def takes_kernel(conv: MessagePassing, value: Tensor, edge_attr: Tensor | None) -> bool:
    if conv.backend == "scatter":
        return False
    obstacle = _obstacle(conv, value)
    if conv.backend == "fused":
        if obstacle:
            raise RuntimeError(
                f'DCGCNConv\'s fused kernel cannot serve {obstacle}: use backend="auto" or "scatter"'
            )
        return True
    narrow = edge_attr is None or edge_attr.size(1) <= WIDEST_AUTO_EDGE_DIM
    return not obstacle and narrow and (value.is_cpu or conv.trusts_gpu_kernel)


def sums_at_targets(conv: MessagePassing) -> bool:
    return conv.aggr in ("add", "sum") and conv.flow == "source_to_target"


def _obstacle(conv: MessagePassing, value: Tensor) -> str | None:
    if value.device.type not in ops.KERNELS:
        return f"a {value.device.type} device"
    if value.is_cuda and not HAS_TRITON:
        return "a GPU without Triton"
    if value.is_cuda and value.dtype == torch.float64:
        return "float64 on a GPU"
    if type(conv.act) not in (nn.ReLU, nn.LeakyReLU):
        return "an activation other than ReLU or LeakyReLU"
    if not sums_at_targets(conv):
        return "another aggregation or flow than the default"
    if conv.overrides_a_step:
        return "a subclass that overrides a step of message passing"
    if conv.explain:
        return "an explainer"
    for step in _HOOKED_STEPS:
        if getattr(conv, f"_{step}_forward_pre_hooks") or getattr(conv, f"_{step}_forward_hooks"):
            return f"a hook on {step}"
    for part in (conv.act, conv.aggr_module, conv.lin_edge):
        if part is not None and (part._forward_hooks or part._backward_hooks):
            return "a hook on a module that runs for each edge"
    if needs_standard_operators():
        return "tracing, export, torch.func or forward-mode differentiation"
    return None


def attend(
    conv: MessagePassing,
    target: Tensor,
    source: Tensor,
    value: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None,
    edge_type: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Node tensors are `[nodes, heads, channels]`. Returns the weighted sums, and alpha `[E, heads]`."""
    edges, (_, heads, channels) = edge_index.size(1), target.shape
    if edge_attr is None:
        edge_attr, weight = value.new_empty(edges, 0), value.new_empty(0, heads, channels)
    else:
        # Calling the module, and not reading its weight, serves lazy and wrapped ones too.
        identity = torch.eye(edge_attr.size(1), dtype=edge_attr.dtype, device=edge_attr.device)
        weight = conv.lin_edge(identity).view(-1, heads, channels)
    relations = value.new_empty(2, 0, heads, channels) if edge_type is None else conv.relations
    dropping = conv.training and conv.dropout > 0
    keep = value.new_ones(edges, heads if dropping else 0, dtype=accumulator_dtype(value))
    if dropping:
        keep = nn.functional.dropout(keep, conv.dropout)

    by_source: tuple[Tensor | None, Tensor | None] = None, None
    plain = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    if isinstance(edge_index, EdgeIndex) and edge_index.is_sorted:
        by_target = _cached_grouping(*edge_index.get_csc())
        if torch.is_grad_enabled():
            by_source = _cached_grouping(*edge_index.get_csr())
    else:
        by_target = ops.group_edges(plain[1], target.size(0))

    slope = getattr(conv.act, "negative_slope", 0.0)
    graph = plain.new_empty(0) if edge_type is None else edge_type, plain, *by_target
    out, alpha = ops.attend(
        target,
        source,
        value,
        conv.att.squeeze(0),
        edge_attr,
        weight,
        relations,
        keep,
        *graph,
        slope,
        *by_source,
    )
    return out, alpha * keep if dropping else alpha


def _cached_grouping(compressed: tuple[Tensor, Tensor], order: Tensor | None) -> tuple[Tensor, Tensor]:
    ptr, other_ends = compressed
    return ptr, torch.arange(len(other_ends), device=ptr.device) if order is None else order
