"""A model for photos: a small head on pretrained states, and a graph of words, regions and answers.

`docs/models.md` describes it. Of `Q` questions with `W` words, each chooses among `A` answers.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, TextEncoder, load_text_encoder
from dcgcn_preprocess.records.tree import EDGE_TYPES
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.grounding import GroundedWords
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.glimpse import DROPPED, PADDING, Member, trigrams
from dcgcn_pyg.models.grounded_graph import GroundedGraph, damped
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.recorder import current_recording, record_attention

POSITIONS = 32  # Later words share the last.
LEAST_LOG_PROBABILITY = -16.0
COMMON = 8  # An answer gets weights of its own if it is right on this many images.
_RECIPE = {
    "data.text_encoder": ENGLISH_MODEL,
    "max_words": 256,
    "standardize": True,
    "optimizer": "adamw",
    "epochs": 4,
    "batch_size": 64,
    "lr": 2e-3,
    "weight_decay": 0.1,
    "schedule": "linear",
    "prior_bias": False,
}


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

    has_softmax = reads_grounding = knows_every_word = True
    reads_labels = False
    presets: ClassVar = {"paper": _RECIPE, "small": _RECIPE}
    word_mean: Tensor
    answer_vectors: Tensor
    answer_tokens: Tensor
    answer_images: Tensor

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
        encoder: str = ENGLISH_MODEL,
        encoder_revision: str = "",
        text_width: PositiveInt = 384,
        joint_width: NonNegativeInt = 0,
        key_width: NonNegativeInt = 0,
        tiles: NonNegativeInt = 0,
        unseen_answers: NonNegativeInt = 0,
    ) -> None:
        super().__init__(feature_width)
        self._encoder, self._tiles, self._seen = (
            (encoder, encoder_revision),
            tiles,
            num_answers - unseen_answers,
        )
        self._joint_width, self._described = joint_width, feature_width - key_width
        self.lean = lean
        self.needs_groundings = bool(joint_width or (graph and key_width))
        self.register_buffer("word_mean", torch.zeros(text_width))
        self.register_buffer("answer_vectors", torch.zeros(num_answers, text_width))
        # The joint encoder's vectors for each answer's first and last token.
        self.register_buffer("answer_tokens", torch.zeros(2, num_answers, joint_width + 1))
        self.register_buffer("answer_images", torch.zeros(num_answers))

        self.dropout, self.reader = nn.Dropout(dropout), _Reader(text_width, hidden)
        self.joint = Linear(2 * joint_width, hidden) if joint_width else None
        width = hidden * (1 + bool(joint_width))
        self.meaning, self.own = (
            damped(nn.Linear(width, text_width, bias=False)),
            damped(nn.Linear(width, self._seen)),
        )
        self.trust = damped(nn.Linear(hidden, 6))
        self.graph = GroundedGraph(hidden, num_answers, key_width) if graph and key_width else None
        sizes = text_width, self._described, member_hidden, 4, self._seen, 0.2
        self.members = nn.ModuleList(Member(*sizes) for _ in range(members))
        if members:
            self.embedding = nn.Embedding(num_words, text_width, padding_idx=0)  # It adds to the encoder's.
            nn.init.zeros_(self.embedding.weight)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return load_text_encoder(*self._encoder)

    def prepare_batch(self, batch: Any) -> VQABatch:
        """The detector's keys must stay as they are, so only the members standardise their features."""
        if getattr(batch, "grounding", None) is None or batch.static:
            remedy = "Use it through `train`, `evaluate` or `Predictor`, and without static_shapes."
            raise InputError("model 'grounded'", "needs batches with their grounding", remedy)
        return replace(batch.without_empty_images(), is_standardized=True)

    def forward(self, batch: VQABatch) -> Tensor:
        """Log probabilities. With members, the mean of each one's."""
        grounding = batch.grounding
        assert grounding is not None
        vectors = self._word_vectors(batch.word_texts)
        words, question = self.reader(batch, grounding, vectors)
        logits, joint_alone = self._prior(batch, grounding, question)
        if self.graph:
            logits = self.graph(batch, grounding, words, question, logits)
        if not self.training:  # The head knows its training photos, and so learns to trust itself too far.
            logits = logits + self.lean * joint_alone
        if not self.members:
            return logits.log_softmax(dim=1)
        own = self._glances(batch, vectors + self.embedding(batch.tokens))
        return (logits + functional.pad(own, (0, logits.size(1) - self._seen))).log_softmax(dim=2).mean(dim=0)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        return -(logits * target).sum(dim=1)

    def _word_vectors(self, words: Sequence[str]) -> Tensor:
        """`[W, text_width]`, for any words."""
        return self.text_encoder.vectors(words, self._mean_on_host).to(self.word_mean)

    @cached_property
    def _mean_on_host(self) -> Tensor:
        return self.word_mean.cpu()

    def _prior(self, batch: VQABatch, grounding: GroundedWords, question: Tensor) -> tuple[Tensor, Tensor]:
        """`[Q, A]` without the regions, and the joint encoder's alone. The question weighs each source."""
        images = self.answer_images.expand(len(question), -1)
        if self.training and batch.target is not None:
            # Without the question's own image, a rare answer looks as unseen as a new photo's would.
            images = (images - (batch.target > 0).to(images)).clamp(min=0)
        trust = self.trust(question).to(images).T[..., None]
        logits = (0.3 + trust[0]) * images.log1p() + (trust[1] - 0.5) * (images == 0)
        asking, answers = grounding.mentions
        logits = logits.index_put((asking, answers), 3 * trust[2, asking, 0], accumulate=True)
        alone = logits.new_zeros(())
        if self.joint:
            with torch.autocast(images.device.type, enabled=False):
                summaries = functional.pad(grounding.summaries.to(images), (0, 1), value=1.0)
                first, last = functional.linear(summaries, self.answer_tokens.flatten(0, 1)).chunk(2, dim=1)
            total = first.logsumexp(dim=1, keepdim=True)
            first, last = ((each - total).clamp(min=LEAST_LOG_PROBABILITY) for each in (first, last))
            logits = (
                logits
                + (0.7 + trust[3]) * first
                + self._has_more_tokens * (trust[4] + trust[5] * (last / 3 + 2))
            )
            alone = first - 2 * self._has_more_tokens
            states = torch.stack([grounding.summaries, batch.words.pool(grounding.states)[0]], dim=1).to(
                images
            )
            seen = self.joint(self.dropout(functional.layer_norm(states, [self._joint_width]).flatten(1)))
            question = torch.cat([question, functional.gelu(seen)], dim=1)
        question = self.dropout(question)
        own = self.own(question) * (self.answer_images[: self._seen] >= COMMON)
        by_meaning = self.meaning(question) @ self.answer_vectors.T / self.answer_vectors.size(1) ** 0.5
        return logits + by_meaning + functional.pad(own, (0, logits.size(1) - self._seen)), alone

    @cached_property
    def _has_more_tokens(self) -> Tensor:
        return (self.answer_tokens[0] != self.answer_tokens[1]).any(dim=1)

    def _glances(self, batch: VQABatch, vectors: Tensor) -> Tensor:
        """`[members, Q, seen answers]`, from the last `tiles` regions of each image, or from all."""
        count, layout = self._tiles or int(batch.region_counts.max()), batch.regions
        ends, counts = (
            batch.tokens.new_tensor(each)[:, None] for each in (layout.counts.cumsum(), layout.counts)
        )
        back = torch.arange(count, 0, -1, device=ends.device)
        rows, is_real = (ends - back).clamp(min=0), back <= counts
        described = slice(self._described)
        features = (batch.features[rows, described] - self.feature_mean[described]) * self.feature_scale[
            described
        ]
        geometry = (4 * batch.boxes[rows] / batch.image_sizes.repeat(1, 2)[:, None] - 2).to(vectors)
        answers, looks = [], []
        member: Any
        for member in self.members:
            regions = member.describe(batch, features.flatten(0, 1), geometry.flatten(0, 1)).unflatten(
                0, rows.shape
            )
            bias = torch.where(is_real, 0.0, PADDING)
            if self.training:
                bias += DROPPED * (torch.rand_like(bias) < 0.5)
            logits, weights = member(
                member.read(batch, vectors), regions, bias, self.answer_vectors[: self._seen]
            )
            answers.append(logits)
            looks.append(weights)
        if current_recording():
            weights = torch.cat(looks, dim=1).mean(dim=1)[is_real]
            record_attention(
                "pooling", weights.new_zeros(len(batch.boxes)).index_add(0, rows[is_real], weights), "regions"
            )
        return torch.stack(answers)


