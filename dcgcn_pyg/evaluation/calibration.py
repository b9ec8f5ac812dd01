"""Confidences that say how often an answer is right. Calibrating never changes the order of the answers."""

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

LEADERS = 32  # A question's confidence follows from this many of its highest logits.
_NEWTON_STEPS = 12
_LARGEST = 1e4  # Logits may be infinite.
_LEAST_SHARPNESS = 1e-3


class Calibration(Struct, frozen=True):
    """Temperature scaling (Guo et al., 2017), and then Platt scaling of the best answer's log-odds."""

    temperature: float
    slope: float
    shift: float

    @classmethod
    def fit(cls, leaders: Tensor, earned: Tensor, has_softmax: bool) -> "Calibration":
        """From `leading_logits` and what each question's best answer earned, `[questions]`.

        A weak prior keeps the confidences as they are where there are few questions.
        """
        from scipy.optimize import minimize

        leaders, earned = leaders.double(), earned.double()

        @torch.enable_grad()
        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            free = torch.tensor(values, requires_grad=True)
            odds = _lead(leaders / free[0].exp()) if has_softmax else leaders[:, 0]
            loss = binary_cross_entropy_with_logits(free[1].exp() * odds + free[2], earned, reduction="sum")
            loss = loss + free.square().sum() / 2
            return loss.item(), torch.autograd.grad(loss, free)[0].numpy()

        found = minimize(loss_and_gradient, np.zeros(3), jac=True, bounds=[(-8, 8), (-8, 8), (None, None)]).x
        return cls(float(np.exp(found[0])), float(np.exp(found[1])), float(found[2]))

    def scores(self, logits: Tensor, has_softmax: bool) -> Tensor:
        """From 0 to 1, `[questions, answers]`. Those of a softmax still add up to 1."""
        if not has_softmax:
            return (self.slope * logits + self.shift).sigmoid()
        odds = self.slope * _lead(leading_logits(logits) / self.temperature) + self.shift
        return _softmax_with_lead(logits.float().clamp(-_LARGEST, _LARGEST), odds)


def leading_logits(logits: Tensor) -> Tensor:
    """`[questions, LEADERS]` or fewer, the highest first."""
    return logits.float().clamp(-_LARGEST, _LARGEST).topk(min(LEADERS, logits.size(1))).values


def _lead(leaders: Tensor) -> Tensor:
    """The log-odds of the first answer against the others, `[questions]`."""
    return leaders[:, 0] - leaders[:, 1:].logsumexp(dim=1)


def _softmax_with_lead(logits: Tensor, odds: Tensor) -> Tensor:
    """Each question gets the temperature that gives its best answer these log-odds, or the nearest one.

    The log-odds are concave in the inverse temperature, so Newton's method rises to it from below.
    """
    best, position = logits.max(dim=1, keepdim=True)
    gaps, sharpness = logits - best, torch.full_like(best, _LEAST_SHARPNESS)
    for _ in range(_NEWTON_STEPS):
        rivals = (sharpness * gaps).scatter(1, position, -torch.inf)
        total = rivals.logsumexp(dim=1, keepdim=True)
        rate = -((rivals - total).exp() * gaps).sum(dim=1, keepdim=True)
        sharpness = (sharpness + (odds[:, None] + total) / rate.clamp(min=1e-6)).clamp(_LEAST_SHARPNESS, 1e6)
    return (sharpness * gaps).softmax(dim=1)
