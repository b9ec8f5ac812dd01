"""Parses a question into phrases and the links between them. Every decision is soft, so that it can be
learned.

A *phrase* is the words about one thing. "What is on the red table?" has the phrases "what is" and "on the red
table". "Red" and "table" are *conditions*: the phrase's objects must have those labels. "On" is a *link*: it
starts the second phrase, and attaches it to the first.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import Layout

from .gates import CUE_WORDS, GATE_RANGES, Cues, Gates, Links
from .operations import OPERATION_SIZES, Operations, operations_from
from .scenes import NEVER
from .tokens import QuestionTokens, likeness

KEY_WIDTH = 16  # of the queries and keys by which two words find each other
# A model that reads in context is taught its parses, and can use more capacity and surer gates.
CONTEXT_KEY_WIDTH = 48
CONTEXT_GATE_RANGE = 3  # multiplies the bounds of the gates
FIRST_PASS_SCALE = 0.5  # It brings that layer's states to the size of an LSTM's, to which they are added.
NUM_MARKS = 2  # further inputs of the LSTMs: whether a word means any label, and any relation
ONE_PHRASE_STEEPNESS = 10
LABEL_BONUS = 3  # What the logit of being a condition gains for a word that means a label.
HEED_START = 4  # The logit that a cue word counts, at the start of training.
CUT_BY_OR = 0.99  # The chance that "or" starts a new phrase.
DISTANT_START = -4  # The logit that a word describes one of another phrase, at the start of training.
DISTANT_COST = 0.2  # Each such pair costs this share of a cut.

# These keep two logs finite.
LEAST_CHANCE_OF_NO_LINK = 1e-5
LEAST_CHANCE_OF_NO_CONDITION = 1e-4

FARTHEST_WORD = 32  # Greater distances count as this one.
# A link starts out attached to the word just before it. These are logits.
PER_WORD_OF_DISTANCE = -0.4
FOR_A_LATER_WORD = -3
LEAST_BY_DISTANCE = -4
DISTANCE_SCALE = 4  # They are stored divided by this, so that the optimiser moves them faster.


class Parse(NamedTuple):
    """Unless it says otherwise, each value is a chance from 0 to 1."""

    is_word: Tensor  # [Q, L]: false for padding
    states: Tensor  # [Q, L, 2 * hidden]: from the LSTMs
    gates: Gates[Tensor]  # logits
    is_condition: Tensor  # [Q, L]
    is_negated: Tensor  # [Q, L]: its condition must fail, and in a contextual model its link too
    links: Links[Tensor]  # [Q, L] each, which add up to 1
    describes: Tensor  # [Q, L, L]: the row's word is in the phrase of the column's word
    attaches: Tensor  # [Q, L, L]: the row's word links its own phrase to that of the column's word
    superlatives: Tensor  # [Q, L, AXES]: weights of any size and sign, such as -3 on x for "leftmost"
    cues: Cues[Tensor]  # [Q] each: the question uses this operation
    complexity: Tensor  # [Q]: about the number of cuts, superlatives, distant words and ignored cues
    operations: Operations[Tensor] | None  # Only a contextual model has these.


class Reader(nn.Module):
    """LSTMs read the question in both directions, and linear layers turn their states into a `Parse`."""

    starts: Tensor
    bounds: Tensor
    cues: Tensor  # [Cues, width]: the vectors of CUE_WORDS. A contextual model has zeros, so no cue fires.

    def __init__(self, width: int, hidden: int, dropout: float, context_width: int = 0) -> None:
        """With a `context_width`, it also reads a text encoder's states, and gives `Operations`."""
        super().__init__()
        self.key_width = CONTEXT_KEY_WIDTH if context_width else KEY_WIDTH
        self.project = nn.Linear(width, hidden, bias=False)
        self.ahead = nn.LSTM(hidden + NUM_MARKS, hidden)
        self.back = nn.LSTM(hidden + NUM_MARKS, hidden)
        self.norm = nn.LayerNorm(2 * hidden)
        self.dropout = nn.Dropout(dropout)

        starts, bounds = torch.tensor([each for gate in GATE_RANGES for each in gate]).T.contiguous()
        bounds = CONTEXT_GATE_RANGE * bounds if context_width else bounds
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("bounds", bounds, persistent=False)
        self.register_buffer("cues", torch.zeros(len(CUE_WORDS), width))
        self.gates = nn.Linear(2 * hidden, len(starts))
        self.heeds = nn.Linear(2 * hidden, len(CUE_WORDS))  # whether a cue word counts in its context
        # Each of these two gives a query, a key and a bias.
        self.far = nn.Linear(2 * hidden, 2 * self.key_width + 1)
        self.attach = nn.Linear(2 * hidden, 2 * self.key_width + 1)

        distances = torch.arange(-FARTHEST_WORD, FARTHEST_WORD + 1)
        logits = PER_WORD_OF_DISTANCE * (distances + 1).abs() + FOR_A_LATER_WORD * (distances >= 0)
        self.by_distance = nn.Parameter(logits.clamp(min=LEAST_BY_DISTANCE) / DISTANCE_SCALE)

        nn.init.normal_(self.project.weight, std=0.7)
        nn.init.normal_(self.gates.weight, std=0.005)
        nn.init.zeros_(self.gates.bias)
        nn.init.zeros_(self.heeds.weight)
        nn.init.constant_(self.heeds.bias, HEED_START)

        self.context = _ContextLayer(context_width, hidden, dropout) if context_width else None
        self.operations = nn.Linear(2 * hidden, sum(OPERATION_SIZES)) if context_width else None

    def forward(
        self,
        tokens: QuestionTokens,
        means_any_label: Tensor,
        means_any_relation: Tensor,
        context: Tensor | None = None,
    ) -> Parse:
        """`means_any_label` and `means_any_relation` are `[Q, L]`. `context` is `[W, context_width]`."""
        is_word = tokens.is_word[..., None]
        states = self._states(
            tokens, torch.stack([means_any_label, means_any_relation], dim=2).detach(), context
        )
        operations = operations_from(self.operations(states), tokens.is_word) if self.operations else None
        logits = self.starts + self.bounds * (self.gates(states) / self.bounds).tanh()
        gates = Gates(*logits.split([len(gate) for gate in GATE_RANGES], dim=2))

        is_cue_word = likeness(tokens.clean @ self.cues.T)[tokens.rows] * is_word
        heed_logits = self.heeds(states)
        word_cues = Cues(*(is_cue_word * heed_logits.sigmoid()).unbind(dim=2))

        is_condition = (gates.condition[..., 0] + LABEL_BONUS * means_any_label).sigmoid() * tokens.is_word
        links = Links(*(gates.link.softmax(dim=2) * (1 - word_cues.near[..., None])).unbind(dim=2))
        links = links._replace(near=links.near + word_cues.near)
        superlatives = gates.extreme_axes * gates.extreme.sigmoid() * is_word

        # The log of the chance that a word continues the phrase before it: it is no cut, no link and not
        # "or".
        continues = functional.logsigmoid(-gates.cut[..., 0]) + (links.none + LEAST_CHANCE_OF_NO_LINK).log()
        continues = continues + (1 - CUT_BY_OR * Cues(*is_cue_word.unbind(dim=2)).or_word).log()
        adjoining = _with_no_cut_between(continues)
        distant = (1 - adjoining) * self._describes_from_afar(states, is_word)
        describes = (adjoining + distant) * is_word

        complexity = (
            ((1 - continues.exp()) * tokens.is_word).sum(dim=1)
            + superlatives.abs().sum(dim=(1, 2))
            + DISTANT_COST * distant.sum(dim=(1, 2))
            - (is_cue_word * functional.logsigmoid(heed_logits)).sum(dim=(1, 2))
        )
        word_cues = word_cues._replace(
            same=word_cues.same * _follows_one_phrase(is_condition.detach(), describes.detach())
        )
        is_negated = _until_next_condition(word_cues.negation, is_condition.detach())
        return Parse(
            is_word=tokens.is_word,
            states=states,
            gates=gates,
            is_condition=is_condition,
            is_negated=operations.is_negated if operations else is_negated,
            links=links,
            describes=describes,
            attaches=self._attachment_targets(states, is_word) @ describes * is_word,
            superlatives=superlatives,
            cues=Cues(*(each.amax(dim=1) for each in word_cues)),
            complexity=complexity,
            operations=operations,
        )

    def _states(self, tokens: QuestionTokens, marks: Tensor, context: Tensor | None) -> Tensor:
        """`[Q, L, 2 * hidden]`. `marks` `[Q, L, 2]` are the LSTMs' further inputs."""
        layout = tokens.layout
        words = layout.pack(tokens.per_word(self.project(tokens.vectors)))
        first_pass = self.context(context, words, layout) if self.context else None
        if first_pass is not None:
            ahead, back = first_pass.chunk(2, dim=1)
            words = ahead + back
        states = _both_ways(self.ahead, self.back, torch.cat([words, layout.pack(marks)], dim=1), layout)
        if first_pass is not None:
            states = states + first_pass
        return layout.pad(self.dropout(self.norm(states)))[0]

    def _describes_from_afar(self, states: Tensor, is_word: Tensor) -> Tensor:
        """`[Q, L, L]`: the row's word is in the phrase of the column's word, although a cut lies between
        them.

        In "Is the cup on the table red?", "red" describes "cup" in this way.
        """
        described, describing, bias = self.far(states).split(self.key_width, dim=2)
        padding = NEVER * ~is_word
        return (
            describing @ described.mT / self.key_width**0.5 + bias + DISTANT_START + padding + padding.mT
        ).sigmoid()

    def _attachment_targets(self, states: Tensor, is_word: Tensor) -> Tensor:
        """`[Q, L, L]`: each row is a distribution over the word that the row's word attaches to as a link."""
        query, key, bias = self.attach(states).split(self.key_width, dim=2)
        places = torch.arange(states.size(1), device=states.device)
        distances = (places - places[:, None]).clamp(-FARTHEST_WORD, FARTHEST_WORD)
        by_distance = DISTANCE_SCALE * self.by_distance[distances + FARTHEST_WORD]
        return (query @ key.mT / self.key_width**0.5 + by_distance + (bias + NEVER * ~is_word).mT).softmax(
            dim=2
        )


