"""The training loop."""

import math
import time

import numpy as np
import torch

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.evaluation.accuracy import accuracy_report
from dcgcn_pyg.evaluation.predict import batches_by_image, best_answers
from dcgcn_pyg.training.checkpoint import Checkpoint, EpochMetrics, Position, optimizer_tensors
from dcgcn_pyg.training.corpus import Corpus
from dcgcn_pyg.training.reporter import Reporter
from dcgcn_pyg.training.run import STATE, WEIGHTS, Run
from dcgcn_pyg.training.schedule import SCHEDULES
from dcgcn_pyg.training.signals import Stopped, StopRequest
from dcgcn_pyg.training.step import Stepper
from dcgcn_pyg.training.team import Team
from dcgcn_pyg.training.tensorboard_log import log_epoch

GPU_STEPS_PER_LOOK = 100  # Reading the loss makes the host wait for the GPU.


class Trainer:
    def __init__(
        self,
        run: Run,
        corpus: Corpus,
        stepper: Stepper,
        loader: Loader,
        team: Team,
        stop: StopRequest,
        reporter: Reporter,
    ) -> None:
        self._run, self._corpus, self._stepper, self._loader = run, corpus, stepper, loader
        self._team, self._stop, self._reporter = team, stop, reporter
        self._model, self._optim = stepper.model, run.config.optim
        self._batcher = Batcher(corpus.train, run.vocabulary, run.config.data.iou_threshold, training=True)
        self._steps_per_epoch = math.ceil(len(corpus.train) / self._optim.batch_size)
        self._position, self._saved_at = Position(), time.monotonic()

    def resume(self, checkpoint: Checkpoint) -> None:
        checkpoint.restore_model(self._model, self._run.folder)
        checkpoint.restore_optimizer(self._stepper.optimizer, self._model)
        if checkpoint.position.scaler:
            self._stepper.precision.scaler.load_state_dict(checkpoint.position.scaler)
        self._position = checkpoint.position
        self._team.from_leader(self._publish)

    def train(self) -> Position:
        for epoch in range(len(self._position.history) + 1, self._optim.epochs + 1):
            if 0 < self._optim.patience <= self._position.epochs_without_gain():
                self._reporter.note(f"stopping early: no better accuracy in {self._optim.patience} epochs")
                break
            self._train_epoch(epoch)
            done, questions = self._position, len(self._corpus.train)
            metrics = EpochMetrics(
                epoch,
                train_loss=done.loss_sum / questions,
                val_accuracy=self._validate(),
                questions_per_second=round(questions / done.seconds, 1),
                data_wait_share=round(done.waiting_seconds / done.seconds, 4),
                learning_rate=self._learning_rate(epoch * self._steps_per_epoch - 1),
                seconds=round(done.seconds, 2),
            )
            self._position = Position(history=[*done.history, metrics])
            self._save()
            self._reporter.note(_describe(metrics, self._optim.epochs))
        return self._position

    def _train_epoch(self, epoch: int) -> None:
        position, size = self._position, self._optim.batch_size
        order = np.random.default_rng([self._run.config.seed, epoch]).permutation(len(self._corpus.train))
        steps = [order[start : start + size] for start in range(position.batches * size, len(order), size)]
        batches = self._loader.batches(
            self._batcher, (part for rows in steps for part in self._stepper.parts(rows))
        )
        steps_per_look = GPU_STEPS_PER_LOOK if self._loader.device.type == "cuda" else 1
        losses, looked_at = [], time.perf_counter()

        self._model.train()
        with self._reporter.bar(
            f"epoch {epoch}/{self._optim.epochs}", len(order), position.batches * size
        ) as advance:
            for rows in steps:
                number = (epoch - 1) * self._steps_per_epoch + position.batches
                losses.append(self._stepper.step(number, self._learning_rate(number), rows, batches))
                position.batches += 1
                advance(len(rows))

                overdue = time.monotonic() - self._saved_at >= self._run.config.system.checkpoint_seconds
                signal_number, must_save = self._team.largest(self._stop.signal_number, overdue)
                if signal_number or must_save or len(losses) == steps_per_look or rows is steps[-1]:
                    self._add_losses(losses)
                    position.seconds += -looked_at + (looked_at := time.perf_counter())
                    position.waiting_seconds += self._loader.take_waiting_seconds()
                    advance(0, f"loss {position.loss_sum / min(position.batches * size, len(order)):.3f}")
                if signal_number or must_save:
                    self._save(then_stop_for=signal_number)

    def _learning_rate(self, step: int) -> float:
        return self._optim.lr * SCHEDULES[self._optim.schedule](
            step, self._optim.epochs * self._steps_per_epoch
        )

    def _add_losses(self, losses: list[torch.Tensor]) -> None:
        for loss in self._team.total(torch.stack(losses)).tolist():
            self._position.loss_sum += loss
        losses.clear()
        if not math.isfinite(self._position.loss_sum):
            raise self._diverged("the loss is not finite")

    def _validate(self) -> float | None:
        if self._corpus.val is None:
            return None
        team, val = self._team, self._corpus.val
        batcher = Batcher(val, self._run.vocabulary, self._run.config.data.iou_threshold, training=False)
        batches = batches_by_image(batcher, self._stepper.part_size)[team.rank :: team.size]
        answers = torch.zeros(len(val), dtype=torch.int64)
        with self._reporter.bar("validating", sum(map(len, batches))) as advance:
            for rows, best in best_answers(self._model, self._loader, batcher, batches):
                answers[rows] = best
                advance(len(rows))
                if self._stop.signal_number:
                    break
        self._loader.take_waiting_seconds()
        (signal_number,) = team.largest(self._stop.signal_number)
        if signal_number:
            self._save(then_stop_for=signal_number)
        predictions = [self._run.vocabulary.answers[answer] for answer in team.total(answers).tolist()]
        return accuracy_report(predictions, val.references())["accuracy"]

    def _save(self, then_stop_for: int = 0) -> None:
        if not all(weight.isfinite().all() for weight in self._model.parameters()):
            raise self._diverged("the weights are not finite")
        self._position.scaler = self._stepper.precision.scaler.state_dict()
        self._team.from_leader(self._write)
        self._saved_at = time.monotonic()
        if then_stop_for:
            raise Stopped(then_stop_for)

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
            self._run.write_metrics(position.history)
            if self._run.config.system.tensorboard:
                log_epoch(self._run.folder, position.history[-1])

    def _diverged(self, problem: str) -> InputError:
        kept = "The last good checkpoint is kept. " if (self._run.folder / STATE).exists() else ""
        return InputError(
            f"{self._run.folder}, epoch {len(self._position.history) + 1}",
            problem,
            f"{kept}Train again with a lower optim.lr, or with --precision fp32.",
        )


def _describe(metrics: EpochMetrics, epochs: int) -> str:
    accuracy = "" if metrics.val_accuracy is None else f", accuracy {metrics.val_accuracy:.2f}"
    return (
        f"epoch {metrics.epoch}/{epochs}: loss {metrics.train_loss:.4f}{accuracy}, "
        f"{metrics.questions_per_second:,.0f} questions/s, {metrics.data_wait_share:.0%} waiting for data"
    )
