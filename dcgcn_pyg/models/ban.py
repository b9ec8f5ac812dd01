"""Bilinear Attention Networks (Kim, Jun and Zhang, NeurIPS 2018), without the counting module.

It uses only the names that `dcgcn_pyg` exports.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.recorder import record_attention

ATTENTION_RANK = 3  # times the hidden width


@register_model("ban")
class BAN(VQAModel):
    """BAN (Kim et al., 2018) uses bilinear attention over all pairs of a word and a region.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        answer_hidden: The width of the classifier's hidden layer.
        glimpses: The number of attention maps.
        dropout: The dropout rate.
        answer_dropout: The dropout rate in the classifier.
        layer_norm: Add a LayerNorm before the last layer, which the paper does not have. Without it, a short
            run learns few of the rarer answers.
    """

    reads_labels = False
    presets: ClassVar = {
        "paper": {
            "optimizer": "adamax",
            "epochs": 13,
            "batch_size": 512,
            "lr": 4e-3,
            "betas": (0.9, 0.999),
            "max_gradient_norm": 0.25,
        },
        "small": {
            "hidden": 128,
            "word_width": 128,
            "answer_hidden": 1024,
            "glimpses": 2,
            "dropout": 0.0,
            "answer_dropout": 0.1,
            "layer_norm": True,
            "lr": 2e-3,
        },
    }

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 1024,
        word_width: PositiveInt = 300,
        answer_hidden: PositiveInt = 2048,
        glimpses: PositiveInt = 8,
        dropout: Probability = 0.2,
        answer_dropout: Probability = 0.5,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(feature_width)
        feature_width = feature_width or word_width
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.gru = nn.GRU(word_width, hidden)
        self.attention = LowRank(hidden, feature_width, ATTENTION_RANK * hidden, dropout)
        self.glimpse_vectors = nn.Parameter(torch.randn(glimpses, ATTENTION_RANK * hidden) / hidden**0.5)
        self.joint = nn.ModuleList(LowRank(hidden, feature_width, hidden, dropout) for _ in range(glimpses))
        self.project = nn.ModuleList(_layer(hidden, hidden, dropout) for _ in range(glimpses))
        self.head = nn.Sequential(
            weight_norm(nn.Linear(hidden, answer_hidden)), nn.ReLU(), nn.Dropout(answer_dropout)
        )
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.gru, self.embedding(batch.tokens))
        regions = batch.region_inputs(self.embedding)
        x, y, is_pair = self.attention(words, regions, batch)
        scores = (x[:, None] * self.glimpse_vectors[:, None]).flatten(1, 2) @ y.mT
        scores = scores.unflatten(1, (len(self.joint), -1)).masked_fill(~is_pair[:, None], -torch.inf)
        maps = scores.flatten(2).softmax(dim=2).view_as(scores)  # [questions, glimpses, words, regions]

        for weights, joint, project in zip(maps.unbind(1), self.joint, self.project, strict=True):
            record_attention("bilinear", weights, "regions", rows="words")
            x, y, _ = joint(words, regions, batch)
            words = words + project((x * (weights @ y)).sum(dim=1)).index_select(0, batch.word_batch)
        record_attention("glimpses", maps.sum(dim=3)[0].T, "words")
        record_attention("glimpses", maps.sum(dim=2)[0].T, "regions")
        return self.classifier(self.head(batch.words.pad(words)[0].sum(dim=1)))


class LowRank(nn.Module):
    """The two factors of a bilinear form: the paper's `U` for words and `V` for regions."""

    def __init__(self, word_width: int, feature_width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.words, self.regions = (_layer(width, rank, dropout) for width in (word_width, feature_width))

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor, Tensor]:
        """Padded words and regions `[questions, longest, rank]`, and a mask `[questions, words, regions]`."""
        x, is_word = batch.words.pad(self.words(words).relu())
        y, is_region = batch.regions.pad(self.regions(regions).relu())
        return x, y, is_word[:, :, None] & is_region[:, None]


def _layer(width: int, out_width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), weight_norm(nn.Linear(width, out_width)))
