"""Packed rows as padded tensors, and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Padding:
    """A layout's rows as one padded tensor for each group of samples.

    A padding slot repeats its sample's last row. `masks` has `[samples, longest]` for each group, or None
    where a group has no padding. Without `slot_of_row`, the slots are the rows.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        masks: Sequence[Tensor | None],
        row_of_slot: Tensor | None,
        slot_of_row: Tensor | None,
    ) -> None:
        self._shapes, self.masks, self._row_of_slot, self._slot_of_row = (
            shapes,
            masks,
            row_of_slot,
            slot_of_row,
        )
        self._biases: dict[torch.dtype, list[Tensor | None]] = {}

    def biases(self, dtype: torch.dtype) -> list[Tensor | None]:
        """The masks as attention adds them, `[samples, 1, 1, longest]`. It would convert them each time."""
        if dtype not in self._biases:
            self._biases[dtype] = [
                None if mask is None else mask[:, None, None].to(dtype).log() for mask in self.masks
            ]
        return self._biases[dtype]

    def pad(self, x: Tensor) -> list[Tensor]:
        """`[R, C]` to `[samples, longest, C]` for each group. No result may depend on a padding slot."""
        slots = x if self._slot_of_row is None else _Pad.apply(x, self._row_of_slot, self._slot_of_row)
        sizes = [samples * longest for samples, longest in self._shapes]
        parts = slots.split(sizes) if sizes[1:] else [slots]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def zero_pad(self, x: Tensor) -> list[Tensor]:
        """As `pad`, for a use that has no mask."""
        return [
            part if mask is None else part * mask.view(*mask.shape, *[1] * (x.dim() - 1))
            for part, mask in zip(self.pad(x), self.masks, strict=True)
        ]

    def pack(self, padded: Sequence[Tensor]) -> Tensor:
        """The inverse of `pad`."""
        slots = torch.cat([part.flatten(0, 1) for part in padded]) if padded[1:] else padded[0].flatten(0, 1)
        return slots if self._slot_of_row is None else slots.index_select(0, self._slot_of_row)


class _Pad(torch.autograd.Function):
    """Padding slots have no gradient, so the backward pass is a gather too, and not a sum into zeros."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, row_of_slot: Tensor, slot_of_row: Tensor) -> Tensor:
        return x.index_select(0, row_of_slot)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    @staticmethod
    def backward(ctx: Any, d_slots: Tensor) -> tuple[Tensor | None, ...]:
        return d_slots.index_select(0, *ctx.saved_tensors), None, None
