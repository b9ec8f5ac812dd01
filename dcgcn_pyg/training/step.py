"""One update of the weights. Nothing in it waits for a GPU."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.training.config import Config, OptimSettings
from dcgcn_pyg.training.objective import Objective
from dcgcn_pyg.training.precision import Precision
from dcgcn_pyg.training.team import Team


def _optimizer(model: VQAModel, settings: OptimSettings) -> torch.optim.Optimizer:
    weights = model.parameters()
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, settings.lr, alpha=settings.betas[1], foreach=True)
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(weights, settings.lr, settings.betas, foreach=True)
    return torch.optim.Adam(weights, settings.lr, settings.betas, fused=True)


class Stepper:
    """A batch is cut into `system.accumulate` parts for each process. The update is the whole batch's."""

    def __init__(self, objective: Objective, config: Config, device: torch.device, team: Team) -> None:
        self.model, self._config, self._device, self._team = objective.to(device).model, config, device, team
        self.part_size = math.ceil(config.optim.batch_size / team.size / config.system.accumulate)
        self.precision = Precision(config.system.precision, device)
        self.optimizer = _optimizer(self.model, config.optim)
        if config.system.compile:
            self.model.compile_parts()
        self._network = team.synchronized(objective, device)

    def parts(self, rows: np.ndarray) -> Sequence[np.ndarray]:
        """This process's parts of a batch. Every process must step, so one without rows borrows a row."""
        share = np.array_split(rows, self._team.size)[self._team.rank]
        return (
            np.array_split(share, min(self._config.system.accumulate, len(share)))
            if len(share)
            else [rows[:1]]
        )

    def step(
        self, number: int, learning_rate: float, rows: np.ndarray, batches: Iterator[VQABatch]
    ) -> Tensor:
        """Takes the batches of `parts(rows)`, and returns the sum of their losses."""
        self._seed_dropout(number)
        parts, has_own_rows = self.parts(rows), self._team.rank < len(rows)
        scaler, loss_sum = self.precision.scaler, torch.zeros((), device=self._device)
        for part in parts:
            batch = next(batches)
            # A team averages its gradients once, with the last part.
            with getattr(self._network, "no_sync", nullcontext)() if part is not parts[-1] else nullcontext():
                with self.precision.autocast():
                    loss = self._network(batch, part).sum() * has_own_rows
                scaler.scale(loss * (self._team.size / len(rows))).backward()
            loss_sum += loss.detach()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        if largest := self._config.optim.max_gradient_norm:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), largest, foreach=True)
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()
        return loss_sum

    def _seed_dropout(self, step: int) -> None:
        """From the step's number, so that a resumed run needs no generator's state."""
        seed = int(np.random.SeedSequence([self._config.seed, step, self._team.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)
