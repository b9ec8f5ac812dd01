"""The training loop that both kinds of lesson use."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

REPORTS = 10
WEIGHT_DECAY = 0.05
WARM_UP_SHARE = 0.05


def optimize(
    name: str, weights: Sequence[nn.Parameter], losses: Iterable[dict[str, Tensor]], steps: int, rate: float
) -> None:
    """Takes a step on the sum of each of `losses`, and prints their means now and then."""
    groups = [
        {"params": [each for each in weights if each.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [each for each in weights if each.dim() <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (WARM_UP_SHARE * steps), 1 - step / steps)
    )
    between_reports = max(1, steps // REPORTS)
    totals: Counter[str] = Counter()
    start = time.perf_counter()
    for step, parts in enumerate(losses, 1):
        optimizer.zero_grad()
        torch.stack(list(parts.values())).sum().backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        totals.update({key: loss.item() for key, loss in parts.items()})
        if step % between_reports == 0:
            means = ", ".join(f"{key} {total / between_reports:.3f}" for key, total in totals.items())
            print(f"{name}, step {step:,}, {time.perf_counter() - start:.0f} s: {means}", flush=True)
            totals.clear()
