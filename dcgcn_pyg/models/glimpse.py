"""A light model for a few thousand questions: an ensemble of networks that each glance at the regions.

    q      the mean over the words of their vectors and a trigram convolution, through an MLP
    v_i    gelu(LayerNorm(a linear map of region i's features and box))
    g_k    sum_i softmax_i(look_k(q) . v_i / sqrt(width)) v_i, for each glimpse k
    z      MLP(merge(g) * gate(q) + shift(q)), which scores the answers

Of `Q` questions, the fullest image has `N` regions.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.recorder import current_recording, record_attention

DROPPED, PADDING = (
    -1e2,
    -1e4,
)  # Scores that float16 holds. With every region dropped, the real ones still win.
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

    has_softmax = shares_images = True
    reads_labels = False
    presets: ClassVar = {"paper": _RECIPE, "small": _RECIPE}
    answer_vectors: Tensor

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
        self.region_dropout = region_dropout
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        sizes = word_width, feature_width or word_width, hidden, glimpses, num_answers
        self.members = nn.ModuleList(Member(*sizes, dropout) for _ in range(members))
        self.register_buffer(
            "answer_vectors", torch.zeros(num_answers, word_width)
        )  # A text encoder's, if any.

    def forward(self, batch: VQABatch) -> Tensor:
        """The mean of the members' log probabilities."""
        words, features = self.embedding(batch.tokens), batch.region_inputs(self.embedding)
        corners = batch.per_question(batch.boxes / batch.image_sizes.repeat(1, 2)[batch.images.batch])
        geometry = (4 * corners - 2).to(words.dtype)
        answers, looks = [], []
        member: Any
        for member in self.members:
            regions, is_real = batch.regions.pad(member.describe(batch, features, geometry))
            bias = torch.where(is_real, 0.0, PADDING)
            if self.training and self.region_dropout:
                bias += DROPPED * (torch.rand_like(bias) < self.region_dropout)
            logits, weights = member(member.read(batch, words), regions, bias, self.answer_vectors)
            answers.append(logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(dim=1))
            looks.append(weights)
        if current_recording():
            record_attention("pooling", batch.regions.pack(torch.cat(looks, dim=1).mT), "regions")
        return torch.stack(answers).mean(dim=0)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """The mean of the members' cross-entropies. A second softmax would let them lean on each other."""
        return -(logits * target).sum(dim=1)


def trigrams(batch: VQABatch, words: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For `[W, C]`: each word's left neighbour, itself and its right neighbour, with zeros at the ends."""
    has_previous = (batch.words.positions > 0)[:, None]
    return words.roll(1, 0) * has_previous, words, (words * has_previous).roll(-1, 0)


class Member(nn.Module):
    def __init__(
        self, word_width: int, feature_width: int, width: int, glimpses: int, answers: int, dropout: float
    ) -> None:
        super().__init__()
        self.word, self.phrase = Linear(word_width, width), nn.Conv1d(width, width, 3, padding=1)
        self.think = nn.Sequential(nn.LayerNorm(width), Linear(width, width), nn.GELU(), Linear(width, width))
        self.feature, self.place, self.norm = (
            Linear(feature_width, width),
            Linear(4, width, bias=False),
            nn.LayerNorm(width),
        )
        self.look, self.merge = Linear(width, glimpses * width), Linear(glimpses * width, width)
        self.steer = Linear(width, 2 * width)
        self.head = nn.Sequential(nn.LayerNorm(width), Linear(width, 2 * width), nn.GELU(), Dropout(dropout))
        self.answer, self.meaning = Linear(2 * width, answers), Linear(2 * width, word_width, bias=False)

    def read(self, batch: VQABatch, words: Tensor) -> Tensor:
        """`[W, word_width]` to questions `[Q, width]`."""
        words = self.word(words)
        # The convolution as a product, which spends nothing on padding.
        phrases = functional.linear(
            torch.stack(trigrams(batch, words), dim=2).flatten(1),
            self.phrase.weight.flatten(1),
            self.phrase.bias,
        )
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
        return self.answer(joint) + self.meaning(joint) @ answer_vectors.T / answer_vectors.size(
            1
        ) ** 0.5, weights
