"""How `guided` reads: a vector for any word, the labels that a word means, and what each word does.

Of `Q` questions the longest has `L` words, and the fullest scene `V` labels and `K` relations.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.encoders.text import HubTextEncoder, TextEncoder, load_text_encoder
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.guided_wording import Asked
from dcgcn_pyg.nn.layout import to_device

NEVER = -1e4  # A score for padding.
AXES = 7  # See `guided_scene.ranks`.
LINK_WIDTH, FARTHEST_WORD, MATCH_RANK = 16, 32, 32
# A cosine counts for this many nats, and a word means no label whose cosine is below the floor.
MATCH_SHARPNESS, MATCH_FLOOR = 20, 0.35
MOST_REMEMBERED, COMMON_WORDS = 50_000, 800
Cue = TypeVar("Cue")


class Cues(NamedTuple, Generic[Cue]):
    """Operations that training's questions may never use. Each works wherever a word means its name."""

    negation: Cue
    either: Cue
    near: Cue
    all: Cue
    any: Cue
    same: Cue
    different: Cue


CUES = Cues("not", "or", "near", "all", "any", "same", "different")


class WordVectors:
    """A run's own words have their vectors in its checkpoint. Others get theirs when they first occur.

    Without a text encoder, a word's vector follows from its spelling, and so matches only that word.
    """

    def __init__(self, encoder: str, revision: str, width: int) -> None:
        self.is_pretrained = bool(encoder)
        self._encoder_name, self._revision, self._width = encoder, revision, width
        self._others: dict[str, Tensor] = {}

    @cached_property
    def _encoder(self) -> TextEncoder | None:
        return load_text_encoder(self._encoder_name, self._revision) if self._encoder_name else None

    @cached_property
    def common(self) -> Tensor:
        """`[words, width]`: the language's commonest words, if the encoder knows which they are."""
        words = self._encoder.common_words(COMMON_WORDS) if isinstance(self._encoder, HubTextEncoder) else []
        return self.encode(words) if words else torch.zeros(0, self._width)

    @torch.no_grad()
    def encode(self, words: Sequence[str]) -> Tensor:
        """`[words, width]`, on the CPU."""
        if len(self._others) > MOST_REMEMBERED:
            self._others.clear()
        if new := [word for word in words if word not in self._others]:
            spelled_out = ["not" if word == "n't" else word for word in new]
            with torch.autocast("cpu", enabled=False):
                found = self._encoder.encode(spelled_out) if self._encoder else map(self._drawn, spelled_out)
            self._others.update(zip(new, found, strict=True))
        return torch.stack([self._others[word].float() for word in words])

    def look_up(self, words: Sequence[str], vocabulary: Vocabulary, table: Tensor) -> Tensor:
        """`[words, width]`. The first word is padding, and takes the table's first row."""
        rows = np.array([0, *map(vocabulary.word_id, words[1:])])
        vectors, others = table[to_device(rows, table.device)], (rows == 0).nonzero()[0][1:]
        if len(others):
            vectors[to_device(others, table.device)] = self.encode([words[at] for at in others]).to(table)
        return vectors

    def _drawn(self, word: str) -> Tensor:
        # numpy promises never to change this generator's numbers, and stored runs depend on them.
        generator = np.random.RandomState(xxh3_64_intdigest(word.encode()) % 2**32)
        return torch.from_numpy(generator.standard_normal(self._width))


