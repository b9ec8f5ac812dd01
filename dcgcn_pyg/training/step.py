"""One update of the weights: its learning rate, precision and optimiser. Nothing in it waits for a GPU."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.devices import has_bfloat16
from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.runs.config import Config, OptimSettings
from dcgcn_pyg.training.distributed import World
from dcgcn_pyg.training.muon import Muon
from dcgcn_pyg.training.objective import Objective

PAPER_EPOCHS = 20
WARM_UP_SHARE, DECAY_SHARE = 0.1, 0.4
MOST_WARM_UP_STEPS = 200


def in_steps(step: int, steps: int) -> float:
    """The paper's 20 epochs, after MCAN's warm-up of three, stretched over the run."""
    epoch = 1 + PAPER_EPOCHS * step // steps
    return min(1, epoch / 4) * 0.2 ** sum(epoch >= first for first in (16, 18, 20))


def linear(step: int, steps: int) -> float:
    warm_up = max(1, round(WARM_UP_SHARE * steps))
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))


def plateau(step: int, steps: int) -> float:
    warm_up = min(MOST_WARM_UP_STEPS, max(1, round(WARM_UP_SHARE * steps)))
    return min((step + 1) / warm_up, 1, (steps - step) / (DECAY_SHARE * steps))


# Each gives the factor on the rate at a step, counted from 0, of a run of `steps`.
SCHEDULES = {"steps": in_steps, "linear": linear, "plateau": plateau, "constant": lambda step, steps: 1.0}


_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Precision:
    """Weights, softmax, the loss and a CPU's LSTM stay in float32."""

    def __init__(self, name: str, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if name == "auto":
            name = ("bf16" if has_bfloat16(device) else "fp16") if on_gpu else "fp32"
        if name == "fp16" and not on_gpu:
            raise InputError("--precision fp16", "needs a GPU", "On a CPU, use fp32 or bf16.")
        self.name, self._device = name, device
        self.is_emulated = name == "bf16" and not has_bfloat16(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=name == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, _DTYPES[self.name], enabled=self.name != "fp32")


def _optimizer(model: VQAModel, settings: OptimSettings) -> torch.optim.Optimizer:
    """Weight decay spares biases and norms, which have fewer than two dimensions."""
    groups = defaultdict(list)
    # Rows that stand for words or answers are seldom all in a batch, so Muon leaves them to AdamW.
    tables = [part for part in model.modules() if isinstance(part, torch.nn.Embedding)]
    rows = {getattr(part, "weight", None) for part in (*tables, getattr(model, "classifier", None))}
    for weight in model.parameters():
        is_orthogonal = settings.optimizer == "muon" and weight.dim() == 2 and weight not in rows
        groups[weight.dim() > 1, is_orthogonal].append(weight)
    weights = [
        {"params": chosen, "weight_decay": settings.weight_decay * decays, "orthogonal": is_orthogonal}
        for (decays, is_orthogonal), chosen in groups.items()
    ]
    if settings.optimizer == "muon":
        return Muon(weights, settings.lr, settings.betas)
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, settings.lr, alpha=settings.betas[1], foreach=True)
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(weights, settings.lr, settings.betas, foreach=True)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(weights, settings.lr, settings.betas, fused=True)


class Stepper:
    """A batch is cut into `system.accumulate` parts for each rank. The update is the whole batch's."""

    def __init__(self, objective: Objective, config: Config, device: torch.device, world: World) -> None:
        self.model, self._config, self._device, self._world = (
            objective.to(device).model,
            config,
            device,
            world,
        )
        self.part_size = math.ceil(config.optim.batch_size / world.size / config.system.accumulate)
        self.precision = Precision(config.system.precision, device)
        self.optimizer = _optimizer(self.model, config.optim)
        if config.system.compile:
            self.model.compile_parts()
        self._network = world.synchronized(objective, device)

    def parts(self, rows: np.ndarray) -> Sequence[np.ndarray]:
        """This rank's parts of a batch. Every rank must step, so one without rows borrows a row."""
        share = np.array_split(rows, self._world.size)[self._world.rank]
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
        parts, has_own_rows = self.parts(rows), self._world.rank < len(rows)
        scaler, loss_sum = self.precision.scaler, torch.zeros((), device=self._device)
        for part in parts:
            batch = next(batches)
            # The ranks average their gradients once, with the last part.
            with getattr(self._network, "no_sync", nullcontext)() if part is not parts[-1] else nullcontext():
                with self.precision.autocast():
                    loss = self._network(batch, part).sum() * has_own_rows
                scaler.scale(loss * (self._world.size / len(rows))).backward()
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
        seed = int(np.random.SeedSequence([self._config.seed, step, self._world.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)
