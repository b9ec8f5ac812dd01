"""The advisers' counsel in brief, as a trained model reads it. They are frozen, so it is worked out once."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from dcgcn_pyg import Vocabulary, VQABatch

from . import geometry
from .advisers import Counsel, Graph
from .columns import AnswerList
from .geometry import Pair, Value
from .soft_scene import NEVER, USUAL_LOGIT
from .verdict import Verdicts

CANDIDATES = 32  # A question keeps this many of the advisers' answers.
LEAST_CANDIDATE = -12.0  # the log of its chance
LEAST_LOG_CHANCE = -8
SUBJECT_SHARPNESS = -LEAST_LOG_CHANCE / 2  # It undoes the scaling of `Match.is_subject`.
HASH_STRIDE = 32
SUBJECT, OTHER_PHRASE = 1, 2  # the roles of a word. Any other word has 0.


class Match(NamedTuple, Generic[Value]):
    """How a detection matches a question. The *reference* is the object of the subject's first link."""

    is_detection: Value
    best_name: Value  # the detector's logit for its best everyday name
    is_subject: Value
    lies_as_asked: Value
    is_member: Value
    x: Value
    y: Value
    size: Value
    is_reference: Value
    right_of_reference: Value


MATCH_WIDTH = len(Match._fields) + len(Pair._fields)  # A `Pair` follows, for how it lies to the reference.


class Brief(NamedTuple):
    """For one question with `n` words and `N` detections. Its first `C` candidates are real."""

    answers: list[str]  # [C], best first
    log_chances: np.ndarray  # [CANDIDATES, 2]: by both advisers before any verdict, and by the joint encoder
    roles: np.ndarray  # [n]
    matches: np.ndarray  # [N, MATCH_WIDTH]
    verdict: tuple[int, list[str], float, bool] | None  # its axis, answers, odds and whether it is a veto


class Briefing(NamedTuple):
    """A batch's briefs as tensors. `C` is CANDIDATES."""

    answers: AnswerList
    columns: Tensor  # [Q, C]
    is_real: Tensor  # [Q, C]
    advised: Tensor  # [Q, C]: the log of the chance that the advisers give
    joint: Tensor  # [Q, C]
    roles: Tensor  # [W]
    matches: Tensor  # [R, MATCH_WIDTH]: zeros for a tile
    verdicts: Verdicts
    photos: Tensor  # [Q]: a hash of each question's photo

    @property
    def match(self) -> Match[Tensor]:
        """`[R]` each."""
        return Match(*self.matches.unbind(dim=1)[: len(Match._fields)])

    @property
    def subject_scores(self) -> Tensor:
        """`[R, 1]`. Their softmax is about the chance that a region is the question's subject."""
        match = self.match
        return (SUBJECT_SHARPNESS * match.is_subject + NEVER * (1 - match.is_detection))[:, None]

    def spread(self, of_candidates: Tensor) -> Tensor:
        """From `[Q, C]` to `[Q, A]`, with zeros for the other answers."""
        zeros = of_candidates.new_zeros(len(self.columns), len(self.answers.texts))
        return zeros.scatter_add(1, self.columns, of_candidates * self.is_real)


def photo_hashes(batch: VQABatch) -> np.ndarray:
    """`[Q]`. The boxes and a sample of the features stand for a photo."""
    regions = torch.cat([batch.boxes.float(), batch.features[:, ::HASH_STRIDE].float()], dim=1).cpu().numpy()
    hashes = [xxh3_64_intdigest(own.tobytes()) for own in np.split(regions, batch.regions.starts[1:])]
    return np.array(hashes, np.uint64).view(np.int64)


def briefs_of(counsel: Counsel, word_counts: Sequence[int]) -> list[Brief]:
    logits, columns = counsel.logits.topk(CANDIDATES)
    log_chances = torch.stack([logits, counsel.joint.gather(1, columns)], dim=2).clamp(min=LEAST_CANDIDATE)
    counts = (logits > LEAST_CANDIDATE).sum(dim=1).tolist()
    texts = counsel.columns.texts
    answers = [
        [texts[column] for column in own[:count]] for own, count in zip(columns.tolist(), counts, strict=True)
    ]

    graph = counsel.graph
    matches = _matches(graph) if graph else logits.new_zeros(len(logits), 0, MATCH_WIDTH)
    detections = graph.detections.is_real.sum(dim=1).tolist() if graph else [0] * len(logits)

    roles = [np.zeros(count, np.int64) for count in word_counts]
    verdicts: list = [None] * len(logits)
    if graph:
        for row, (phrase, question) in enumerate(
            zip(graph.trees.phrases, graph.trees.questions, strict=True)
        ):
            roles[question][list(phrase.words)] = SUBJECT if row == question else OTHER_PHRASE
        for question, axis, pair, *rest in zip(*(each.tolist() for each in graph.verdicts), strict=True):
            verdicts[question] = (axis, [texts[column] for column in pair], *rest)
    arrays = (each.half().cpu().numpy() for each in (log_chances, matches))
    return [
        Brief(own_answers, chances, own_roles, own_matches[:count], verdict)
        for own_answers, own_roles, count, verdict, chances, own_matches in zip(
            answers, roles, detections, verdicts, *arrays, strict=True
        )
    ]


