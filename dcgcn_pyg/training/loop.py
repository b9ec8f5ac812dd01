"""The training loop, with its validation, checkpoints and logs."""

import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from types import FrameType
from typing import Any

import msgspec
import numpy as np
import torch

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.base.ranks import World
from dcgcn_pyg.data.batching import rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.evaluation.accuracy import percent, question_scores
from dcgcn_pyg.models.base import answers_of
from dcgcn_pyg.runs.checkpoint import FORMAT, Checkpoint, EpochMetrics, Position, optimizer_tensors
from dcgcn_pyg.runs.folder import STATE, WEIGHTS, Run
from dcgcn_pyg.training.splits import TrainingData
from dcgcn_pyg.training.step import SCHEDULES, Stepper

GPU_STEPS_PER_LOG = 100  # Reading the loss makes the host wait for the GPU.


Callback = Callable[[dict[str, Any]], object]


class Stopped(KeyboardInterrupt):
    """A signal ended training, and its state is saved."""

    def __init__(self, signal_number: int, run: Path) -> None:
        super().__init__(f"stopped and saved in {run}")
        self.signal_number = signal_number


class Trainer:
    def __init__(
        self,
        run: Run,
        data: TrainingData,
        stepper: Stepper,
        loader: Loader,
        world: World,
        reporter: Reporter,
    ) -> None:
        self._run, self._data, self._stepper, self._loader = run, data, stepper, loader
        self._world, self._reporter, self._signal = world, reporter, 0
        self._model, self._optim = stepper.model, run.config.optim
        self._batcher = run.batcher(data.train, self._model, training=True)
        self._shapes = None
        if stepper.has_static_shapes:
            questions = min(stepper.part_size, len(data.train))
            self._shapes = loader.static_shapes(self._batcher, data.train.words.counts, questions)
        shares = [*self._optim.curriculum[: self._optim.epochs - 1], *[1] * self._optim.epochs]
        self._questions = [math.ceil(share * len(data.train)) for share in shares[: self._optim.epochs]]
        steps = (math.ceil(questions / self._optim.batch_size) for questions in self._questions)
        self._steps_before = [0, *accumulate(steps)]  # each epoch, and after the last
        self._position, self._saved_at = Position(), time.monotonic()

    def resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore_model(self._model, self._run.folder)
        checkpoint.restore_optimizer(self._stepper.optimizer, self._model)
        if checkpoint.position.scaler:
            self._stepper.precision.scaler.load_state_dict(checkpoint.position.scaler)
        self._position = msgspec.structs.replace(checkpoint.position, format=FORMAT)
        self._world.on_main(self._publish)

    def train(self, callbacks: Sequence[Callback]) -> Position:
        """Ctrl-C and a scheduler's SIGTERM wait until the step is over. Only the main thread gets signals."""
        numbers = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            return self._train(callbacks)
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._signal = number

    def _train(self, callbacks: Sequence[Callback]) -> Position:
        for epoch in range(len(self._position.history) + 1, self._optim.epochs + 1):
            if 0 < self._optim.patience <= self._position.epochs_without_gain():
                self._reporter.note(f"stopping early: no better accuracy in {self._optim.patience} epochs")
                break
            self._train_epoch(epoch)
            done, questions = self._position, self._questions[epoch - 1]
            metrics = EpochMetrics(
                epoch,
                train_loss=done.loss_sum / questions,
                val_accuracy=self._validate(),
                questions_per_second=round(questions / done.seconds, 1),
                data_wait_share=round(done.waiting_seconds / done.seconds, 4),
                learning_rate=self._learning_rate(self._steps_before[epoch] - 1),
                seconds=round(done.seconds, 2),
                recorded_losses={name: total / questions for name, total in done.recorded_sums.items()},
            )
            self._position = done.after(metrics, self._optim.margin if epoch == self._optim.epochs else 0)
            self._save()
            self._reporter.note(_describe(metrics, self._optim.epochs))
            if self._world.on_main(partial(_call_back, callbacks, metrics)):
                self._reporter.note("stopping early: a callback asked for it")
                break
        if signal_number := self._world.max(self._signal)[0]:  # It came after the last step.
            raise Stopped(signal_number, self._run.folder)
        return self._position

    def _train_epoch(self, epoch: int) -> None:
        position, size = self._position, self._optim.batch_size
        order = np.random.default_rng([self._run.config.seed, epoch]).permutation(len(self._data.train))
        if (questions := self._questions[epoch - 1]) < len(order):  # The curriculum keeps the shortest.
            order = order[np.sort(self._data.train.words.counts[order].argsort(kind="stable")[:questions])]
        steps = [order[start : start + size] for start in range(position.batches * size, len(order), size)]
        batches = self._loader.batches(
            self._batcher, (part for rows in steps for part in self._stepper.parts(rows)), self._shapes
        )
        steps_per_log = GPU_STEPS_PER_LOG if self._loader.device.type == "cuda" else 1
        losses, logged_at = [], time.perf_counter()

        self._model.train()
        with self._reporter.bar(
            f"epoch {epoch}/{self._optim.epochs}", len(order), position.batches * size
        ) as advance:
            for rows in steps:
                number = self._steps_before[epoch - 1] + position.batches
                losses.append(self._stepper.step(number, self._learning_rate(number), rows, batches))
                position.batches += 1
                advance(len(rows))

                overdue = time.monotonic() - self._saved_at >= self._run.config.system.checkpoint_seconds
                signal_number, must_save = self._world.max(self._signal, overdue)
                if signal_number or must_save or len(losses) == steps_per_log or rows is steps[-1]:
                    self._add_losses(losses)
                    position.seconds += -logged_at + (logged_at := time.perf_counter())
                    position.waiting_seconds += self._loader.take_waiting_seconds()
                    advance(0, f"loss {position.loss_sum / min(position.batches * size, len(order)):.3f}")
                if signal_number or must_save:
                    self._save(then_stop_for=signal_number)

    def _learning_rate(self, step: int) -> float:
        return self._optim.lr * SCHEDULES[self._optim.schedule](step, self._steps_before[-1])

    def _add_losses(self, losses: list[torch.Tensor]) -> None:
        for loss in self._world.sum(torch.stack(losses)).tolist():
            self._position.loss_sum += loss
        losses.clear()
        recorded, sums = self._stepper.take_recorded(), self._position.recorded_sums
        if any(self._world.max(len(recorded))):  # A rank may not have met every name.
            for name, total in chain(*map(dict.items, self._world.of_each_rank(recorded))):
                sums[name] = sums.get(name, 0) + total
        if not math.isfinite(self._position.loss_sum):
            raise self._diverged("the loss is not finite")

    @torch.no_grad()
    def _validate(self) -> float | None:
        if self._data.val is None:
            return None
        world, val = self._world, self._data.val
        batcher = self._run.batcher(val, self._model.eval())
        batches = rows_by_image(val.images, self._stepper.part_size)[world.rank :: world.size]
        best: dict[int, str] = {}
        with self._reporter.bar("validating", sum(map(len, batches))) as advance:
            for rows, batch in zip(batches, self._loader.batches(batcher, batches), strict=True):
                columns = self._model(batch).argmax(dim=1).tolist()  # In float32, whatever training uses.
                answers = answers_of(self._model, self._run.vocabulary, batch)
                best.update(zip(rows.tolist(), map(answers.__getitem__, columns), strict=True))
                advance(len(rows))
                if self._signal:
                    break
        self._loader.take_waiting_seconds()
        (signal_number,) = world.max(self._signal)
        if signal_number:
            self._save(then_stop_for=signal_number)
        best = {row: answer for own in world.of_each_rank(best) for row, answer in own.items()}
        return percent(question_scores([best[row] for row in range(len(val))], val.references()))

    def _save(self, then_stop_for: int = 0) -> None:
        if not all(weight.isfinite().all() for weight in self._model.parameters()):
            raise self._diverged("the weights are not finite")
        self._position.scaler = self._stepper.precision.scaler.state_dict()
        self._world.on_main(self._write)
        self._saved_at = time.monotonic()
        if then_stop_for:
            raise Stopped(then_stop_for, self._run.folder)

    def _write(self) -> None:
        tensors = self._model.state_dict() | optimizer_tensors(self._stepper.optimizer, self._model)
        Checkpoint(tensors, self._position).save(self._run.folder / STATE)
        self._publish()

    def _publish(self) -> None:
        """The files that follow from the state. Resuming writes them again, in case of a kill in between."""
        position = self._position
        if position.history and not position.batches:
            if position.best() is position.history[-1]:
                Checkpoint(self._model.state_dict(), position).save(self._run.folder / WEIGHTS)
            self._run.write_metrics([epoch.line() for epoch in position.history])
            if self._run.config.system.tensorboard:
                _log_to_tensorboard(self._run.folder, position.history[-1])

    def _diverged(self, problem: str) -> InputError:
        kept = "The last good checkpoint is kept. " if (self._run.folder / STATE).exists() else ""
        return InputError(
            f"{self._run.folder}, epoch {len(self._position.history) + 1}",
            problem,
            f"{kept}Train again with a lower optim.lr, or with --precision fp32.",
        )


