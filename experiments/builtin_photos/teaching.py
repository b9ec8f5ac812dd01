"""Teaches the graph and the arbiter, from the answers alone."""

from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.cache.memos import StoredGroundings
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import Vocabulary, VQABatch
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.models.advisers import AdvisersAlone
from dcgcn_pyg.models.advisers.recipe import WHOLE_QUESTIONS
from dcgcn_pyg.models.advisers.soft_scene import NEVER
from experiments.builtin_photos.generated import teachers_name
from experiments.builtin_scenes.optimizing import optimize

BATCH_SIZE = 64
EPOCHS = 4
LEARNING_RATE = 1.5e-2
WRONG_LABELS = 0.003  # Added to the chance of each label, so that a wrong one cannot pull far.
# Questions that come from one detector overrate another. On parts of the training splits of GQA and DAQUAR,
# the votes on names did best at about this share of their taught weight.
TRUST_IN_NAMES = 0.5


class Lesson(NamedTuple):
    batch: VQABatch
    is_right: Tensor  # [Q, A]
    is_judged: Tensor  # [Q, A]: the label says whether the answer is right


def lessons_of(model: AdvisersAlone, cache: Cache, split: str, seed: int) -> list[Lesson]:
    images = cache.features("default")
    groundings = StoredGroundings(images)
    table = QuestionTable.read(cache.split(split), WHOLE_QUESTIONS)
    answers = [reference.answers[0] for reference in table.references()]
    vocabulary = model.advisers.vocabulary
    batcher = Batcher(table, vocabulary, grounding=True, labels=False)
    lessons = []
    for rows in np.array_split(
        np.random.default_rng(seed).permutation(len(table)), len(table) // BATCH_SIZE + 1
    ):
        batch = batcher.assemble(
            rows, images.read(batcher.image_ids(rows)), groundings.read(batcher.asked(rows))
        )
        forms = np.array(list(map(Vocabulary.answer_form, vocabulary.answers + model.more_answers(batch))))
        names = np.array([teachers_name(form) for form in forms])
        is_right = np.stack([forms == Vocabulary.answer_form(answers[row]) for row in rows])
        is_judged = np.ones_like(is_right)
        for at, (row, fields) in enumerate(zip(rows, batch.fields, strict=True)):
            # The teacher knows 80 names. What is left of the sofa may as well be a wall.
            if fields["source"] == "generated" and (name := teachers_name(answers[row])):
                is_right[at], is_judged[at] = names == name, (names != "") & (names != "person")
        lessons.append(Lesson(batch, torch.from_numpy(is_right), torch.from_numpy(is_judged)))
    return lessons


def teach(model: AdvisersAlone, lessons: list[Lesson], seed: int) -> None:
    rng = Random(seed)

    def losses() -> Iterator[dict[str, Tensor]]:
        for _ in range(EPOCHS):
            for batch, is_right, is_judged in rng.sample(lessons, len(lessons)):
                chances = model(batch).masked_fill(~is_judged, NEVER).softmax(dim=1)
                yield {"answers": -((chances * is_right).sum(dim=1) + WRONG_LABELS).log().mean()}

    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimize("graph", weights, losses(), EPOCHS * len(lessons), LEARNING_RATE)
    model.advisers.arbiter.names.hold_back(TRUST_IN_NAMES)
