"""The training loop, with its validation, checkpoints and logs."""

import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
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
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.accuracy import percent, question_scores
from dcgcn_pyg.models.base import best_answers
from dcgcn_pyg.runs.checkpoint import FORMAT, Checkpoint, EpochMetrics, Position, optimizer_tensors
from dcgcn_pyg.runs.config import OptimSettings
from dcgcn_pyg.runs.folder import STATE, WEIGHTS, Run
from dcgcn_pyg.training.splits import TrainingData
from dcgcn_pyg.training.step import SCHEDULES, Stepper

GPU_STEPS_PER_LOG = 100  # Reading the loss makes the host wait for the GPU, so it is read this seldom.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # Ctrl-C, and what a job scheduler sends
NO_SIGNAL = 0

# Called after each epoch with its line of `metrics.jsonl`. Raising `StopIteration` ends training.
Callback = Callable[[dict[str, Any]], object]


class Stopped(KeyboardInterrupt):
    """A signal ended training, and its state is saved."""

    def __init__(self, signal_number: int, run: Path) -> None:
        super().__init__(f"stopped and saved in {run}")
        self.signal_number = signal_number


class Trainer:
    """Runs the epochs on each rank. Epochs are counted from 1, and steps from 0 over the whole run."""

    def __init__(
        self,
        run: Run,
        data: TrainingData,
        stepper: Stepper,
        loader: Loader,
        world: World,
        reporter: Reporter,
    ) -> None:
        self._run = run
        self._data = data
        self._stepper = stepper
        self._loader = loader
        self._world = world
        self._reporter = reporter
        self._model = stepper.model
        self._optim = run.config.optim

        self._batcher = run.batcher(data.train, self._model, training=True)
        self._shapes = None
        if stepper.has_static_shapes:
            questions = min(stepper.part_size, len(data.train))
            self._shapes = loader.static_shapes(self._batcher, data.train.words.counts, questions)

        self._epoch_sizes = _questions_per_epoch(self._optim, len(data.train))
        steps_per_epoch = [math.ceil(size / self._optim.batch_size) for size in self._epoch_sizes]
        self._steps_after_epochs = [0, *accumulate(steps_per_epoch)]  # Item n: the steps of n epochs.

        self._position = Position()
        self._saved_at = time.monotonic()
        self._received_signal = NO_SIGNAL

    def resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore_model(self._model, self._run.folder)
        checkpoint.restore_optimizer(self._stepper.optimizer, self._model)
        if checkpoint.position.scaler:
            self._stepper.precision.scaler.load_state_dict(checkpoint.position.scaler)
        self._position = msgspec.structs.replace(checkpoint.position, format=FORMAT)
        # The process may have been killed after it saved the state, but before it wrote these files.
        self._world.on_main(self._write_epoch_results)

    def train(self, callbacks: Sequence[Callback]) -> Position:
        """On Ctrl-C or SIGTERM, finish the current step, save the state and raise `Stopped`."""
        earlier_handlers = {}
        if threading.current_thread() is threading.main_thread():  # No other thread may set handlers.
            for number in STOP_SIGNALS:
                earlier_handlers[number] = signal.signal(number, self._note_signal)
        try:
            return self._run_epochs(callbacks)
        finally:
            for number, handler in earlier_handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._received_signal = number

    def _signal_on_any_rank(self) -> int:
        """Every rank must call this at the same point."""
        (signal_number,) = self._world.max(self._received_signal)
        return signal_number

    def _run_epochs(self, callbacks: Sequence[Callback]) -> Position:
        patience = self._optim.patience
        first_epoch = len(self._position.history) + 1
        for epoch in range(first_epoch, self._optim.epochs + 1):
            if patience and self._position.epochs_without_gain() >= patience:
                self._reporter.note(f"stopping early: no better accuracy in {patience} epochs")
                break
            self._train_epoch(epoch)
            metrics = self._epoch_metrics(epoch, self._validate())
            # The margin favours only the last epoch, when it comes to choosing whose weights to keep.
            margin = self._optim.margin if epoch == self._optim.epochs else 0
            self._position = self._position.after(metrics, margin)
            self._save()
            self._reporter.note(_describe(metrics, self._optim.epochs))
            asked_to_stop = self._world.on_main(partial(_call_back, callbacks, metrics))
            if asked_to_stop:
                self._reporter.note("stopping early: a callback asked for it")
                break
        if signal_number := self._signal_on_any_rank():  # A signal that came after the last step.
            raise Stopped(signal_number, self._run.folder)
        return self._position

    def _epoch_metrics(self, epoch: int, val_accuracy: float | None) -> EpochMetrics:
        position = self._position
        questions = self._epoch_sizes[epoch - 1]
        last_step = self._steps_after_epochs[epoch] - 1
        return EpochMetrics(
            epoch,
            train_loss=position.loss_sum / questions,
            val_accuracy=val_accuracy,
            questions_per_second=round(questions / position.seconds, 1),
            data_wait_share=round(position.waiting_seconds / position.seconds, 4),
            learning_rate=self._learning_rate(last_step),
            seconds=round(position.seconds, 2),
            recorded_losses={name: total / questions for name, total in position.recorded_sums.items()},
        )

    def _shuffled_rows(self, epoch: int) -> np.ndarray:
        """The rows of the training table that the epoch uses. A curriculum keeps the shortest questions."""
        train = self._data.train
        order = np.random.default_rng([self._run.config.seed, epoch]).permutation(len(train))
        questions = self._epoch_sizes[epoch - 1]
        if questions == len(train):
            return order
        shortest = train.words.counts[order].argsort(kind="stable")[:questions]
        return order[np.sort(shortest)]  # Sorting the positions keeps the shuffled order.

    def _train_epoch(self, epoch: int) -> None:
        """Take the epoch's steps. A resumed run skips those that it has already taken."""
        position = self._position
        batch_size = self._optim.batch_size
        order = self._shuffled_rows(epoch)
        resumed_at = position.batches * batch_size
        rows_of_steps = [
            order[start : start + batch_size] for start in range(resumed_at, len(order), batch_size)
        ]
        parts = (part for rows in rows_of_steps for part in self._stepper.parts(rows))
        batches = self._loader.batches(self._batcher, parts, self._shapes)

        steps_per_log = GPU_STEPS_PER_LOG if self._loader.device.type == "cuda" else 1
        unlogged_losses = []
        logged_at = time.perf_counter()

        self._model.train()
        with self._reporter.bar(f"epoch {epoch}/{self._optim.epochs}", len(order), resumed_at) as advance:
            for rows in rows_of_steps:
                step = self._steps_after_epochs[epoch - 1] + position.batches
                unlogged_losses.append(self._stepper.step(step, self._learning_rate(step), rows, batches))
                position.batches += 1
                advance(len(rows))

                # If one rank must stop or save, all do.
                signal_number, save_is_due = self._world.max(self._received_signal, self._save_is_due())
                must_save = signal_number or save_is_due
                if must_save or len(unlogged_losses) == steps_per_log or rows is rows_of_steps[-1]:
                    self._add_losses(unlogged_losses)
                    unlogged_losses.clear()
                    now = time.perf_counter()
                    position.seconds += now - logged_at
                    logged_at = now
                    position.waiting_seconds += self._loader.take_waiting_seconds()
                    questions_done = min(position.batches * batch_size, len(order))
                    advance(0, f"loss {position.loss_sum / questions_done:.3f}")
                if must_save:
                    self._save()
                if signal_number:
                    raise Stopped(signal_number, self._run.folder)

    def _learning_rate(self, step: int) -> float:
        schedule = SCHEDULES[self._optim.schedule]
        total_steps = self._steps_after_epochs[-1]
        return self._optim.lr * schedule(step, total_steps)

    def _add_losses(self, losses: list[torch.Tensor]) -> None:
        """Add these steps' losses, and those that the model recorded, to the epoch's sums over all ranks."""
        for loss in self._world.sum(torch.stack(losses)).tolist():
            self._position.loss_sum += loss

        own_recorded = self._stepper.take_recorded()
        sums = self._position.recorded_sums
        # The ranks exchange whole dicts, because a rank may not have met every name.
        (most_names,) = self._world.max(len(own_recorded))
        if most_names:
            for recorded in self._world.of_each_rank(own_recorded):
                for name, total in recorded.items():
                    sums[name] = sums.get(name, 0) + total

        if not math.isfinite(self._position.loss_sum):
            raise self._diverged("the loss is not finite")

    def _validate(self) -> float | None:
        """The accuracy in percent, or None for a run without validation questions."""
        val = self._data.val
        if val is None:
            return None
        own_answers = self._answer_own_share(val)
        self._loader.take_waiting_seconds()  # Discarded, so that it does not count as training's.
        if signal_number := self._signal_on_any_rank():
            self._save()
            raise Stopped(signal_number, self._run.folder)
        answer_of_row: dict[int, str] = {}
        for answers in self._world.of_each_rank(own_answers):
            answer_of_row |= answers
        return percent(question_scores([answer_of_row[row] for row in range(len(val))], val.references()))

    @torch.no_grad()
    def _answer_own_share(self, val: QuestionTable) -> dict[int, str]:
        """The model's answer to each row that falls to this rank. A signal cuts the work short."""
        self._model.eval()
        batcher = self._run.batcher(val, self._model)
        row_sets = rows_by_image(val.images, self._stepper.part_size)[self._world.rank :: self._world.size]
        answer_of_row: dict[int, str] = {}
        with self._reporter.bar("validating", sum(map(len, row_sets))) as advance:
            for rows, batch in zip(row_sets, self._loader.batches(batcher, row_sets), strict=True):
                logits = self._model(batch)  # In float32, whatever training uses.
                answers = best_answers(self._model, self._run.vocabulary, batch, logits)
                for row, answer in zip(rows.tolist(), answers, strict=True):
                    answer_of_row[row] = answer
                advance(len(rows))
                if self._received_signal:
                    break
        return answer_of_row

    def _save_is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._run.config.system.checkpoint_seconds

    def _save(self) -> None:
        if not all(weight.isfinite().all() for weight in self._model.parameters()):
            raise self._diverged("the weights are not finite")
        self._position.scaler = self._stepper.precision.scaler.state_dict()
        self._world.on_main(self._write_state)
        self._saved_at = time.monotonic()

    def _write_state(self) -> None:
        tensors = self._model.state_dict() | optimizer_tensors(self._stepper.optimizer, self._model)
        Checkpoint(tensors, self._position).save(self._run.folder / STATE)
        self._write_epoch_results()

    def _write_epoch_results(self) -> None:
        """At the end of an epoch, write the metrics, and the weights if that epoch is the one to keep."""
        position = self._position
        epoch_has_just_ended = position.history and not position.batches
        if not epoch_has_just_ended:
            return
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