def _call_back(callbacks: Sequence[Callback], metrics: EpochMetrics) -> bool:
    """Whether one of them asked to stop. The others are still called."""
    stops = False
    for callback in callbacks:
        try:
            callback(metrics.line())
        except StopIteration:
            stops = True
    return stops


def _describe(metrics: EpochMetrics, epochs: int) -> str:
    accuracy = "" if metrics.val_accuracy is None else f", accuracy {metrics.val_accuracy:.2f}"
    recorded = "".join(f", {name} {loss:.4f}" for name, loss in metrics.recorded_losses.items())
    return (
        f"epoch {metrics.epoch}/{epochs}: loss {metrics.train_loss:.4f}{recorded}{accuracy}, "
        f"{metrics.questions_per_second:,.0f} questions/s, {metrics.data_wait_share:.0%} waiting for data"
    )


def _log_to_tensorboard(run: Path, finished: EpochMetrics) -> None:
    """It replaces what was logged for that epoch before, so a resumed run may repeat it."""
    from torch.utils.tensorboard import SummaryWriter

    metrics = finished.line()
    epoch = metrics.pop("epoch")
    with SummaryWriter(str(run / "tensorboard"), purge_step=epoch) as writer:
        for name, value in metrics.items():
            if value is not None:
                writer.add_scalar(name, value, epoch)
