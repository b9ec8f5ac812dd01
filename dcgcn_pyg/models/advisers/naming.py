"""What the graph knows about each name that could answer "What is left of the sofa?"."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dcgcn_pyg import Phrase

from .columns import Columns
from .joint import UNSAID
from .reasoner import Reasoning
from .soft_scene import LEAST_LOGIT, LEAST_MEANING, NEVER, USUAL_LOGIT, Detections, Detector
from .trees import Trees

SHARPNESS = 2  # multiplies the detector's logits
CLUE_FLOOR = -6
_TO_ONE = ("order", "near")  # These relations point at the nearest object, where "on" may hold for many.
UNLIKE = 0.45  # Two names with a smaller cosine are of different things.
JOINT_ANSWERS = 8  # The detector looks for this many of the joint encoder's answers.


class NameClues(NamedTuple):
    """Each is `[B, C]`, for the candidates of the `B` questions that ask for a name."""

    there: Tensor  # A detection that lies as the question says shows it.
    anywhere: Tensor
    best_name: Tensor  # It is the best name for the subject.
    of_its_kind: Tensor  # It is a kind of what the question names: "Which furniture...?"
    is_named: Tensor  # The question names it as another thing.
    is_offered: Tensor


class Names(NamedTuple):
    """The candidates are the everyday names, then a question's options and the joint encoder's answers."""

    questions: Tensor  # [B]
    columns: Tensor  # [B, C]
    is_real: Tensor  # [B, C]
    clues: NameClues
    where: Tensor  # [B, N]: the log of how well each detection lies as the question says
    shows: Tensor  # [B, C, N]: the log of the weight of each detection as this name's object

    def voted(self, logits: Tensor, votes: Tensor) -> Tensor:
        """Adds `votes` `[B, C]` to `logits` `[Q, A]`. They only move chance among the candidates."""
        places = self.questions[:, None], self.columns
        before = logits[places].masked_fill(~self.is_real, NEVER)
        growth = (before + votes).logsumexp(dim=1, keepdim=True) - before.logsumexp(dim=1, keepdim=True)
        return logits.index_put(places, (votes - growth) * self.is_real, accumulate=True)


def asking_for_names(trees: Trees) -> list[int]:
    """The questions that ask for a name, and say where to look or what to choose from."""
    return [
        row
        for row, plan in enumerate(trees.plans)
        if plan.kind == "name" and (plan.options or plan.subject.links or _is_placed(plan.subject))
    ]


def _is_placed(phrase: Phrase) -> bool:
    """Whether it points at one object."""
    return bool(phrase.areas or phrase.superlatives or any(link.relation in _TO_ONE for link in phrase.links))


def own_names(columns: Columns, question: int) -> list[int]:
    """The columns of a question's candidates besides the everyday names."""
    own = dict.fromkeys(
        [*columns.options[question].tolist(), *columns.joint[question][:JOINT_ANSWERS].tolist()]
    )
    return [column for column in own if column not in columns.is_name]


def names_of(
    trees: Trees, columns: Columns, detections: Detections, reasoning: Reasoning, detector: Detector
) -> Names | None:
    """None if no question asks for a name."""
    asking = asking_for_names(trees)
    if not asking:
        return None
    device = detections.keys.device
    questions = torch.tensor(asking, device=device)
    others = [own_names(columns, row) for row in asking]
    texts = [columns.texts[column] for own in others for column in own]
    queries = pad_sequence(list(detector.queries(texts).split(list(map(len, others)))), batch_first=True)
    candidates = np.full((len(asking), len(columns.names) + queries.size(1)), -1)
    candidates[:, : len(columns.names)] = columns.names
    for row, own in enumerate(others):
        candidates[row, len(columns.names) :][: len(own)] = own

    by_name = detections.by_name[questions]
    logits = torch.cat([by_name.mT, queries.to(by_name) @ detections.keys[questions].mT], dim=1)
    logits = logits.clamp(min=LEAST_LOGIT) - USUAL_LOGIT
    best = detections.best_name[questions, None] - USUAL_LOGIT
    where = reasoning.where[questions]
    where = where - where.amax(dim=1, keepdim=True).detach()
    shows = SHARPNESS * logits + where[:, None]
    as_best_name = SHARPNESS * (logits - best).clamp(max=0) + reasoning.subject[questions, None]

    of_its_kind = torch.zeros(candidates.shape)
    is_offered = np.zeros(candidates.shape, bool)
    for row, question in enumerate(asking):
        if kinds := trees.plans[question].subject.names:
            meanings = detector.meanings(kinds).amax(dim=0)
            of_its_kind[row, : len(meanings)] = meanings / -np.log(LEAST_MEANING)
        is_offered[row] = np.isin(candidates[row], columns.options[question])
    own_columns = torch.from_numpy(candidates).to(device)
    distinct, places = own_columns.clamp(min=0).unique(return_inverse=True)
    is_named = _likeness_to_others(trees, columns, distinct, detector)[questions].gather(1, places)

    clues = NameClues(
        there=shows.logsumexp(dim=2) / SHARPNESS,
        anywhere=(logits + detections.padding[questions, None]).amax(dim=2),
        best_name=as_best_name.logsumexp(dim=2) / SHARPNESS,
        of_its_kind=of_its_kind.to(logits),
        is_named=is_named,
        is_offered=torch.from_numpy(is_offered).to(logits),
    )
    floored = NameClues(*(clue.clamp(min=CLUE_FLOOR) for clue in clues))
    return Names(questions, own_columns.clamp(min=0), own_columns >= 0, floored, where, shows)


def in_everyday_names(joint: Tensor, trees: Trees, columns: Columns, detector: Detector) -> Tensor:
    """`[Q, A]`. Where both advisers look for a name, they must spell it alike for their evidence to add up.

    So the joint encoder's chance for "couch" goes to "sofa". That for "chairs" goes to "chair", if the
    question points at one object.
    """
    moved = []
    for row in asking_for_names(trees):
        plan, own = trees.plans[row], own_names(columns, row)
        renamings = detector.everyday_names([columns.texts[column] for column in own])
        is_singular = _is_placed(plan.subject) and not plan.is_plural
        for column, found in zip(own, renamings, strict=True):
            if found and not plan.options and (is_singular or not found.is_singular):
                moved.append((row, column, columns.names[found.name]))
    rows, old, new = joint.new_tensor(moved, dtype=torch.long).view(-1, 3).T
    chances = joint.exp()
    chances = chances.index_put((rows, new), chances[rows, old], accumulate=True)
    return torch.where(chances > 0, chances.log(), joint).index_put((rows, old), joint.new_tensor(UNSAID))


def _likeness_to_others(trees: Trees, columns: Columns, distinct: Tensor, detector: Detector) -> Tensor:
    """`[Q, distinct]`, from 0 to 1: how like each column's answer is to a name that the question gives
    besides its subject's.
    """
    vectors = detector.vectors([columns.texts[column] for column in distinct.tolist()])
    likeness = vectors.new_zeros(len(trees.plans), len(vectors))
    named = [(trees.questions[edge.sender], name) for edge in trees.edges for name in edge.link.phrase.names]
    if not named:
        return likeness
    questions, names = zip(*named, strict=True)
    of_names = (detector.vectors(names) @ vectors.T - UNLIKE) / (1 - UNLIKE)
    rows = torch.tensor(questions, device=vectors.device)[:, None].expand_as(of_names)
    return likeness.scatter_reduce(0, rows, of_names, "amax")
