"""One update of the weights: its learning rate, precision and optimiser. Nothing in it waits for a GPU."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.devices import has_bfloat16
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.ranks import World
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.conv import DCGCNConv
from dcgcn_pyg.runs.config import Config, OptimSettings
from dcgcn_pyg.training.fast_paths import GRAPHS, KERNEL, PRECISION
from dcgcn_pyg.training.groups import weight_groups
from dcgcn_pyg.training.muon import Muon
from dcgcn_pyg.training.objective import Objective
from dcgcn_pyg.training.replay import Replayer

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
    """Weights, softmax, the loss and recurrent layers stay in float32."""

    def __init__(self, name: str, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if name == "mixed":
            name = "fp16" if on_gpu and not has_bfloat16(device) else "bf16"
        if name == "fp16" and not on_gpu:
            raise InputError("--precision fp16", "needs a GPU", "On a CPU, use fp32 or bf16.")
        self.name, self._device = name, device
        self.is_emulated = name == "bf16" and not has_bfloat16(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=name == "fp16")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, _DTYPES[self.name], enabled=self.name != "fp32")


def _optimizer(model: VQAModel, settings: OptimSettings, **options: Any) -> torch.optim.Optimizer:
    weights = weight_groups(model, settings)
    if settings.optimizer == "muon":
        return Muon(weights, settings.lr, settings.betas, **options)
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(weights, settings.lr, alpha=settings.betas[1], foreach=True)
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(weights, settings.lr, settings.betas, foreach=True)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(weights, settings.lr, settings.betas, fused=True, **options)


def questions_at_once(config: Config, world: World) -> int:
    """The most that one rank takes in one part of a batch."""
    return math.ceil(config.optim.batch_size / world.size / config.system.accumulate)


def can_replay(model: VQAModel, config: Config, device: torch.device, world: World) -> bool:
    """Whether a step is one fixed sequence of launches. Under loss scaling, Muon waits for the GPU."""
    optim, system = config.optim, config.system
    is_scaled = Precision(system.precision.replace("auto", "mixed"), device).name == "fp16"
    return (
        model._can_replay
        and config.model["name"] in MODELS.built_in
        and optim.optimizer in ("adam", "adamw", *["muon"] * (not is_scaled))
        and world.size == system.accumulate == 1
        and not (optim.learned_mixin or system.compile)
    )


class Stepper:
    """A batch is cut into `system.accumulate` parts for each rank. The update is the whole batch's."""

    def __init__(
        self,
        objective: Objective,
        config: Config,
        device: torch.device,
        world: World,
        paths: Collection[str] = (),
    ) -> None:
        """`paths` are the fast paths to take where the settings leave it open."""
        self.objective, self.model, system = objective.to(device), objective.model, config.system
        self._config, self._device, self._world = config, device, world
        objective.smoothing = config.optim.label_smoothing
        self.part_size = questions_at_once(config, world)
        by_default = "mixed" if PRECISION in paths else "fp32"
        self.precision = Precision(by_default if system.precision == "auto" else system.precision, device)
        # Rounded together, gradients arrive together, and ranks could no longer exchange them along the way.
        if device.type == "cuda" and self.precision.name != "fp32" and world.size == 1 and not system.compile:
            objective.rounded_dtype = _DTYPES[self.precision.name]
        for layer in self.model.modules():
            if isinstance(layer, DCGCNConv):
                layer.trusts_gpu_kernel = KERNEL in paths
        self.has_static_shapes = GRAPHS in paths or bool(system.static_shapes and objective.model._can_pad)
        self._replay = Replayer() if GRAPHS in paths else None
        options = {"capturable": device.type == "cuda"} if self._replay else {}
        self.optimizer = _optimizer(self.model, config.optim, **options)
        # A graph would freeze a number, but reads a tensor anew.
        factors = [group["lr_factor"] for group in self.optimizer.param_groups] if self._replay else []
        self._rates = {factor: torch.zeros((), device=device) for factor in factors}
        self._recorded: dict[str, Tensor] = {}  # Sums that grow in place, as a graph needs them to.
        if system.compile:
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
        for group in self.optimizer.param_groups:
            group["lr"] = self._rates.get(group["lr_factor"], learning_rate * group["lr_factor"])
        if self._replay:
            for factor, rate in self._rates.items():
                rate.fill_(learning_rate * factor)
            return self._replay(self._update_from, next(batches))
        parts, has_own_rows = self.parts(rows), self._world.rank < len(rows)
        loss_sum = torch.zeros((), device=self._device)
        for part in parts:
            # The ranks average their gradients once, with the last part.
            with getattr(self._network, "no_sync", nullcontext)() if part is not parts[-1] else nullcontext():
                loss = self._backward(next(batches), part, self._world.size / len(rows), has_own_rows)
            loss_sum += loss
        self._update()
        return loss_sum

    def take_recorded(self) -> dict[str, float]:
        """For each loss that the model records, its sum over this rank's questions since the last call."""
        sums = {name: total.item() for name, total in self._recorded.items()}
        for total in self._recorded.values():
            total.zero_()
        return sums

    def _update_from(self, batch: VQABatch) -> Tensor:
        """A whole step that reads nothing from the host, not even how many of the questions are real."""
        questions = batch.static.is_real.sum() if batch.static else batch.num_questions
        loss = self._backward(batch, np.empty(0), 1 / questions)
        self._update()
        return loss

    def _backward(
        self, batch: VQABatch, rows: np.ndarray, share: Tensor | float, counts: bool = True
    ) -> Tensor:
        def summed(losses: Tensor) -> Tensor:
            total = (losses * batch.static.is_real if batch.static else losses).sum()
            return total if counts else total * 0

        with self.precision.autocast():
            losses = self._network(batch, rows)
        loss = summed(losses)
        for name, values in self.objective.recorded.items():
            if name not in self._recorded:
                self._recorded[name] = loss.new_zeros(())
            self._recorded[name] += summed(values)
        self.precision.scaler.scale(loss * share).backward()
        return loss.detach()

    def _update(self) -> None:
        scaler = self.precision.scaler
        if largest := self._config.optim.max_gradient_norm:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(
                self.model.parameters(), largest, foreach=self._device.type != "mps"
            )
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()

    def _seed_dropout(self, step: int) -> None:
        """From the step's number, so that a resumed run needs no generator's state."""
        seed = int(np.random.SeedSequence([self._config.seed, step, self._world.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)  # A CUDA graph reads it again before each replay.
        elif self._device.type == "mps":
            torch.mps.manual_seed(seed)
