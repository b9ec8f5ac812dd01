"""The model itself: a small head on the joint encoder's answers, to which the graph and the members add."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import (
    Advice,
    DataSummary,
    Drawing,
    Example,
    GlimpseMembers,
    GroundedWords,
    NonNegativeInt,
    PositiveInt,
    Probability,
    RegionParts,
    Setup,
    TextEncoder,
    TrainingSet,
    Vocabulary,
    VocabularyAxis,
    VQABatch,
    VQAModel,
    is_explaining,
    load_text_encoder,
    record_attention,
    register_model,
)

from . import figure, recipe, start
from .graph import GroundedGraph, answer_kinds, of_things_alone
from .layers import damped_linear
from .reader import TreeReader

COMMON_ANSWER = 8  # An answer gets weights of its own if it is right on this many images.
LEAST_LOG_PROBABILITY = -16.0  # of the joint encoder, so that the head can still overrule it
# Where three of the weights in `Trust` start. The others start at 0.
FREQUENCY_START = 0.3
UNSEEN_START = -0.5
FIRST_TOKEN_START = 0.7
MENTION_SCALE = 3
LONGER_ANSWER_PENALTY = 2  # in nats, in place of the unknown probability of an answer's later tokens


class Trust(NamedTuple):
    """How much a question weights each thing that is known about an answer. Each is `[Q, 1]`."""

    frequency: Tensor  # the log of the number of training images on which it is right
    unseen: Tensor  # It is right on none.
    mentioned: Tensor  # The question spells it out.
    first_token: Tensor  # the joint encoder's log probability of its first token
    longer: Tensor  # It has more than one token.
    last_token: Tensor  # the log probability of its last token, if it has more than one


@register_model("grounded")
class Grounded(VQAModel):
    """Our model for photos. It corrects BLIP's answers with a small head, and with a graph from the
    question's words to the detector's regions.

    A text encoder reads its words, so it has no vocabulary of them.

    Args:
        hidden: The width of the head and of the graph.
        graph: Use the graph. It is off without a detector, and in languages other than English.
        members: The number of small networks that learn from the image features. `auto` chooses 0 or 4 by
            validation, and setting this skips those trials.
        member_hidden: The width of each member.
        dropout: The dropout rate.
        lean: Extra weight on BLIP's own answer, when answering but not in training. `auto` chooses 0 or 0.5.
        encoder: The text encoder. Training copies it from `data.text_encoder`.
        encoder_revision: That encoder's revision. Training sets it.
        text_width: That encoder's width. Training sets it.
        joint_width: The width of BLIP's states. Training sets it.
        key_width: The width of the detector's region embeddings. Training sets it.
        tiles: The members read only this many of the last regions, or all with 0. Training sets it.
        unseen_answers: How many of the answers never occurred in training. They are up to 3,000 of BLIP's
            suggestions, the questions' words and everyday nouns. Training sets it.
    """

    presets: ClassVar = recipe.PRESETS
    has_softmax = True
    reads_labels = False
    reads_grounding = True
    encodes_words = True
    knows_every_word = True
    takes_static_shapes = False
    word_mean: Tensor  # [text_width]: the mean of training's word vectors
    answer_vectors: Tensor  # [A, text_width]: from the text encoder
    answer_tokens: Tensor  # [2, A, joint_width + 1]: from `JointEncoder.answer_vectors`
    answer_images: Tensor  # [A]: the number of training images on which the answer is right

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 64,
        graph: bool = True,
        members: NonNegativeInt = 0,
        member_hidden: PositiveInt = 128,
        dropout: Probability = 0.3,
        lean: Annotated[float, Meta(ge=0, le=100)] = 0.0,
        encoder: str = recipe.TEXT_ENCODER,
        encoder_revision: str = "",
        text_width: PositiveInt = 384,
        joint_width: NonNegativeInt = 0,
        key_width: NonNegativeInt = 0,
        tiles: NonNegativeInt = 0,
        unseen_answers: NonNegativeInt = 0,
    ) -> None:
        super().__init__(feature_width)
        self.lean = lean
        self.needs_photo = bool(joint_width or (graph and key_width))
        self._encoder_name = encoder
        self._encoder_revision = encoder_revision
        self._key_width = key_width
        self._tiles = tiles
        self._seen_answers = num_answers - unseen_answers  # They come first in the list.
        self.register_buffer("word_mean", torch.zeros(text_width))
        self.register_buffer("answer_vectors", torch.zeros(num_answers, text_width))
        self.register_buffer("answer_tokens", torch.zeros(2, num_answers, joint_width + 1))
        self.register_buffer("answer_images", torch.zeros(num_answers))

        self.dropout = nn.Dropout(dropout)
        self.reader = TreeReader(text_width, hidden)
        self.joint = nn.Linear(2 * joint_width, hidden) if joint_width else None
        head_width = 2 * hidden if joint_width else hidden
        self.meaning = damped_linear(head_width, text_width, bias=False)
        self.own = damped_linear(head_width, self._seen_answers)
        self.trust = damped_linear(hidden, len(Trust._fields))
        self.graph = GroundedGraph(hidden, num_answers, key_width) if graph and key_width else None
        self.members = GlimpseMembers(
            members, text_width, feature_width - key_width, self._seen_answers, hidden=member_hidden
        )
        if members:  # They learn a correction to each word's vector.
            self.embedding = nn.Embedding(num_words, text_width, padding_idx=0)
            nn.init.zeros_(self.embedding.weight)

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return recipe.advice(data, chosen)

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        return start.set_up(data)

    def fill_weights(self, data: TrainingSet) -> None:
        answers = list(map(Vocabulary.answer_form, data.vocabulary.answers))
        if not data.source:  # Its mean is inherited.
            self.word_mean.copy_(self.text_encoder.encode(data.vocabulary.words[1:]).mean(dim=0))
        self.answer_vectors.copy_(self.text_encoder.vectors(answers))
        self.answer_images.copy_(data.images_per_answer())
        if self.joint and data.joint_encoder:
            tokens = data.joint_encoder.answer_vectors(answers)
            if tokens is not None:
                self.answer_tokens.copy_(tokens)
        if self.graph:
            self.graph.queries.copy_(data.detector_queries(answers))
            self.graph.kinds.copy_(answer_kinds(answers))

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        """What `fill_weights` found out about the answers is not inherited, except how common they were."""
        tables = {"answer_vectors": 0, "answer_tokens": 1}
        if self.graph:
            tables |= {"graph.queries": 0, "graph.kinds": 0}
        axes = [VocabularyAxis(name, "answers", dim, keep="own") for name, dim in tables.items()]
        return [*axes, VocabularyAxis("answer_images", "answers", keep="either")]

    def own_figures(self, example: Example) -> list[Drawing]:
        has_used_graph = any(each.part == "grounding" for each in example.attention)
        return [figure.drawing(example)] if has_used_graph else []

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return load_text_encoder(self._encoder_name, self._encoder_revision)

    def standardize_features(self, features: Tensor) -> Tensor:
        """The graph needs the detector's keys as they are, so only the members standardise what they read."""
        return features

    def forward(self, batch: VQABatch) -> Tensor:
        """Log probabilities `[Q, A]`. With members, they are the mean of each member's."""
        assert batch.grounding is not None
        grounding = of_things_alone(batch.grounding, batch)
        vectors = self.text_encoder.vectors(batch.word_texts, self._mean_on_host).to(self.word_mean)
        words, question = self.reader(batch, grounding, vectors)

        trust = Trust(*self.trust(question).to(self.answer_images).split(1, dim=1))
        logits = self._by_frequency(batch, grounding, trust)
        if self.joint:
            first_token, last_token = self._token_log_probabilities(grounding)
            # The last token's log probability is brought from about -9 to -3 to between -1 and 1.
            of_longer = trust.longer + trust.last_token * (last_token / 3 + 2)
            logits = (
                logits + (FIRST_TOKEN_START + trust.first_token) * first_token + self._is_longer * of_longer
            )
        logits = logits + self._by_head(batch, grounding, question)
        if self.graph:
            logits = self.graph(batch, grounding, words, question, logits)
        if self.joint and not self.training:
            # The head has seen its training photos, and so learns to trust itself more than new photos
            # warrant.
            logits = logits + self.lean * (first_token - LONGER_ANSWER_PENALTY * self._is_longer)

        if not self.members:
            return logits.log_softmax(dim=1)
        by_members = self._by_members(batch, vectors + self.embedding(batch.tokens))
        return (logits + self._for_all_answers(by_members)).log_softmax(dim=2).mean(dim=0)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        return -(logits * target).sum(dim=1)

    @cached_property
    def _mean_on_host(self) -> Tensor:
        return self.word_mean.cpu()

    @cached_property
    def _is_longer(self) -> Tensor:
        """`[A]`: whether the answer has more than one token."""
        return (self.answer_tokens[0] != self.answer_tokens[1]).any(dim=1)

    def _for_all_answers(self, of_seen: Tensor) -> Tensor:
        return functional.pad(of_seen, (0, len(self.answer_images) - self._seen_answers))

    def _by_frequency(self, batch: VQABatch, grounding: GroundedWords, trust: Trust) -> Tensor:
        """`[Q, A]`: logits from how often each answer was right in training, and whether the question names
        it.
        """
        images = self.answer_images.expand(batch.num_questions, -1)
        if self.training and batch.target is not None:
            # The question's own image is not counted, so that a rare answer looks as new as it would on a new
            # photo.
            images = (images - (batch.target > 0).to(images)).clamp(min=0)
        logits = (FREQUENCY_START + trust.frequency) * images.log1p()
        logits = logits + (UNSEEN_START + trust.unseen) * (images == 0)
        questions, answers = grounding.mentions
        bonus = MENTION_SCALE * trust.mentioned[questions, 0]
        return logits.index_put((questions, answers), bonus, accumulate=True)

    def _token_log_probabilities(self, grounding: GroundedWords) -> tuple[Tensor, Tensor]:
        """`[Q, A]` each: how likely the joint encoder is to start with each answer's first token, and its
        last.
        """
        with torch.autocast(self.answer_tokens.device.type, enabled=False):
            with_bias = functional.pad(grounding.summaries.to(self.answer_tokens), (0, 1), value=1.0)
            first, last = functional.linear(with_bias, self.answer_tokens.flatten(0, 1)).chunk(2, dim=1)
        total = first.logsumexp(dim=1, keepdim=True)
        return (first - total).clamp(min=LEAST_LOG_PROBABILITY), (last - total).clamp(
            min=LEAST_LOG_PROBABILITY
        )

    def _by_head(self, batch: VQABatch, grounding: GroundedWords, question: Tensor) -> Tensor:
        """`[Q, A]`: logits by each answer's meaning, and for a common answer also by weights of its own."""
        if self.joint:
            mean_state = batch.words.pool(grounding.states)[0]
            states = torch.stack([grounding.summaries, mean_state], dim=1).to(self.answer_tokens)
            states = functional.layer_norm(states, states.shape[2:]).flatten(1)
            question = torch.cat([question, functional.gelu(self.joint(self.dropout(states)))], dim=1)
        question = self.dropout(question)
        by_meaning = self.meaning(question) @ self.answer_vectors.T / self.answer_vectors.size(1) ** 0.5
        is_common = self.answer_images[: self._seen_answers] >= COMMON_ANSWER
        return by_meaning + self._for_all_answers(self.own(question) * is_common)

    def _by_members(self, batch: VQABatch, vectors: Tensor) -> Tensor:
        """`[members, Q, seen answers]`. They read each image's last `tiles` regions, without keys."""
        counts = batch.regions.counts
        kept = np.minimum(counts, self._tiles) if self._tiles else counts
        from_end = counts.cumsum().repeat(counts) - np.arange(counts.sum())
        rows = batch.to_tensor(np.flatnonzero(from_end <= kept.repeat(counts)))
        tiles = replace(batch, boxes=batch.boxes[rows], region_counts=kept)

        parts = RegionParts.split(super().standardize_features(batch.features[rows]), self._key_width)
        features = torch.cat([parts.appearance, parts.colours], dim=1)
        logits, attention = self.members(tiles, vectors, features, self.answer_vectors[: self._seen_answers])
        if is_explaining():
            weights = tiles.regions.pack(attention).mean(dim=1)
            record_attention(
                "pooling", weights.new_zeros(len(batch.boxes)).index_copy(0, rows, weights), "regions"
            )
        return logits