class Matcher(nn.Module):
    """Which of a scene's terms a word means. The terms compete, with each other and with all known ones.

    So "red" does not mean a scene's blue thing, although their vectors are close: there is a better label.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.word, self.term = (nn.Linear(width, MATCH_RANK, bias=False) for _ in range(2))
        nn.init.zeros_(self.word.weight)
        nn.init.normal_(self.term.weight, std=0.3)
        self.sharpness, self.floor, self.margin = (
            nn.Parameter(torch.tensor(start)) for start in (1.0, 0.0, 1.0)
        )

    def forward(
        self, asked: Asked, vectors: Tensor, known: Tensor, spelling: Tensor, terms: Tensor, count: int
    ) -> tuple[Tensor, Tensor]:
        """The logit `[Q, V, L]` that a word means one of `terms` `[Q, V]`, and from -1 to 1 `[Q, L]` that it
        means any term at all.

        `vectors` are the lexicon's, `known` those of training's terms, and `count` is the number of terms.
        """
        query = MATCH_SHARPNESS * self.sharpness * asked.vectors
        query = query + 2 * self.word(asked.vectors) @ self.term.weight
        by_word = (vectors @ query.T).index_select(0, spelling[1])
        by_term = by_word.new_full((count, len(query)), NEVER)
        by_term = by_term.scatter_reduce(0, spelling[0, :, None].expand_as(by_word), by_word, "amax")
        places = (terms[..., None] * len(query) + asked.tokens[:, None]).flatten()
        scores = by_term.flatten().index_select(0, places).view(*terms.shape, -1)
        scores = scores.masked_fill(terms[..., None] == 0, NEVER)
        of_known = functional.pad(query @ known.T, (0, 1), value=NEVER).logsumexp(dim=1)
        best = torch.maximum(scores.amax(dim=1), of_known[asked.tokens])
        floor = MATCH_SHARPNESS * MATCH_FLOOR + 4 * self.floor
        return scores - torch.maximum(best, floor)[:, None] + 4 * self.margin, ((best - floor) / 4).tanh()


class Gates(NamedTuple):
    """What each word does, as logits `[Q, L, n]`."""

    condition: Tensor  # Objects must have this label.
    cut: Tensor  # A new phrase starts here.
    link: Tensor  # It relates two phrases: not at all, by edges, by a shared label, by order, by nearness.
    extreme: Tensor  # It asks for the extreme...
    extreme_axes: Tensor  # ...in this direction.
    order_axes: Tensor  # The direction of an order.
    edge_strength: Tensor
    edge_direction: Tensor
    mention: Tensor  # How much it adds to its label as an answer.
    option: Tensor  # It is one of the answers that the question offers.
    roles: Tensor  # See `guided_answers.Roles`.


# Each gate's first values, and how far it can move. A gate that training has no use for would drift, or
# close too far for fine-tuning to open it.
_GATES: dict[str, tuple[list[float], list[float]]] = {
    "condition": ([0], [9]),
    "cut": ([-2.5], [6]),
    "link": ([2.5, 0, -1, -2, -2], [4, 4, 4, 3, 3]),
    "extreme": ([-3], [5]),
    "extreme_axes": ([0] * AXES, [3] * AXES),
    "order_axes": ([0] * AXES, [8] * AXES),
    "edge_strength": ([1], [2]),
    "edge_direction": ([0], [5]),
    "mention": ([-1], [3]),
    "option": ([0], [4]),
    "roles": ([0] * 10, [5] * 10),
}


class Reading(NamedTuple):
    states: Tensor  # [Q, L, 2 * hidden]
    gates: Gates
    conditions: Tensor  # [Q, L]: from 0 to 1, as all below
    negated: Tensor  # [Q, L]
    links: Tensor  # [Q, L, 5]
    describes: Tensor  # [Q, L, L]: the word of a row describes the thing of a column's word
    attaches: Tensor  # [Q, L, L]: what a row's relation finds is a condition on the thing of a column's word
    extremes: Tensor  # [Q, L, AXES], of any size and sign
    says: Cues[Tensor]  # [Q]
    complexity: Tensor  # [Q]: how much of all this it used


class Reader(nn.Module):
    """By default a question is one phrase about one thing. Each cut and relation costs a little."""

    starts: Tensor
    bounds: Tensor
    cues: Tensor

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Linear(width, hidden, bias=False)
        self.ahead, self.back = nn.LSTM(hidden + 2, hidden), nn.LSTM(hidden + 2, hidden)
        self.norm, self.dropout = nn.LayerNorm(2 * hidden), nn.Dropout(dropout)
        for name, part in (("starts", 0), ("bounds", 1)):
            values = [float(value) for gate in _GATES.values() for value in gate[part]]
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.register_buffer("cues", torch.zeros(len(CUES), width))
        self.gates, self.heeds = nn.Linear(2 * hidden, len(self.starts)), nn.Linear(2 * hidden, len(CUES))
        self.far, self.attach = (nn.Linear(2 * hidden, 2 * LINK_WIDTH + 1) for _ in range(2))
        # A relation starts out attached to the word before it. It is scaled up in use, to learn faster.
        distances = torch.arange(-FARTHEST_WORD, FARTHEST_WORD + 1)
        self.by_distance = nn.Parameter(
            (-0.4 * (distances + 1).abs() - 3 * (distances >= 0)).clamp(min=-4) / 4
        )
        nn.init.normal_(self.project.weight, std=0.7)
        nn.init.normal_(self.gates.weight, std=0.005)
        for tensor, start in ((self.gates.bias, 0), (self.heeds.weight, 0), (self.heeds.bias, 4)):
            nn.init.constant_(tensor, start)

    def forward(self, asked: Asked, is_label: Tensor, is_relation: Tensor) -> Reading:
        """`is_label` and `is_relation` `[Q, L]` are from -1 to 1."""
        words, is_word = asked.layout, asked.is_word[..., None]
        kinds = torch.stack([is_label, is_relation], dim=2).detach()
        x = words.pack(torch.cat([functional.embedding(asked.tokens, self.project(asked.vectors)), kinds], 2))
        ahead, back = words.recur(self.ahead, x), words.reverse(words.recur(self.back, words.reverse(x)))
        states = words.pad(self.dropout(self.norm(torch.cat([ahead, back], dim=1))))[0]
        logits = self.starts + self.bounds * (self.gates(states) / self.bounds).tanh()
        gates = Gates(*logits.split([len(starts) for starts, _ in _GATES.values()], dim=2))

        means_cue = (10 * (asked.clean @ self.cues.T - 0.5)).clamp(0, 1)[asked.tokens] * is_word
        heeds = self.heeds(states)
        says = Cues(*(means_cue * heeds.sigmoid()).unbind(dim=2))
        conditions = (gates.condition[..., 0] + 3 * is_label).sigmoid() * asked.is_word
        links = gates.link.softmax(dim=2) * (1 - says.near[..., None])
        links = links + functional.pad(says.near[..., None], (4, 0))

        goes_on = functional.logsigmoid(-gates.cut[..., 0]) + (links[..., 0] + 1e-5).log()
        goes_on = goes_on + (1 - 0.99 * Cues(*means_cue.unbind(dim=2)).either).log()
        cuts, no_word = goes_on.cumsum(dim=1), NEVER * ~is_word
        in_phrase = (-(cuts[:, :, None] - cuts[:, None]).abs()).exp()
        query, key, bias = self.far(states).split(LINK_WIDTH, dim=2)
        from_afar = (1 - in_phrase) * (key @ query.mT / 4 + bias - 4 + no_word + no_word.mT).sigmoid()
        describes = (in_phrase + from_afar) * is_word

        query, key, bias = self.attach(states).split(LINK_WIDTH, dim=2)
        places = torch.arange(states.size(1), device=states.device)
        distances = (places - places[:, None]).clamp(-FARTHEST_WORD, FARTHEST_WORD) + FARTHEST_WORD
        heads = (query @ key.mT / 4 + 4 * self.by_distance[distances] + (bias + no_word).mT).softmax(dim=2)

        extremes = gates.extreme_axes * gates.extreme.sigmoid() * is_word
        used = ((1 - goes_on.exp()) * asked.is_word).sum(dim=1) + extremes.abs().sum(dim=(1, 2))
        used = (
            used
            + 0.2 * from_afar.sum(dim=(1, 2))
            - (means_cue * functional.logsigmoid(heeds)).sum(dim=(1, 2))
        )
        says = says._replace(same=says.same * _is_of_one_set(conditions.detach(), describes.detach()))
        return Reading(
            states,
            gates,
            conditions,
            _next_condition(says.negation, conditions.detach()),
            links,
            describes,
            heads @ describes * is_word,
            extremes,
            Cues(*(each.amax(dim=1) for each in says)),
            used,
        )


def _is_of_one_set(conditions: Tensor, describes: Tensor) -> Tensor:
    """`[Q, L]`: the conditions before a word are one phrase, and there is none after the next word."""
    apart = (conditions[..., None] * conditions[:, None] * (1 - describes)).triu().amax(dim=1)
    later = functional.pad(conditions, (0, 2))[:, 2:].flip(1).cummax(dim=1).values.flip(1)
    return (5 - 10 * torch.maximum(apart.cummax(dim=1).values, later)).sigmoid()


def _next_condition(marks: Tensor, conditions: Tensor) -> Tensor:
    """`[Q, L]`: each mark reaches the words after it, up to and with the first that is a condition."""
    passed = (1 - conditions + 1e-4).log().cumsum(dim=1)
    reach = (functional.pad(passed, (1, -1))[:, None] - passed[..., None]).clamp(max=0).exp().triu(1)
    return (marks[:, None] @ reach)[:, 0].clamp(max=1)
