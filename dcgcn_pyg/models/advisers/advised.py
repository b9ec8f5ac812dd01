"""The base class of a model that builds on the advisers."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_pyg import (
    Advice,
    DataSummary,
    Encoders,
    GlimpseMembers,
    NonNegativeInt,
    PositiveInt,
    Probability,
    Setup,
    TrainingSet,
    Vocabulary,
    VocabularyAxis,
    VQABatch,
    VQAModel,
    is_explaining,
    record_attention,
    record_drawing,
)

from . import figure, recipe
from .advisers import BUILTIN, Advisers
from .briefs import LEAST_CANDIDATE, Brief, Briefing, answer_list, briefing_of
from .head import Head, for_all
from .inputs import Inputs
from .memory import briefs_for
from .pointer import Pointer
from .precedents import Aspects, Precedents, aspects_of
from .soft_scene import NEVER
from .verdict import Deference, Verdicts

# Without members, this is added to each answer's chance in training. A question that nothing could have
# answered then teaches nothing, where it would teach the model to doubt the advisers.
UNEXPLAINED = 0.003
FILLING_BATCH = 256
# Members serve where the advisers know little, so they keep questions that are this much less familiar.
LEAD_OF_MEMBERS = 3


class _Read(NamedTuple):
    """What no trained weight has touched yet."""

    briefing: Briefing
    word_vectors: Tensor  # [W, text_width], of unit variance
    appearance: Tensor  # [R, width]: the standardised features, without the detector's keys


class AdvisedModel(VQAModel):
    """The base class of a model for photos that starts from the answers of `builtin:photos`.

    Override `reason`. The model then learns how far to trust each adviser, and what to add.

    Args:
        hidden: The width of the words' and regions' vectors.
        dropout: The dropout rate.
        image_graph: Which regions `batch.region_edges` joins.
        advised: Build on the advisers. `auto` turns this on for photos that a detector or a joint encoder
            read.
        reasoner: With advisers, use the graph over the detector's regions. Without it, the joint encoder is
            the only adviser.
        members: With advisers, the number of small networks that also learn from the image features, as in
            `glimpse`. `auto` adds four where the advisers know little, as on scans.
        precedents: With advisers, the most training questions that the run stores, as vectors with their
            answers, to answer like questions alike. Each takes 2 kB.
        open_answers: With advisers, also give their answers that the run's list lacks. `--answers` turns it
            off.
        encoders: The pretrained networks that read the photos. Training sets it.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"advised": recipe.ADVISED}

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 64,
        dropout: Probability = 0.3,
        image_graph: str = "pruned",
        advised: bool = True,
        reasoner: bool = True,
        members: NonNegativeInt = 0,
        precedents: NonNegativeInt = recipe.MOST_PRECEDENTS,
        open_answers: bool = True,
        encoders: Encoders = Encoders(),
    ) -> None:
        super().__init__(feature_width, image_graph)
        self.advised = advised
        if not advised:
            return
        self.has_softmax = self.reads_grounding = self.reads_answers = True
        self.encodes_words = self.knows_every_word = True
        self.reads_labels = self.shares_images = self.takes_static_shapes = False
        self.open_answers = open_answers
        self._encoders = encoders
        self.advisers = Advisers(encoders, reasoner).requires_grad_(False)
        text_width = self.advisers.planner.text.width
        self.inputs = Inputs(encoders, feature_width, text_width, hidden, dropout)
        self.head = Head(num_answers, encoders.joint_width, text_width, hidden, dropout)
        self.pointer = Pointer(hidden, text_width) if self.advisers.detector else None
        self.precedents = (
            Precedents(precedents, encoders, text_width, feature_width, hidden) if precedents else None
        )
        self.deference = Deference(has_members=members > 0)
        self.members = GlimpseMembers(members, text_width, feature_width - encoders.key_width, num_answers)
        if members:  # They learn a correction to each word's vector.
            self.embedding = nn.Embedding(num_words, text_width, padding_idx=0)
            nn.init.zeros_(self.embedding.weight)

    def reason(self, batch: VQABatch, words: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Override this to turn `words` `[W, hidden]` and `regions` `[R, hidden]` into new ones of those
        shapes.

        A word starts from its state in the joint encoder. A region starts from its features, its box, and its
        match with the question's phrases.
        """
        return words, regions

    # Starting from the data.

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return recipe.advice(data, chosen)._replace(priority=0)

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        return Setup(recipe.settings_from(data)) if data.settings.get("model.advised", True) else Setup()

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def fill_weights(self, data: TrainingSet) -> None:
        if not self.advised:
            return
        weights = data.weights_of(data.settings["init"] or BUILTIN)
        self.advisers.take_weights(weights)
        self.head.answer_images.copy_(data.images_per_answer())
        if data.source:  # Training copies these in later, and the precedents must be described with them.
            self.feature_mean.copy_(weights["feature_mean"])
            self.feature_scale.copy_(weights["feature_scale"])
        aspects, answers, photos = [], [], []
        most = len(self.precedents.answers) if self.precedents else recipe.MOST_PRECEDENTS
        for batch in data.batches(FILLING_BATCH, most):
            batch = batch.without_empty_images()
            assert batch.target is not None
            read = self._read(batch, briefs_for(batch, self.advisers)[0])
            self.deference.count(read.briefing.verdicts, for_all(batch.target, read.briefing))
            aspects.append(aspects_of(batch, *read))
            answers.append(batch.target.argmax(dim=1).where(batch.target.any(dim=1), -1))
            photos.append(read.briefing.photos)
        if "deference.agreeing" in weights:
            self.deference.inherit(weights["deference.agreeing"], weights["deference.disagreeing"])
        if self.precedents:
            joined = Aspects(*map(torch.cat, zip(*aspects, strict=True)))
            self.precedents.fill(joined, torch.cat(answers), torch.cat(photos), data, weights)

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        return [VocabularyAxis("head.answer_images", "answers", keep="either")] if self.advised else []

    # Answering.

    def standardize_features(self, features: Tensor) -> Tensor:
        """The advisers need the detector's keys as they are."""
        return features if self.advised else super().standardize_features(features)

    @property
    def has_more_answers(self) -> bool:
        return self.advised and self.open_answers

    def more_answers(self, batch: VQABatch) -> list[str]:
        if not self.has_more_answers:
            return []
        briefs, _ = briefs_for(self.prepare_batch(batch), self.advisers)
        return answer_list(briefs, self._vocabulary)[0].more

    def forward(self, batch: VQABatch) -> Tensor:
        """Log chances, of the run's answers and then of `more_answers`."""
        briefs, counsel = briefs_for(batch, self.advisers)
        read = self._read(batch, briefs)
        briefing = read.briefing
        words = self.inputs.words(batch, briefing, read.word_vectors)
        regions = self.inputs.regions(batch, briefing, read.appearance)
        words, regions = self.reason(batch, words, regions)
        # Sums of log chances need float32, and these matrices are too small to gain from less.
        with torch.autocast(words.device.type, enabled=False):
            log_chances = self._learned(batch, read, words.to(briefing.advised), regions.to(briefing.advised))
            log_chances = self.deference(briefing.verdicts).applied(log_chances)
            if self.training and not self.members:
                log_chances = self._excused(log_chances, briefing.verdicts)
        if not self.open_answers:
            log_chances = log_chances[:, : briefing.answers.num_listed]
        if counsel and is_explaining():
            answer = briefing.answers.texts[int(log_chances[0].argmax())]
            record_drawing(figure.drawing(counsel, answer, defers=self.deference.defers.tolist()))
        return log_chances

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        if not self.advised:
            return super().losses(logits, target)
        return -(target * logits[:, : target.size(1)]).sum(dim=1)

    def _excused(self, log_chances: Tensor, verdicts: Verdicts) -> Tensor:
        """Adds UNEXPLAINED, except where training contradicts the graph, since there doubt is the lesson."""
        excuse = log_chances.new_full((len(log_chances), 1), math.log(UNEXPLAINED))
        excuse[verdicts.questions[~self.deference.defers[verdicts.axes]]] = NEVER
        return log_chances.logaddexp(excuse)

    def _read(self, batch: VQABatch, briefs: list[Brief]) -> _Read:
        planner = self.advisers.planner
        width = batch.features.size(1) - self._encoders.key_width
        return _Read(
            briefing_of(briefs, self._vocabulary, batch),
            planner.unit_vectors(batch.word_texts) * planner.text.width**0.5,
            (batch.features[:, :width] - self.feature_mean[:width]).mul_(self.feature_scale[:width]),
        )

    def _learned(self, batch: VQABatch, read: _Read, words: Tensor, regions: Tensor) -> Tensor:
        """Log chances `[Q, A]`. In training with members, the chances add up to less than 1."""
        briefing = read.briefing
        listed = briefing.answers.num_listed
        answer_vectors = self.advisers.planner.unit_vectors(briefing.answers.texts)
        question = self.head.read(batch, words)
        logits = self.head(batch, briefing, question, regions, answer_vectors)
        ruling = self.precedents and self.precedents(batch, aspects_of(batch, *read), briefing, question)
        if ruling:
            logits = logits + for_all(ruling.votes, briefing)

        is_possible = briefing.spread(torch.ones_like(briefing.advised)) > 0
        is_possible[:, listed:] &= self.open_answers
        # In training, an answer that only the question's own photo has would be out of reach on a new one.
        is_possible[:, :listed] |= (
            self.head.images_without_own(batch) > 0 if self.training and not self.members else True
        )
        logits = logits.masked_fill(~is_possible, NEVER)
        if self.pointer and self.advisers.detector:
            logits = self.pointer(
                batch, briefing, logits, question, regions, answer_vectors, self.advisers.detector
            )
        log_chances = logits.log_softmax(dim=1)
        if self.members:
            # A mean of log chances gives each its own loss. A shared softmax would tie their errors together.
            by_members = self._by_members(batch, read, answer_vectors[:listed])
            of_unlisted = by_members.amin(dim=1, keepdim=True).expand(-1, logits.size(1) - listed)
            share = len(self.members) / (len(self.members) + 1)  # The head counts as one more member.
            log_chances = log_chances.lerp(torch.cat([by_members, of_unlisted], dim=1), share)
        if self.training or not ruling:
            return log_chances

        # Training says nothing about a kind of question that it never saw, so there the advisers decide.
        advised = briefing.spread(briefing.advised - LEAST_CANDIDATE).masked_fill(~is_possible, NEVER)
        share = (ruling.familiarity + (LEAD_OF_MEMBERS if self.members else 0)).clamp(0, 1)
        return advised.log_softmax(dim=1).lerp(log_chances, share).log_softmax(dim=1)

    def _by_members(self, batch: VQABatch, read: _Read, answer_vectors: Tensor) -> Tensor:
        """Mean log chances `[Q, listed]`. They read the tiles, since a detector finds little on scans."""
        counts = batch.regions.counts
        kept = np.minimum(counts, self._encoders.tiles or counts)
        from_end = counts.cumsum().repeat(counts) - np.arange(counts.sum())
        rows = batch.to_tensor(np.flatnonzero(from_end <= kept.repeat(counts)))
        tiles = replace(batch, boxes=batch.boxes[rows], region_counts=kept)
        words = read.word_vectors + self.embedding(batch.tokens)
        scaled = answer_vectors * answer_vectors.size(1) ** 0.5
        logits, attention = self.members(tiles, words, read.appearance[rows], scaled)
        if is_explaining():
            weights = attention.new_zeros(len(batch.boxes), attention.size(2))
            record_attention("members", weights.index_copy(0, rows, tiles.regions.pack(attention)), "regions")
        return logits.log_softmax(dim=2).mean(dim=0)
