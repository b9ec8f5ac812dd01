"""A photo as a soft scene: how well each detection shows each phrase.

A detector's scores are weak, and differ by word. It boxes one thing twice, and finds things that are not
there. A small network has learned these habits, so no threshold decides what the photo holds.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Encoders, Planner, RegionParts, VQABatch

from . import geometry
from .trees import Trees

NEVER = -1e4  # A score that a softmax or a sigmoid turns into 0.
USUAL_LOGIT = -2.5  # of a thing that the detector has found
LEAST_LOGIT = -10
LEAST_MEANING = 1e-3  # A word means no name with a smaller chance than this.
SURE_RENAMING = 0.9
FIRST_SHARPNESS = 2  # Before it is taught, the network multiplies the detector's logits by this.
FIRST_ATTRIBUTES = 0.7  # its first weight on what attributes add
HIDDEN = 24


class Detections(NamedTuple):
    """Each question's detections. A photo without any has one place of padding."""

    is_real: Tensor  # [Q, N]
    boxes: Tensor  # [Q, N, 4]
    keys: Tensor  # [Q, N, key_width]
    by_name: Tensor  # [Q, N, names]: the detector's logit for each everyday name
    best_name: Tensor  # [Q, N]: the greatest of those

    @property
    def padding(self) -> Tensor:
        """`[Q, N]`, to be added to scores."""
        return torch.where(self.is_real, 0.0, NEVER)


class Clues(NamedTuple):
    """What tells whether a detection is a phrase's object. Each is `[P, N]`."""

    match: Tensor  # the detector's logit for the phrase's name
    by_meaning: Tensor  # its best logit for an everyday name that it means, as "furniture" means "sofa"
    attributes: Tensor  # what the phrase's attributes add to the match
    any_name: Tensor  # its best logit for any everyday name
    behind_best: Tensor  # how far its match is behind the photo's best
    doubled: Tensor  # its greatest IoU with a box that matches better
    within_better: Tensor  # the greatest share of it that such a box covers
    around_better: Tensor
    size: Tensor
    is_nameless: Tensor


class Matches(NamedTuple):
    """Each is `[P, N]`."""

    scores: Tensor  # Their softmax chooses the phrase's one object.
    members: Tensor  # the logit that the detection is one of its objects, and the best box for that


class Renaming(NamedTuple):
    name: int  # a place among the everyday names
    is_singular: bool  # of the text. Otherwise it is a synonym.


class Detector:
    """The detector's queries for any text, and the everyday names that a text means."""

    def __init__(self, encoders: Encoders, planner: Planner) -> None:
        self.names = encoders.detector_names
        self._encoders = encoders
        self._planner = planner
        self._renamings: dict[str, Renaming | None] = {}
        self._meanings: dict[str, Tensor] = {}

    @cached_property
    def name_queries(self) -> Tensor:
        return self.queries(self.names)

    def queries(self, texts: Sequence[str]) -> Tensor:
        """`[texts, key_width]`, on the CPU."""
        with torch.autocast("cpu", enabled=False):
            return self._encoders.detector_queries(texts)

    def prepare(self, trees: Trees, answers: Sequence[str]) -> None:
        """Encodes a batch's new texts together, since an encoder takes about as long for one as for many."""
        names = [name for _, name in _named(trees)]
        self.queries([*self.names, *names, *(text for _, text in _described(trees)), *answers])
        self.vectors([*self.names, *names, *answers, *(word for name in names for word in name.split())])
        self.everyday_names(answers)

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """`[texts, width]`, whose products are cosines."""
        return self._planner.unit_vectors(texts)

    def meanings(self, terms: Sequence[str]) -> Tensor:
        """`[terms, names]`: the log of the chance that a term means an everyday name."""
        if new := [term for term in dict.fromkeys(terms) if term not in self._meanings]:
            chances = self._planner.means(new, self.names).clamp(min=LEAST_MEANING)
            self._meanings.update(zip(new, chances.log().cpu(), strict=True))
        return torch.stack([self._meanings[term] for term in terms])

    def everyday_names(self, texts: Sequence[str]) -> list[Renaming | None]:
        """For each text, the everyday name that is its singular or another word for it."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._renamings]:
            senses, back = self._planner.senses(new, self.names), self._planner.senses(self.names, new)
            # A "stop sign" says more than a "sign", and a "soda" more than a "drink".
            synonyms = senses.synonym.minimum(back.synonym.T)
            chances, places = torch.cat([senses.same, synonyms], dim=1).max(dim=1)
            for text, chance, place in zip(new, chances.tolist(), places.tolist(), strict=True):
                is_synonym, name = divmod(place, len(self.names))
                is_safe = chance > SURE_RENAMING and text.count(" ") <= self.names[name].count(" ")
                self._renamings[text] = Renaming(name, is_singular=not is_synonym) if is_safe else None
        return [self._renamings[text] for text in texts]

    def rows_of(self, batch: VQABatch) -> tuple[Tensor, Tensor]:
        """`[Q, N]` each: the rows of each question's detections among its regions, and which are real."""
        counts = np.maximum(batch.regions.counts - self._encoders.tiles, 0)
        places = np.arange(max(counts.max(), 1))
        is_real = places < counts[:, None]
        return batch.to_tensor(batch.regions.starts[:, None] + places * is_real), batch.to_tensor(is_real)

    def keys_at(self, batch: VQABatch, rows: Tensor) -> Tensor:
        """`[Q, N, key_width]`."""
        keys = RegionParts.split(batch.features, self._encoders.key_width).keys
        return functional.embedding(rows, keys).to(batch.boxes.dtype)

    def detections(self, batch: VQABatch) -> Detections:
        """The batch's features must be as they are stored."""
        rows, is_real = self.rows_of(batch)
        keys = self.keys_at(batch, rows)
        boxes = batch.boxes[rows] / batch.image_sizes.repeat(1, 2)[:, None]
        by_name = keys @ self.name_queries.to(keys).T
        return Detections(is_real, boxes, keys, by_name, by_name.amax(dim=2))


