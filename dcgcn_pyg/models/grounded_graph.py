"""Reasoning over words, regions and answers, with few enough weights to learn from some hundred examples.

A question has a subject and a reference, as "lamp" and "sofa" in "Is the lamp left of the sofa?". Their words
send the detector's matches to regions. The reference's regions then tell every region how it lies to them,
and the regions vote for answers. Of `Q` questions, the fullest image has `N` regions.
"""

from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_preprocess.encoders.composed import COLOURS
from dcgcn_preprocess.graphs.grounding import PHRASES
from dcgcn_preprocess.graphs.spatial import SPATIAL_FEATURES, spatial_features
from dcgcn_preprocess.records.tree import EDGE_TYPES, base_relation
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.grounding import GroundedWords
from dcgcn_pyg.nn.recorder import current_recording, record_attention

NO_MATCH, FOUND = -8.0, -2.5  # the detector's logits
REFERENCES, CANDIDATES = 4, 32  # regions that send spatial edges, and answers that regions vote on
ABSENT = -1e4
_NOMINAL = ("nsubj", "obj", "obl", "nmod", "root", "conj")
# What a word's cues first say for the subject, and for the reference. Training changes all of these.
_FIRST_CUES = {
    "is nominal": (3, 2),
    "is the first nominal": (2, 0),
    "is a later nominal": (0, 1.5),
    "is one that follows a direction": (0, 1),
    "is the last nominal": (0, 0),
    "is one with a preposition": (-3, 3),
}
_CASE = EDGE_TYPES.index("case")
_GEOMETRY = 7
Layer = TypeVar("Layer", bound=nn.Linear)


def damped(layer: Layer) -> Layer:
    """So that training starts from what the pretrained networks say."""
    with torch.no_grad():
        for weight in layer.parameters():
            weight.mul_(0.1)
    return layer


class _Steered(nn.Module):
    """Weights with a sensible first value, which each question adjusts: `[Q, width]` to `[Q, weights]`."""

    def __init__(self, width: int, first: list[float], freedom: float = 0.5) -> None:
        super().__init__()
        self.usual, self.freedom = nn.Parameter(torch.tensor(first, dtype=torch.float32)), freedom
        self.change = damped(nn.Linear(width, len(first)))

    def forward(self, question: Tensor) -> Tensor:
        return self.usual + self.freedom * self.change(question)


