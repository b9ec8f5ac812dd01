"""A model's answers to parsed questions about one image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.ranking import BATCH_SIZES, Ranker
from dcgcn_pyg.data.example import Answer
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.remarks import collect_remarks
from dcgcn_pyg.runs.folder import Run


class Reply(NamedTuple):
    """What a model says to one question."""

    answers: list[Answer]  # best first
    remarks: list[str]  # from `record_remark`, each once


def question_record(question_id: int | str, text: str, tree: Tree) -> QuestionRecord:
    """The record of a new question. It needs no image id, since it is asked together with its image."""
    return QuestionRecord(question_id, image_id="", text=text, **tree._asdict())


def replies_about(
    run: Run, model: VQAModel, image: ImageInput, questions: Sequence[QuestionRecord], top: int
) -> list[Reply]:
    """A reply to each question. A question that has choices is answered from among them."""
    if run.needs_groundings(model) and not image.ground:
        problem = f"is not a photo, and {run.name} looks at the photo itself for each question"
        raise InputError(image.name or "the image", problem, "Give the photo.")
    batch_size = BATCH_SIZES[model.feature_mean.device.type]
    replies = []
    for start in range(0, len(questions), batch_size):
        replies += _answer_batch(run, model, image, questions[start : start + batch_size], top)
    return replies


def _answer_batch(
    run: Run, model: VQAModel, image: ImageInput, questions: Sequence[QuestionRecord], top: int
) -> list[Reply]:
    table = QuestionTable.read(questions, run.config.data.max_words, run.config.data.dropped_relations)
    batcher = run.batcher(table, model)
    rows = np.arange(len(questions))
    # The batch holds the image once if its questions can share it, and else once for each question.
    regions = image.regions.repeated(len(batcher.image_ids(rows)))
    groundings = None
    if run.needs_groundings(model) and image.ground:
        groundings = image.ground([each.text for each in questions], [each.tree for each in questions])
    batch = batcher.assemble(rows, regions, groundings).to(model.feature_mean.device)

    choices = [question.choices or () for question in questions]
    ranker = Ranker([model], [run.vocabulary], table.form, [run.calibration])
    with collect_remarks() as remarks:
        (ranking,) = ranker.rank([batch], top, choices)
    replies = [Reply(answers, []) for answers in ranking]
    for row, remark in dict.fromkeys(remarks):
        replies[row].remarks.append(remark)
    return replies
