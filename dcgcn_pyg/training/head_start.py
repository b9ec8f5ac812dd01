"""How well a run already answers the questions of a new one, which tells whether to start from it."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
import torch

from dcgcn_preprocess.cache.reader import FeatureSet, Split
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.accuracy import question_scores
from dcgcn_pyg.models.base import best_answers
from dcgcn_pyg.runs.folder import Run

QUESTIONS_SAMPLED = 400  # Their accuracy is within about 5 points of the whole set's.
BATCH_SIZE = 50


@torch.no_grad()
def sampled_accuracy(run: Run, splits: Sequence[Split], images: FeatureSet) -> float:
    """In percent, on evenly spaced questions that have answers and images. It runs on the CPU."""
    stride = sum(map(len, splits)) // QUESTIONS_SAMPLED + 1
    usable = (each for each in chain(*splits) if each.answers and each.image_id in images.store_of)
    table = QuestionTable.read(islice(usable, 0, None, stride), run.config.data.max_words)
    if not len(table):
        return 0.0
    model = run.best_model()[0]
    row_sets = np.split(np.arange(len(table)), range(BATCH_SIZE, len(table), BATCH_SIZE))
    given: list[str] = []
    with Loader(images, BATCH_SIZE, torch.device("cpu")) as loader:
        for batch in loader.batches(run.batcher(table, model), row_sets):
            given += best_answers(model, run.vocabulary, batch, model(batch))
    return 100 * float(np.nanmean(question_scores(given, table.references())))
