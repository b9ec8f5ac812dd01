"""One update of the weights: its learning rate, precision and optimiser.

A step avoids reading values back from a GPU, which would make the host wait.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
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

# The schedule `steps` is the DC-GCN paper's, after MCAN's warm-up of three epochs.
PAPER_EPOCHS = 20
PAPER_FULL_RATE_EPOCH = 4
PAPER_DECAY_EPOCHS = (16, 18, 20)
PAPER_DECAY_FACTOR = 0.2

WARM_UP_SHARE = 0.1  # of a run's steps, for `linear` and `plateau`
MOST_WARM_UP_STEPS = 200  # for `plateau`
DECAY_SHARE = 0.4  # of a run's steps, for `plateau`


def in_steps(step: int, steps: int) -> float:
    """The paper's staircase, with its 20 epochs stretched over the run."""
    epoch = 1 + PAPER_EPOCHS * step // steps
    warm_up = min(1, epoch / PAPER_FULL_RATE_EPOCH)
    decays = sum(epoch >= first for first in PAPER_DECAY_EPOCHS)
    return warm_up * PAPER_DECAY_FACTOR**decays


def linear(step: int, steps: int) -> float:
    """Rise to the full rate, and then fall in a straight line."""
    warm_up_steps = max(1, round(WARM_UP_SHARE * steps))
    rising = (step + 1) / warm_up_steps
    falling = (steps - step) / (steps - warm_up_steps + 1)
    return min(rising, falling)


def plateau(step: int, steps: int) -> float:
    """Rise to the full rate, stay there, and fall in a straight line at the end."""
    warm_up_steps = min(MOST_WARM_UP_STEPS, max(1, round(WARM_UP_SHARE * steps)))
    rising = (step + 1) / warm_up_steps
    falling = (steps - step) / (DECAY_SHARE * steps)
    return min(rising, 1, falling)


def constant(step: int, steps: int) -> float:
    return 1.0


# A schedule takes a step, counted from 0, and the run's number of steps. It returns a factor on `optim.lr`.
SCHEDULES = {"steps": in_steps, "linear": linear, "plateau": plateau, "constant": constant}


