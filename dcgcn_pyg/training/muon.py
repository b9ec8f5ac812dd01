"""Muon (Jordan et al., 2024): a matrix steps along its momentum, with all singular values made about equal.

`torch.optim.Muon` is not used. It works in bfloat16, which most CPUs only emulate, and it needs a second
optimiser for the weights that are not matrices.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_ITERATIONS = 5
# The coefficients of the published polynomial. Iterating it brings singular values to between 0.7 and 1.2.
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.7750, 2.0315
# The root mean square of a typical AdamW step at a rate of 1. Muon's steps are scaled to it, so that one
# learning rate serves both (Liu et al., 2025).
ADAM_STEP_SIZE = 0.2
SMALLEST_NORM = 1e-12  # Keeps a matrix of zeros from being divided by zero.


class Muon(torch.optim.AdamW):
    """Muon steps the groups with `orthogonal=True`, which hold matrices. AdamW steps the other groups."""

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, betas: tuple[float, float], **options: Any
    ) -> None:
        # `fused` is set on each group. Passed to the constructor, it would make a GradScaler leave the
        # gradients scaled, and Muon needs them unscaled.
        super().__init__([group | {"fused": True} for group in groups], lr, betas, **options)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group.get("orthogonal"):
                self._step_matrices(group)
        super().step()

    def _step_matrices(self, group: dict[str, Any]) -> None:
        """Matrices of one shape are orthogonalised together, as one batch."""
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
        for shape, weights in weights_by_shape.items():
            directions = torch.stack([self._nesterov_direction(weight) for weight in weights])
            decay = 1 - group["lr"] * group["weight_decay"]
            # An orthogonal matrix has a root mean square of 1 / sqrt(its longer side).
            step_size = group["lr"] * ADAM_STEP_SIZE * max(shape) ** 0.5
            steps = step_size * orthogonalized(directions)
            for weight, step in zip(weights, steps, strict=True):
                weight.mul_(decay).sub_(step)
                weight.grad = None  # So that AdamW skips this weight.

    def _nesterov_direction(self, weight: Tensor) -> Tensor:
        """Update the weight's momentum, and return its mix with the gradient, which is overwritten."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state["step"] = weight.new_zeros((), dtype=torch.float32)  # AdamW expects one when it loads.
            state["exp_avg"] = torch.zeros_like(weight)
        momentum = state["exp_avg"]
        momentum.lerp_(weight.grad, 1 - MOMENTUM)
        return weight.grad.lerp_(momentum, MOMENTUM)


def orthogonalized(matrices: Tensor) -> Tensor:
    """Bring the singular values of each matrix of `[B, m, n]` close to 1, by Newton-Schulz iteration."""
    is_tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if is_tall else matrices  # A wide matrix has the smaller Gram matrix.
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=SMALLEST_NORM)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        # x = LINEAR * x + (CUBIC * gram + QUINTIC * gram @ gram) @ x
        gram = x @ x.mT
        higher_terms = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        x = torch.baddbmm(x, higher_terms, x, beta=_LINEAR)
    return x.mT if is_tall else x