class GroundedGraph(nn.Module):
    queries: Tensor  # [A, key_width]: the detector's
    kinds: Tensor  # [A, 4]: an answer's direction (x, y), 1 for yes and -1 for no, and its number or -1
    is_nominal: Tensor

    def __init__(self, width: int, num_answers: int, key_width: int) -> None:
        super().__init__()
        self.register_buffer("queries", torch.zeros(num_answers, key_width))
        self.register_buffer("kinds", torch.zeros(num_answers, 4))
        is_nominal = torch.tensor([base_relation(each) in _NOMINAL for each in EDGE_TYPES])
        self.register_buffer("is_nominal", is_nominal, persistent=False)
        self.cues = nn.Parameter(torch.tensor(list(_FIRST_CUES.values())))
        self.role, self.phrase = nn.Linear(width, 2), nn.Linear(width, PHRASES)
        self.whole_photo, self.sharpness = _Steered(width, [4.5], 3.0), nn.Parameter(torch.full((2, 1), 2.0))
        self.verify = _Steered(width, [2, 1, 0.5, 0, 0, 0])
        # It first looks near the reference, not on it, and in the direction that was asked for.
        self.look = _Steered(width, [0, 0, 1.5, 0, 0, -2] + [0] * (3 + _GEOMETRY + 2) + [1], 1.0)
        self.point = _Steered(width, [0.2, 0, 0.1, 0, 0])
        self.count = _Steered(width, [0, 0.3, 0.3, 0.3, 0.3, 0])
        self.colour = damped(nn.Linear(COLOURS, key_width, bias=False))

    def forward(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor, logits: Tensor
    ) -> Tensor:
        """Adds the graph's votes to `logits` `[Q, A]`."""
        with torch.autocast(logits.device.type, enabled=False):
            return self._vote(
                batch, grounding, words.to(self.cues), question.to(self.cues), logits.to(self.cues)
            )

    def _vote(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor, logits: Tensor
    ) -> Tensor:
        corners = batch.boxes / batch.image_sizes.repeat(1, 2)[batch.regions.batch]
        boxes, is_real = batch.regions.pad(corners.to(logits))
        padding = torch.where(is_real, 0.0, ABSENT)[:, None]
        directions = grounding.directions.to(logits)
        asked = logits.new_zeros(len(logits), 2).index_add(0, batch.words.batch, directions).clamp(-1, 1)

        roles, is_photo = self._roles(batch, grounding, words, question)
        matches = self._matches(batch, grounding, words, roles, boxes.size(1))
        scores = self.sharpness * matches + padding
        found = scores.softmax(dim=2)
        subject, relations = found[:, :1], _relations(boxes, found[:, 1], is_photo)
        along = relations[..., :2] @ asked[..., None]

        # Sides, and whether the subject lies where the question says.
        weights, holds = self.verify(question), (subject @ along)[:, 0]
        best_there = (scores[:, :1] + 2 * along.mT).softmax(dim=2)
        clues = [
            holds * is_photo,
            holds * (1 - is_photo),
            ((best_there - subject) * matches[:, :1]).sum(dim=2),
        ]
        truth = (torch.cat([*clues, (found * matches).sum(dim=2) / 2 + 1], dim=1) * weights[:, 1:]).sum(dim=1)
        votes = torch.cat([weights[:, :1] * (subject @ relations[..., :2])[:, 0], truth[:, None]], dim=1)
        logits = logits + votes @ self.kinds[:, :3].T + self._counted(question, matches[:, 0], logits)

        # Things, and their attributes: the regions vote on the likeliest answers.
        described = torch.cat([relations, _geometry(boxes), matches.mT / 2 + 1, along], dim=2)
        looked = (self.look(question)[:, None] @ described.mT + padding).log_softmax(dim=2)
        is_thing = ~self.kinds[:, :3].any(dim=1) & (self.kinds[:, 3] < 0)
        chances, candidates = (
            logits.detach().masked_fill(~is_thing, ABSENT).topk(min(CANDIDATES, len(is_thing)))
        )
        tails = batch.regions.pad(batch.features[:, -self.queries.size(1) - COLOURS :])[0].to(logits)
        queries = self.queries[candidates]
        fits = queries @ tails[..., COLOURS:].mT + padding
        colour = self.colour(4 * (subject @ tails[..., :COLOURS] + 1e-3).sqrt() - 0.6)
        evidence = torch.stack(
            [
                (fits + looked).logsumexp(dim=2) + 7,
                fits.amax(dim=2) + 3,
                (fits - fits.amax(dim=1, keepdim=True) + looked).logsumexp(dim=2) + 3,
                (
                    (fits - (fits * is_real[:, None]).sum(2, True) / is_real.sum(dim=1)[:, None, None])
                    * subject
                ).sum(dim=2),
                10 * (queries @ colour.mT)[..., 0],
            ],
            dim=2,
        ).clamp(min=-5)
        evidence = evidence - chances.softmax(dim=1)[:, None] @ evidence  # Things as a whole gain nothing.
        votes = (evidence @ self.point(question)[..., None])[..., 0] * is_thing[candidates]
        logits = logits.scatter_add(1, candidates, votes)
        if current_recording():
            _record(
                batch,
                grounding,
                roles,
                is_photo,
                found[0],
                (fits + looked)[0],
                fits[0],
                candidates[0] == logits.argmax(),
            )
        return logits

    def _roles(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each word's share `[W, 2]` in the two roles, and `[Q, 1]` the whole photo's in the reference."""
        layout, sources = batch.words, grounding.match_edges[0]
        can_name = torch.zeros_like(grounding.heads, dtype=torch.bool).index_fill(0, sources, True)
        prepositions = torch.zeros_like(grounding.heads).index_add(
            0, grounding.heads, (grounding.relations == _CASE).long()
        )
        marks = torch.stack(
            [can_name & self.is_nominal[grounding.relations], grounding.directions.any(dim=1)], dim=1
        )
        so_far = layout.pad(marks.to(words))[0].cumsum(dim=1)
        (rank, directions), nominals = layout.pack(so_far).T, so_far[layout.batch, -1, 0]
        kinds = [rank > 0, rank == 1, rank > 1, directions > 0, rank == nominals, prepositions > 0]
        cues = (torch.stack(kinds, dim=1) & marks[:, :1]).to(words)
        scores, is_word = layout.pad(
            (self.role(words) / 4 + cues @ self.cues).masked_fill(~can_name[:, None], ABSENT)
        )
        scores = scores.masked_fill(~is_word[..., None], 2 * ABSENT)
        is_photo = (self.whole_photo(question) - scores[..., 1].logsumexp(dim=1, keepdim=True)).sigmoid()
        # "Left of the sofa" names its reference. Left to itself, training takes the photo's centre, which is
        # often right and never missed by the detector.
        is_named = layout.pad(cues[:, 3:4] * cues[:, 5:])[0].amax(dim=1)
        return layout.pack(scores.softmax(dim=1)), is_photo * (1 - is_named)

    def _matches(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, roles: Tensor, regions: int
    ) -> Tensor:
        """`[Q, 2, N]`: how well each region fits each role, summed over the edges from words."""
        sources, places = grounding.match_edges
        phrases = (self.phrase(words) / 2).softmax(dim=1).index_select(0, sources)
        strength = ((phrases * grounding.matches).sum(dim=1, keepdim=True) - NO_MATCH).clamp(min=0)
        targets = batch.words.batch[sources] * regions + places
        summed = words.new_zeros(batch.num_questions * regions, 2).index_add(
            0, targets, strength * roles[sources]
        )
        return summed.unflatten(0, (-1, regions)).mT + NO_MATCH

    def _counted(self, question: Tensor, matches: Tensor, logits: Tensor) -> Tensor:
        """`[Q, A]`: a number gains as it nears the count of the subject's regions, under four thresholds."""
        best = matches.amax(dim=1, keepdim=True)
        thresholds = torch.cat([best - 0.7, best - 1.5, best * 0 - 2, best * 0 - 3], dim=1)
        counts = (4 * (matches[:, None] - thresholds[..., None])).sigmoid().sum(dim=2).log1p()
        weights, numbers = self.count(question), self.kinds[:, 3]
        expected = weights[:, :1] + (weights[:, 1:5] * counts).sum(dim=1, keepdim=True)
        votes = -4 * weights[:, 5:].sigmoid() * (numbers.clamp(min=0).log1p() - expected).abs()
        chances = logits.detach().masked_fill(numbers < 0, ABSENT).softmax(dim=1)
        return (votes - (chances * votes).sum(dim=1, keepdim=True)) * (numbers >= 0)


def _relations(boxes: Tensor, reference: Tensor, is_photo: Tensor) -> Tensor:
    """`[Q, N, SPATIAL_FEATURES]`: how each box lies to the reference's boxes, or to the whole photo."""
    shares, likeliest = reference.topk(min(REFERENCES, reference.size(1)))
    shares = torch.cat([shares / shares.sum(dim=1, keepdim=True) * (1 - is_photo), is_photo], dim=1)
    sources = torch.cat(
        [
            boxes.take_along_dim(likeliest[..., None], 1),
            functional.pad(boxes[:, :1, :2] * 0, (0, 2), value=1.0),
        ],
        1,
    )
    edges = spatial_features(boxes[:, None], sources[:, :, None])
    return (shares[:, None] @ edges.flatten(2)).view(len(boxes), -1, SPATIAL_FEATURES)


def _geometry(boxes: Tensor) -> Tensor:
    centre, sides = boxes[..., :2] + boxes[..., 2:] - 1, boxes[..., 2:] - boxes[..., :2]
    return torch.cat(
        [centre, (4 * centre).tanh(), sides, (sides.prod(dim=2, keepdim=True) + 1e-4).log() / 4 + 1], dim=2
    )


def _record(
    batch: VQABatch,
    grounding: GroundedWords,
    roles: Tensor,
    is_photo: Tensor,
    found: Tensor,
    support: Tensor,
    fits: Tensor,
    is_best: Tensor,
) -> None:
    """Of one question: `found` is `[2, N]`, and `support` and `fits` are `[candidates, N]`."""
    by_word = found.new_zeros(len(roles), found.size(1))
    by_word[tuple(grounding.match_edges)] = grounding.matches.amax(dim=1).sigmoid().to(found)
    record_attention("grounding", by_word, "regions", rows="words")
    for name, words, regions, share in zip(
        ("subject", "reference"), roles.T, found, (1, 1 - is_photo[0]), strict=True
    ):
        record_attention(name, words * share, "words")
        record_attention(name, regions * share, "regions")
    if is_best.any() and fits[is_best].max() > FOUND:
        record_attention("answer", support[is_best][0].softmax(dim=0), "regions")