def _questions_per_epoch(settings: OptimSettings, questions: int) -> list[int]:
    """The curriculum gives the first epochs their shares. The last epoch always has every question."""
    shares = list(settings.curriculum[: settings.epochs - 1])
    shares += [1] * (settings.epochs - len(shares))
    return [math.ceil(share * questions) for share in shares]


def _call_back(callbacks: Sequence[Callback], metrics: EpochMetrics) -> bool:
    """Call every callback, and return whether any of them asked to stop."""
    asked_to_stop = False
    for callback in callbacks:
        try:
            callback(metrics.line())
        except StopIteration:
            asked_to_stop = True
    return asked_to_stop


def _describe(metrics: EpochMetrics, epochs: int) -> str:
    accuracy = "" if metrics.val_accuracy is None else f", accuracy {metrics.val_accuracy:.2f}"
    recorded = "".join(f", {name} {loss:.4f}" for name, loss in metrics.recorded_losses.items())
    return (
        f"epoch {metrics.epoch}/{epochs}: loss {metrics.train_loss:.4f}{recorded}{accuracy}, "
        f"{metrics.questions_per_second:,.0f} questions/s, {metrics.data_wait_share:.0%} waiting for data"
    )


def _log_to_tensorboard(run: Path, finished: EpochMetrics) -> None:
    """Replace any earlier log of this epoch, since a resumed run logs its last epoch again."""
    from torch.utils.tensorboard import SummaryWriter

    metrics = finished.line()
    epoch = metrics.pop("epoch")
    with SummaryWriter(str(run / "tensorboard"), purge_step=epoch) as writer:
        for name, value in metrics.items():
            if value is not None:
                writer.add_scalar(name, value, epoch)
