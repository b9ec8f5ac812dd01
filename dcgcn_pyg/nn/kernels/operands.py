"""What both kernels take."""

from typing import NamedTuple

import torch
from torch import Tensor

DIFFERENTIABLE = 7  # The operands that have gradients come first.


class Operands(NamedTuple):
    """Edge tensors are in the caller's order. `order[ptr[i]:ptr[i + 1]]` lists the edges of node i."""

    target: Tensor  # [targets, heads, channels]
    source: Tensor  # [sources, heads, channels]
    value: Tensor  # [sources, heads, channels]
    att: Tensor  # [heads, channels]
    attr: Tensor  # [E, edge_dim], with edge_dim 0 for no edge features
    weight: Tensor  # [edge_dim, heads, channels]
    relations: Tensor  # [2, types, heads, channels]: for the score and for the message; no types for none
    keep: Tensor  # [E, heads]: dropout's factor on alpha; [E, 0] for none
    edge_type: Tensor  # [E], or [0] without types
    edge_index: Tensor  # [2, E]
    target_ptr: Tensor  # [targets + 1]
    target_order: Tensor  # [E]
    slope: float  # of the activation below zero: 0 is ReLU

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self[:-1]

    def check_shapes(self) -> None:
        edges, (heads, channels) = self.edge_index.size(1), self.att.shape
        if not (
            self.target.shape == (len(self.target_ptr) - 1, heads, channels)
            and self.source.shape == self.value.shape == (len(self.source), heads, channels)
            and self.weight.shape[1:] == (heads, channels)
            and self.attr.shape == (edges, len(self.weight))
            and self.relations.shape == (2, self.relations.size(1), heads, channels)
            and self.edge_type.shape == (edges if self.relations.size(1) else 0,)
            and self.keep.shape in ((edges, heads), (edges, 0))
            and self.target_order.shape == (edges,)
        ):
            shapes = ", ".join(
                f"{name} {list(value.shape)}" for name, value in list(self._asdict().items())[:-1]
            )
            raise ValueError(f"the kernel's operands do not fit together: {shapes}")


def accumulator_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