def answer_list(briefs: Sequence[Brief], vocabulary: Vocabulary) -> tuple[AnswerList, list[np.ndarray]]:
    """The answers of a batch, and the columns of each question's candidates."""
    answers = AnswerList(vocabulary)
    columns = [answers.columns_of(brief.answers) for brief in briefs]
    for brief in briefs:
        answers.columns_of(brief.verdict[1] if brief.verdict else ())
    return answers, columns


def briefing_of(briefs: Sequence[Brief], vocabulary: Vocabulary, batch: VQABatch) -> Briefing:
    def joined(arrays: Sequence[np.ndarray]) -> Tensor:
        return batch.to_tensor(np.stack(arrays)).to(batch.boxes.dtype)

    answers, own_columns = answer_list(briefs, vocabulary)
    columns = np.full((len(briefs), CANDIDATES), -1)
    matches = np.zeros((len(batch.boxes), MATCH_WIDTH), np.float16)
    for row, (brief, own, start) in enumerate(zip(briefs, own_columns, batch.regions.starts, strict=True)):
        columns[row, : len(own)] = own
        matches[start : start + len(brief.matches)] = brief.matches

    decided = [(row, *brief.verdict) for row, brief in enumerate(briefs) if brief.verdict]
    questions, axes, pairs, odds, is_veto = zip(*decided, strict=True) if decided else [()] * 5
    verdicts = Verdicts(
        questions=batch.to_tensor(np.array(questions, np.int64)),
        axes=batch.to_tensor(np.array(axes, np.int64)),
        columns=batch.to_tensor(np.array(list(map(answers.columns_of, pairs)), np.int64).reshape(-1, 2)),
        odds=batch.to_tensor(np.array(odds, np.float32)).to(batch.boxes.dtype),
        is_veto=batch.to_tensor(np.array(is_veto, bool)),
    )
    advised, joint = joined([brief.log_chances for brief in briefs]).unbind(dim=2)
    return Briefing(
        answers=answers,
        columns=batch.to_tensor(columns.clip(min=0)),
        is_real=batch.to_tensor(columns >= 0),
        advised=advised,
        joint=joint,
        roles=batch.to_tensor(np.concatenate([brief.roles for brief in briefs])),
        matches=batch.to_tensor(matches).to(advised),
        verdicts=verdicts,
        photos=batch.to_tensor(photo_hashes(batch)),
    )


def _matches(graph: Graph) -> Tensor:
    """`[Q, N, MATCH_WIDTH]`, each within about 2 of 0."""
    trees, detections, reasoning = graph.trees, graph.detections, graph.reasoning
    first_senders = {edge.receiver: edge.sender for edge in reversed(trees.edges)}
    subjects = range(len(trees.plans))
    weight = 2 * detections.boxes.new_tensor([subject in first_senders for subject in subjects])[:, None]
    reference = reasoning.totals[0, [first_senders.get(subject, subject) for subject in subjects]].softmax(
        dim=1
    )
    its_box = detections.boxes.take_along_dim(reference.argmax(dim=1)[:, None, None], dim=1)
    x, y, log_size, *_ = geometry.coordinates(detections.boxes).unbind(dim=2)

    def scaled(log_chances: Tensor) -> Tensor:
        return 2 * (1 - log_chances.clamp(min=LEAST_LOG_CHANCE) / LEAST_LOG_CHANCE)

    match = Match(
        is_detection=detections.is_real.to(x),
        best_name=detections.best_name - USUAL_LOGIT,
        is_subject=scaled(reasoning.subject),
        lies_as_asked=scaled(reasoning.where.log_softmax(dim=1)),
        is_member=2 * reasoning.members.exp(),
        x=4 * x,
        y=4 * y,
        size=4 * log_size + 1,
        is_reference=weight * reference,
        right_of_reference=weight
        * (geometry.OFFSET_STEEPNESS * (x - geometry.coordinates(its_box)[..., 0])).tanh(),
    )
    return torch.stack(
        [*match, *(weight * each for each in geometry.pairs(detections.boxes, its_box))], dim=2
    )