class _ContextLayer(nn.Module):
    """A first pair of LSTMs, over each word's vector and its state in the text encoder."""

    def __init__(self, context_width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(
            nn.LayerNorm(context_width), nn.Dropout(dropout), nn.Linear(context_width, hidden)
        )
        self.ahead = nn.LSTM(2 * hidden, hidden)
        self.back = nn.LSTM(2 * hidden, hidden)
        self.norm = nn.LayerNorm(2 * hidden)
        self.dropout = nn.Dropout(dropout)

    def forward(self, context: Tensor, words: Tensor, layout: Layout) -> Tensor:
        """From `context` `[W, context_width]` and `words` `[W, hidden]` to `[W, 2 * hidden]`."""
        inputs = self.dropout(torch.cat([self.project(context), words], dim=1))
        return self.dropout(self.norm(_both_ways(self.ahead, self.back, inputs, layout))) * FIRST_PASS_SCALE


def _both_ways(ahead: nn.LSTM, back: nn.LSTM, words: Tensor, layout: Layout) -> Tensor:
    """`[W, C]` to `[W, 2 * hidden]`."""
    backwards = layout.reverse(layout.recur(back, layout.reverse(words)))
    return torch.cat([layout.recur(ahead, words), backwards], dim=1)


def _with_no_cut_between(continues: Tensor) -> Tensor:
    """`[Q, L, L]`: the chance of no cut between two words. `continues` `[Q, L]` is each word's log."""
    so_far = continues.cumsum(dim=1)
    return (-(so_far[:, :, None] - so_far[:, None]).abs()).exp()


def _follows_one_phrase(is_condition: Tensor, describes: Tensor) -> Tensor:
    """`[Q, L]`: all conditions up to this word are in one phrase, and none comes after the next word.

    This tells "Are the cups the same colour?" from "Is the cup the same colour as the bowl?".
    """
    in_two_phrases = is_condition[..., None] * is_condition[:, None] * (1 - describes)
    two_so_far = in_two_phrases.triu().amax(dim=1).cummax(dim=1).values
    two_words_on = functional.pad(is_condition, (0, 2))[:, 2:]
    one_comes_later = two_words_on.flip(1).cummax(dim=1).values.flip(1)
    fails = torch.maximum(two_so_far, one_comes_later)
    return (ONE_PHRASE_STEEPNESS * (0.5 - fails)).sigmoid()  # a soft test that it is below a half


def _until_next_condition(marks: Tensor, is_condition: Tensor) -> Tensor:
    """`[Q, L]`: spreads each of `marks` to the words after it, up to and including the first condition."""
    log_no_condition = (1 - is_condition + LEAST_CHANCE_OF_NO_CONDITION).log().cumsum(dim=1)
    before_each = functional.pad(log_no_condition, (1, -1))
    reaches = (before_each[:, None] - log_no_condition[..., None]).clamp(max=0).exp().triu(1)
    return (marks[:, None] @ reaches)[:, 0].clamp(max=1)
