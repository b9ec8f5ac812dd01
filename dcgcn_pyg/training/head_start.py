"""How well a run or a joint encoder already answers the training questions, which tells how to start."""

from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
import torch

from dcgcn_preprocess.cache.memos import StoredGroundings, question_hash
from dcgcn_preprocess.cache.reader import FeatureSet, Split
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_pyg.data.answers import plain
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.accuracy import question_scores
from dcgcn_pyg.models.base import best_answers
from dcgcn_pyg.runs.folder import Run

QUESTIONS_SAMPLED = 400  # Their accuracy is within about 5 points of the whole set's.
BATCH_SIZE = 50
OPEN_QUESTIONS_SAMPLED = 2_000  # Reading a stored answer costs little.
LEAST_OPEN_QUESTIONS = 50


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


def joint_accuracy(images: FeatureSet, splits: Sequence[Split]) -> float | None:
    """`DataSummary.joint_accuracy`. An answer counts if it is any of those that the question has."""
    if not images.recipe.has_joint_encoder or images.entry.relations:
        return None
    stride = sum(map(len, splits)) // OPEN_QUESTIONS_SAMPLED + 1
    in_english = (split for split in splits if language_of(split.entry.parser) == ENGLISH)
    sample = [
        record
        for split in in_english
        for record in map(split.__getitem__, range(0, len(split), stride))
        if record.answers
        and plain(record.answers[0]) not in ("yes", "no")
        and record.image_id in images.store_of
    ]
    asked = ((record.image_id, question_hash(record.text, record.words)) for record in sample)
    is_right = [
        plain(answers[0][0]) in map(plain, record.answers)
        for record, answers in zip(sample, StoredGroundings(images).answers(asked), strict=True)
        if answers
    ]
    return 100 * float(np.mean(is_right)) if len(is_right) >= LEAST_OPEN_QUESTIONS else None
