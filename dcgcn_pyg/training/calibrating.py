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
from dcgcn_pyg.models.base import answers_of
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training.splits import TrainingData

FEW_QUESTIONS, MOST_QUESTIONS = 100, 20_000  # The most are plenty for three numbers.


@torch.no_grad()
def calibrate(run: Run, data: TrainingData, loader: Loader, batch_size: int, reporter: Reporter) -> None:
    """With the weights that the run keeps, on the validation questions whose images it never trained on."""
    if not run.origin.calibrates or run.calibration or len(run.vocabulary.answers) < 2:
        return
    if not (data.val and run.inputs and len(rows := _unseen_rows(data.val, data.images, run.inputs))):
        reporter.note("confidences are not calibrated: that needs validation images, as from --holdout 0.1")
        return
    val, model = data.val.take(rows), run.best_model()[0].to(loader.device)
    row_sets, leaders, best = rows_by_image(val.images, batch_size), [], list[str]()
    for batch in loader.batches(run.batcher(val, model), row_sets):
        logits, answers = model(batch), answers_of(model, run.vocabulary, batch)
        leaders.append(leading_logits(logits)[:, : len(run.vocabulary.answers)].cpu())
        best += [answers[column] for column in logits.argmax(dim=1).tolist()]
    earned = question_scores(best, val.take(np.concatenate(row_sets)).references())
    fitted = Calibration.fit(torch.cat(leaders), torch.from_numpy(earned), model.has_softmax)
    run.origin = msgspec.structs.replace(run.origin, calibration=fitted)
    run.write_record()
    doubt = ", which are too few to trust them" * (len(val) < FEW_QUESTIONS)
    reporter.note(f"calibrated the confidences on {len(val):,} validation questions{doubt}")


def _unseen_rows(val: QuestionTable, images: FeatureSet, inputs: Inputs) -> np.ndarray:
    contents = np.array(images.contents(val.image_ids()), np.uint64)
    unseen = np.unique(val.images)[~np.isin(contents, inputs.trained_images)]
    (rows,) = (np.isin(val.images, unseen) & [given.is_scored for given in val.references()]).nonzero()
    return rows[:: len(rows) // MOST_QUESTIONS + 1]
