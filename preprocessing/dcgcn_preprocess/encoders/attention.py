"""Attention for the pretrained networks. In bfloat16 on a CPU, plain products beat torch's kernel."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


def attend(query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Each is `[B, n, width]`."""
    query, key, value = (each.unflatten(2, (heads, -1)).transpose(1, 2) for each in (query, key, value))
    if mask is None and query.is_cpu and query.dtype == torch.bfloat16:
        # On an AMD EPYC, this takes under half the time of torch's kernel.
        seen = (query * query.size(3) ** -0.5 @ key.mT).softmax(dim=3) @ value
    else:
        seen = scaled_dot_product_attention(query, key, value, mask)
    return seen.transpose(1, 2).flatten(2)


class PatchAttention(nn.Module):
    """Takes the place of a vision transformer's self-attention, and keeps its layers.

    `inputs` give the queries, keys and values, either from three layers or side by side from one.
    """

    def __init__(self, inputs: list[nn.Module], output: nn.Module, heads: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(inputs)
        self.output = output
        self.heads = heads

    def forward(self, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
        """From `[photos, patches, width]` to the same, and no weights."""
        photos, _patches, width = hidden_states.shape
        parts = [part for layer in self.inputs for part in layer(hidden_states).split(width, dim=2)]
        # One photo's scores stay in a processor's cache, and several photos' do not.
        step = 1 if hidden_states.is_cpu else photos
        groups = zip(*(part.split(step) for part in parts), strict=True)
        seen = [attend(query, key, value, self.heads) for query, key, value in groups]
        return self.output(torch.cat(seen)), None
