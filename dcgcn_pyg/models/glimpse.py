"""A light model for a few thousand questions: an ensemble of networks that each glance at the regions.

    q      the mean over the words of their vectors and a trigram convolution, through an MLP
    v_i    gelu(LayerNorm(a linear map of region i's features and box))
    g_k    sum_i softmax_i(look_k(q) . v_i / sqrt(width)) v_i, for each glimpse k
    z      MLP(merge(g) * gate(q) + shift(q)), which scores the answers

A batch has `Q` questions with `W` words and `R` regions in all, and its fullest image has `N` regions.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.training_set import TrainingSet
from dcgcn_pyg.models.advice import Advice, DataSummary
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.recorder import is_explaining, record_attention

# Attention scores that float16 can hold. If every region is dropped, the real ones still beat the padding.
DROPPED = -1e2
PADDING = -1e4
MOST_QUESTIONS = 15_000  # With more, there is enough to train attention between regions, as DC-GCN has.
_RECIPE = {
    "standardize": True,
    "optimizer": "adamw",
    "batch_size": 128,
    "lr": 2e-3,
    "weight_decay": 0.1,
    "schedule": "linear",
    "label_smoothing": 0.1,
    "prior_bias": False,
}


@register_model("glimpse")
class Glimpse(VQAModel):
    """Our model for a few thousand questions. It is an ensemble of small attention networks, and reads no
    graph.

    The members share only the word vectors, and each has its own loss.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        members: The number of networks in the ensemble.
        glimpses: The number of attention maps in each network.
        dropout: The dropout rate.
        region_dropout: The share of the regions that is hidden from a network in training.
    """

    presets: ClassVar = {"paper": _RECIPE, "small": _RECIPE}
    has_softmax = True
    shares_images = True
    reads_labels = False
    answer_vectors: Tensor  # [answers, word_width]: from the text encoder, or zeros without one

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 128,
        word_width: PositiveInt = 300,
        members: PositiveInt = 4,
        glimpses: PositiveInt = 4,
        dropout: Probability = 0.2,
        region_dropout: Probability = 0.5,
    ) -> None:
        super().__init__(feature_width)
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.members = GlimpseMembers(
            members,
            word_width,
            feature_width or word_width,
            num_answers,
            hidden=hidden,
            glimpses=glimpses,
            dropout=dropout,
            region_dropout=region_dropout,
        )
        self.register_buffer("answer_vectors", torch.zeros(num_answers, word_width))

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        is_suited = not data.has_scene_graphs and data.questions < MOST_QUESTIONS
        needs_classifier = chosen.get("optim.learned_mixin")  # Each member has its own last layer.
        return Advice(priority=1 if is_suited and not needs_classifier else 0)

    def fill_weights(self, data: TrainingSet) -> None:
        if data.text_encoder:
            self.answer_vectors.copy_(data.text_encoder.vectors(data.vocabulary.answers))

    def forward(self, batch: VQABatch) -> Tensor:
        """The mean of the members' log probabilities."""
        words = self.embedding(batch.tokens)
        logits, attention = self.members(
            batch, words, batch.region_inputs(self.embedding), self.answer_vectors
        )
        if is_explaining():
            record_attention("pooling", batch.regions.pack(attention), "regions")
        return logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(dim=2).mean(dim=0)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """The mean of the members' cross-entropies. A second softmax would tie their errors together."""
        return -(logits * target).sum(dim=1)


class GlimpseMembers(nn.ModuleList):
    """The networks of `glimpse`, as a part for any model. The keywords are that model's settings."""

    def __init__(
        self,
        members: int,
        word_width: int,
        feature_width: int,
        num_answers: int,
        *,
        hidden: int = 128,
        glimpses: int = 4,
        dropout: float = 0.2,
        region_dropout: float = 0.5,
    ) -> None:
        super().__init__(
            _Member(word_width, feature_width, hidden, glimpses, num_answers, dropout) for _ in range(members)
        )
        self.region_dropout = region_dropout

    def forward(
        self, batch: VQABatch, words: Tensor, features: Tensor, answer_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each member's logits `[members, Q, answers]`, and all their attention maps `[Q, N, maps]`.

        `words` is `[W, word_width]`, `features` `[R, feature_width]` and `answer_vectors` `[answers,
        word_width]`.
        """
        corners = batch.per_question(batch.boxes / batch.image_sizes.repeat(1, 2)[batch.images.batch])
        # About zero mean and unit variance, as the features have
        geometry = (4 * corners - 2).to(words.dtype)
        logits = []
        attention = []
        member: Any
        for member in self:
            regions, is_real = batch.regions.pad(member.describe(batch, features, geometry))
            bias = torch.where(is_real, 0.0, PADDING)
            if self.training and self.region_dropout:
                bias += DROPPED * (torch.rand_like(bias) < self.region_dropout)
            own_logits, own_attention = member(member.read(batch, words), regions, bias, answer_vectors)
            logits.append(own_logits)
            attention.append(own_attention)
        return torch.stack(logits), torch.cat(attention, dim=1).mT


class _Member(nn.Module):
    def __init__(
        self, word_width: int, feature_width: int, width: int, glimpses: int, answers: int, dropout: float
    ) -> None:
        super().__init__()
        self.word = nn.Linear(word_width, width)
        self.phrase = nn.Conv1d(width, width, 3, padding=1)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )
        self.feature = nn.Linear(feature_width, width)
        self.place = nn.Linear(4, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.look = nn.Linear(width, glimpses * width)
        self.merge = nn.Linear(glimpses * width, width)
        self.steer = nn.Linear(width, 2 * width)
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(dropout)
        )
        self.answer = nn.Linear(2 * width, answers)
        self.meaning = nn.Linear(2 * width, word_width, bias=False)

    def read(self, batch: VQABatch, words: Tensor) -> Tensor:
        """Words `[W, word_width]` to questions `[Q, width]`."""
        words = self.word(words)
        before, after = batch.words.neighbours(words)
        # The convolution is written as a product, so that it spends nothing on padding.
        trigrams = torch.stack([before, words, after], dim=2).flatten(1)
        phrases = functional.linear(trigrams, self.phrase.weight.flatten(1), self.phrase.bias)
        question = batch.words.pool(words + 2 * functional.gelu(phrases))[0]
        return functional.layer_norm(question + self.think(question), question.shape[1:])

    def describe(self, batch: VQABatch, features: Tensor, geometry: Tensor) -> Tensor:
        """Each image's features to each question's regions `[R, width]`."""
        return functional.gelu(self.norm(batch.per_question(self.feature(features)) + self.place(geometry)))

    def forward(
        self, question: Tensor, regions: Tensor, bias: Tensor, answer_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From regions `[Q, N, width]` and their bias `[Q, N]`: logits, and weights `[Q, glimpses, N]`."""
        width = question.size(1)
        scores = self.look(question).unflatten(1, (-1, width)) @ regions.mT / width**0.5
        weights = (scores + bias[:, None]).softmax(dim=2)
        gate, shift = self.steer(question).chunk(2, dim=1)
        joint = self.head(self.merge((weights @ regions).flatten(1)) * gate + shift)
        by_meaning = self.meaning(joint) @ answer_vectors.T / answer_vectors.size(1) ** 0.5
        return self.answer(joint) + by_meaning, weights