class _Reader(nn.Module):
    """Two rounds of messages along the question's tree and between neighbouring words."""

    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.word = Linear(text_width, width)
        self.relation, self.position = nn.Embedding(len(EDGE_TYPES), width), nn.Embedding(POSITIONS, width)
        for table in (self.relation, self.position):
            nn.init.normal_(table.weight, std=0.3)
        self.layers, self.dropout = nn.ModuleList(Linear(5 * width, width) for _ in range(2)), nn.Dropout(0.1)
        self.attention, self.question = nn.Linear(width, 2), nn.Linear(2 * width, width)

    def forward(self, batch: VQABatch, grounding: GroundedWords, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Words `[W, width]` and questions `[Q, width]`."""
        positions, heads = batch.words.positions, grounding.heads
        x = (
            self.word(vectors)
            + self.relation(grounding.relations)
            + self.position(positions.clamp(max=POSITIONS - 1))
        )
        for layer in self.layers:
            z = functional.layer_norm(x, x.shape[1:])
            in_tree = z.index_select(0, heads), torch.zeros_like(z).index_add(0, heads, z)
            x = x + self.dropout(functional.gelu(layer(torch.cat([*trigrams(batch, z), *in_tree], dim=1))))
        x = functional.layer_norm(x, x.shape[1:])
        pooled = [batch.words.pool(x, scores.contiguous())[0] for scores in self.attention(x).T]
        return x, functional.gelu(self.question(torch.cat(pooled, dim=1)))
