"""Fitting a run's calibration when its training ends."""

import msgspec
import numpy as np
import torch

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_pyg.data.batching import rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.accuracy import question_scores
from dcgcn_pyg.evaluation.calibration import Calibration, leading_logits
from dcgcn_pyg.models.base import best_answers
from dcgcn_pyg.runs.builtin import builtin_folder
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training.splits import TrainingData

FEW_QUESTIONS = 100  # With fewer, the user is told not to trust the confidences.
MOST_QUESTIONS = 20_000  # Plenty to fit a calibration's three numbers.


@torch.no_grad()
def calibrate(run: Run, data: TrainingData, loader: Loader, batch_size: int, reporter: Reporter) -> None:
    """Fit the calibration of the run's kept weights, on images that it never trained on."""
    num_answers = len(run.vocabulary.answers)
    if not run.origin.calibrates or run.calibration or num_answers < 2:
        return
    asked = data.calibration or data.val
    val = _calibration_questions(asked, data.images, run.inputs) if asked and run.inputs else None
    if val is None:
        _calibrate_without_questions(run, reporter)
        return

    model = run.best_model()[0].to(loader.device)
    row_sets = rows_by_image(val.images, batch_size)
    top_logits = []
    given_answers: list[str] = []
    for batch in loader.batches(run.batcher(val, model), row_sets):
        logits = model(batch)
        # A model's `more_answers` make some batches wider, so all are cut to the same width.
        top_logits.append(leading_logits(logits)[:, :num_answers].cpu())
        given_answers += best_answers(model, run.vocabulary, batch, logits)
    scores = question_scores(given_answers, val.take(np.concatenate(row_sets)).references())

    _store(run, Calibration.fit(torch.cat(top_logits), torch.from_numpy(scores), model.has_softmax))
    doubt = ", which are too few to trust them" if len(val) < FEW_QUESTIONS else ""
    reporter.note(f"calibrated the confidences on {len(val):,} questions that were not trained on{doubt}")


def _calibrate_without_questions(run: Run, reporter: Reporter) -> None:
    """A built-in run was calibrated on many domains, and fine-tuning moves its weights little."""
    source = run.config.init
    if source and builtin_folder(source) and (calibration := Run.open(source).calibration):
        _store(run, calibration)
        reporter.note(f"confidences keep the calibration of {source}")
    else:
        reporter.note(
            "confidences are not calibrated: that needs questions about images that are not trained on"
        )


def _store(run: Run, calibration: Calibration) -> None:
    run.origin = msgspec.structs.replace(run.origin, calibration=calibration)
    run.write_record()


def _calibration_questions(val: QuestionTable, images: FeatureSet, inputs: Inputs) -> QuestionTable | None:
    """Up to `MOST_QUESTIONS` scored questions about images that training never saw, if there are any."""
    is_seen = inputs.trained.has(images, val)[0]
    is_scored = [reference.is_scored for reference in val.references()]
    rows = np.flatnonzero(~is_seen & is_scored)
    if not len(rows):
        return None
    stride = len(rows) // MOST_QUESTIONS + 1
    return val.take(rows[::stride])