class SoftScene(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.habits = nn.Sequential(
            nn.Linear(len(Clues._fields), HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, len(Matches._fields))
        )
        self.direct = nn.Linear(len(Clues._fields), len(Matches._fields))
        for weight in (*self.habits[2].parameters(), *self.direct.parameters()):
            nn.init.zeros_(weight)

    def forward(self, trees: Trees, detections: Detections, detector: Detector) -> Matches:
        questions = torch.tensor(trees.questions, device=detections.boxes.device)
        clues = _clues(trees, questions, detections, detector)
        stacked = torch.stack(clues, dim=2)
        first = FIRST_SHARPNESS * clues.match.maximum(clues.by_meaning) + detections.padding[questions]
        first = first + FIRST_ATTRIBUTES * clues.attributes
        return Matches(*(first[..., None] + self.direct(stacked) + self.habits(stacked)).unbind(dim=2))


def _named(trees: Trees) -> list[tuple[int, str]]:
    """Each name with its phrase's row."""
    return [(row, name) for row, phrase in enumerate(trees.phrases) for name in phrase.names]


def _described(trees: Trees) -> list[tuple[int, str]]:
    """Likewise, with the attributes of the phrases that have any."""
    return [
        (row, " ".join([*phrase.attributes, name]))
        for row, phrase in enumerate(trees.phrases)
        for name in phrase.names or ["thing"]
        if phrase.attributes
    ]


def _clues(trees: Trees, questions: Tensor, detections: Detections, detector: Detector) -> Clues:
    any_name = detections.best_name[questions]
    named, described = _named(trees), _described(trees)
    match = _best_of_texts(named, any_name, questions, detections, detector)
    attributes = _best_of_texts(described, match, questions, detections, detector) - match
    by_meaning = any_name
    if named:
        rows, names = zip(*named, strict=True)
        own = questions.new_tensor(rows)
        logits = (detections.by_name[questions[own]] + detector.meanings(names).to(match)[:, None]).amax(
            dim=2
        )
        by_meaning = _best_by_row(logits, own, any_name)

    match, by_meaning, any_name = (
        each.clamp(min=LEAST_LOGIT) - USUAL_LOGIT for each in (match, by_meaning, any_name)
    )
    best = match.maximum(by_meaning) + detections.padding[questions]
    is_better = best[:, None] > best[..., None]
    covered, iou = (each[questions] for each in geometry.overlaps(detections.boxes))
    is_nameless = match.new_tensor([not phrase.names for phrase in trees.phrases])
    size = (
        geometry.coordinates(detections.boxes)[questions, :, geometry.AXES.index("area")] / geometry.LOG_SCALE
    )
    return Clues(
        match=match,
        by_meaning=by_meaning,
        attributes=attributes.clamp(-2, 2),
        any_name=any_name,
        behind_best=(best.amax(dim=1, keepdim=True) - best).clamp(max=-USUAL_LOGIT),
        doubled=(iou * is_better).amax(dim=2),
        within_better=(covered * is_better).amax(dim=2),
        around_better=(covered.mT * is_better).amax(dim=2),
        size=size / 2 + 1,
        is_nameless=is_nameless[:, None].expand_as(match),
    )


def _best_of_texts(
    texts: list[tuple[int, str]],
    otherwise: Tensor,
    questions: Tensor,
    detections: Detections,
    detector: Detector,
) -> Tensor:
    """`[P, N]`: the best logit for any of a phrase's texts, which come with its row."""
    if not texts:
        return otherwise
    rows, own_texts = zip(*texts, strict=True)
    own = questions.new_tensor(rows)
    queries = detector.queries(own_texts).to(detections.keys)
    return _best_by_row((detections.keys[questions[own]] @ queries[..., None])[..., 0], own, otherwise)


def _best_by_row(values: Tensor, rows: Tensor, otherwise: Tensor) -> Tensor:
    return otherwise.scatter_reduce(0, rows[:, None].expand_as(values), values, "amax", include_self=False)