_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Precision:
    """Autocast and loss scaling for `fp32`, `bf16` or `fp16`. `mixed` picks one of the last two.

    Weights, softmax, the loss and recurrent layers stay in float32.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if name == "mixed":
            name = "fp16" if on_gpu and not has_bfloat16(device) else "bf16"
        if name == "fp16" and not on_gpu:
            raise InputError("--precision fp16", "needs a GPU", "On a CPU, use fp32 or bf16.")
        self.name = name
        self.is_emulated = name == "bf16" and not has_bfloat16(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=name == "fp16")
        self._device = device

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, _DTYPES[self.name], enabled=self.name != "fp32")


def _optimizer(model: VQAModel, settings: OptimSettings, **options: Any) -> torch.optim.Optimizer:
    groups = weight_groups(model, settings)
    if settings.optimizer == "muon":
        return Muon(groups, settings.lr, settings.betas, **options)
    if settings.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, settings.lr, alpha=settings.betas[1], foreach=True)
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(groups, settings.lr, settings.betas, foreach=True)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, settings.lr, settings.betas, fused=True, **options)


def questions_at_once(config: Config, world: World) -> int:
    """The most questions that one rank puts through the model in one forward pass."""
    return math.ceil(config.optim.batch_size / world.size / config.system.accumulate)


def _model_can_replay(model: VQAModel, config: Config) -> bool:
    """A plug-in may inherit `can_replay` and then break its promise, so only built-in models count."""
    return model.can_replay and config.model["name"] in MODELS.built_in


def can_replay(model: VQAModel, config: Config, device: torch.device, world: World) -> bool:
    """Whether every step launches the same kernels, so that a CUDA graph can replay it."""
    optim, system = config.optim, config.system
    precision = Precision("mixed" if system.precision == "auto" else system.precision, device)
    optimizers = ["adam", "adamw"]
    if precision.name != "fp16":  # With fp16's loss scaling, Muon's step waits for the GPU.
        optimizers.append("muon")
    return (
        _model_can_replay(model, config)
        and optim.optimizer in optimizers
        and world.size == 1
        and system.accumulate == 1
        and not optim.learned_mixin
        and not system.compile
    )


class Stepper:
    """Holds the optimiser, and updates the weights from one batch at a time.

    A batch is divided among the ranks, and each rank cuts its share into `system.accumulate` parts. The
    update is the same as that of the whole batch at once.
    """

    def __init__(
        self,
        objective: Objective,
        config: Config,
        device: torch.device,
        world: World,
        paths: Collection[str] = (),
    ) -> None:
        """`paths` are the fast paths to take, as `fast_paths.chosen_paths` returns them."""
        system = config.system
        self._config = config
        self._device = device
        self._world = world
        self.objective = objective.to(device)
        self.model = objective.model
        self.part_size = questions_at_once(config, world)
        objective.smoothing = config.optim.label_smoothing

        auto_precision = "mixed" if PRECISION in paths else "fp32"
        self.precision = Precision(auto_precision if system.precision == "auto" else system.precision, device)
        if self._rounds_weights_together():
            objective.rounded_dtype = _DTYPES[self.precision.name]

        for layer in self.model.modules():
            if isinstance(layer, DCGCNConv):
                layer.trusts_gpu_kernel = KERNEL in paths

        self.has_static_shapes = GRAPHS in paths or bool(
            system.static_shapes and self.model.takes_static_shapes
        )
        self._replay = Replayer() if GRAPHS in paths else None
        options = {"capturable": device.type == "cuda"} if self._replay else {}
        self.optimizer = _optimizer(self.model, config.optim, **options)

        # A CUDA graph freezes Python numbers, but reads tensors again at each replay. So the learning rates
        # of a replayed step, and the sums of the recorded losses, are tensors that change in place.
        self._rate_of_factor: dict[float, Tensor] = {}
        if self._replay:
            factors = {group["lr_factor"] for group in self.optimizer.param_groups}
            self._rate_of_factor = {factor: torch.zeros((), device=device) for factor in factors}
        self._recorded_sums: dict[str, Tensor] = {}

        if system.compile:
            self.model.compile_parts()
        self._synchronized_objective = world.synchronized(objective, device)

    def _rounds_weights_together(self) -> bool:
        """Whether to cast the linear layers' weights to autocast's dtype all at once, to save launches."""
        return (
            self._device.type == "cuda"
            and self.precision.name != "fp32"
            and not self._config.system.compile
            # Any other model may turn autocast off around a layer, which then needs its float32 weights.
            and _model_can_replay(self.model, self._config)
            # The gradients then all arrive at the end, too late for ranks to exchange them during `backward`.
            and self._world.size == 1
        )

    def parts(self, rows: np.ndarray) -> Sequence[np.ndarray]:
        """This rank's parts of a batch's rows.

        Every rank must take part in every step. One that gets no rows borrows a row, whose loss is ignored.
        """
        own_rows = np.array_split(rows, self._world.size)[self._world.rank]
        if not len(own_rows):
            return [rows[:1]]
        return np.array_split(own_rows, min(self._config.system.accumulate, len(own_rows)))

    def step(
        self, number: int, learning_rate: float, rows: np.ndarray, batches: Iterator[VQABatch]
    ) -> Tensor:
        """Update the weights, and return the sum of the losses of this rank's questions.

        `batches` must yield a batch for each of `parts(rows)`.
        """
        self._seed_dropout(number)
        self._set_learning_rate(learning_rate)
        if self._replay:
            return self._replay(self._update_from, next(batches))

        parts = self.parts(rows)
        is_borrowed = self._world.rank >= len(rows)
        # The loss is a mean over the whole batch. Averaging over the ranks will divide by their number.
        loss_weight = self._world.size / len(rows)
        loss_sum = torch.zeros((), device=self._device)
        for part in parts:
            # The ranks average their gradients once, with the last part.
            with nullcontext() if part is parts[-1] else self._without_averaging():
                loss_sum += self._backward(next(batches), part, loss_weight, is_borrowed)
        self._update()
        return loss_sum

    def take_recorded(self) -> dict[str, float]:
        """For each loss that the model records, its sum over this rank's questions since the last call."""
        sums = {name: total.item() for name, total in self._recorded_sums.items()}
        for total in self._recorded_sums.values():
            total.zero_()
        return sums

    def _set_learning_rate(self, learning_rate: float) -> None:
        for factor, rate in self._rate_of_factor.items():
            rate.fill_(learning_rate * factor)
        for group in self.optimizer.param_groups:
            factor = group["lr_factor"]
            group["lr"] = self._rate_of_factor[factor] if self._replay else learning_rate * factor

    def _without_averaging(self) -> AbstractContextManager[None]:
        """Keeps gradients on this rank. A single process has no `no_sync`, and needs none."""
        return getattr(self._synchronized_objective, "no_sync", nullcontext)()

    def _update_from(self, batch: VQABatch) -> Tensor:
        """A whole step for a CUDA graph to capture. Even the real questions are counted on the device."""
        questions = batch.static.is_real.sum() if batch.static else batch.num_questions
        no_rows = np.empty(0)  # Only `DebiasedObjective` reads the rows, and it is never replayed.
        loss = self._backward(batch, no_rows, 1 / questions)
        self._update()
        return loss

    def _backward(
        self, batch: VQABatch, rows: np.ndarray, loss_weight: Tensor | float, is_borrowed: bool = False
    ) -> Tensor:
        """Add the gradients of `loss_weight` times the sum of the batch's losses, and return that sum."""

        def sum_over_questions(losses: Tensor) -> Tensor:
            if batch.static:
                losses = losses * batch.static.is_real
            total = losses.sum()
            # A zero that still depends on the weights, so that this rank has gradients to exchange.
            return total * 0 if is_borrowed else total

        with self.precision.autocast():
            losses = self._synchronized_objective(batch, rows)
        loss = sum_over_questions(losses)
        for name, values in self.objective.recorded.items():
            if name not in self._recorded_sums:
                self._recorded_sums[name] = loss.new_zeros(())
            self._recorded_sums[name] += sum_over_questions(values)
        self.precision.scaler.scale(loss * loss_weight).backward()
        return loss.detach()

    def _update(self) -> None:
        """Clip the gradients, step the optimiser, and clear them."""
        scaler = self.precision.scaler
        if max_norm := self._config.optim.max_gradient_norm:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(
                self.model.parameters(), max_norm, foreach=self._device.type != "mps"
            )
        scaler.step(self.optimizer)
        scaler.update()
        self.optimizer.zero_grad()

    def _seed_dropout(self, step: int) -> None:
        """Seed torch from the step's number, so that a checkpoint need not hold a generator's state."""
        seed = int(np.random.SeedSequence([self._config.seed, step, self._world.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            torch.cuda.manual_seed(seed)  # A CUDA graph reads the seed again before each replay.
        elif self._device.type == "mps":
            torch.mps.manual_seed(seed)
