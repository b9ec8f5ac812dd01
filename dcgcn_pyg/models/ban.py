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

ATTENTION_RANK_FACTOR = 3  # The rank of the bilinear form that scores the pairs, in multiples of `hidden`.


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
        # Regions that have no features are described by the word vectors of their labels.
        region_width = feature_width or word_width
        attention_rank = ATTENTION_RANK_FACTOR * hidden
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.gru = nn.GRU(word_width, hidden)
        # All glimpses score the pairs from the same factors, and each weights them by a vector of its own.
        self.attention = LowRank(hidden, region_width, attention_rank, dropout)
        self.glimpse_vectors = nn.Parameter(torch.randn(glimpses, attention_rank) / hidden**0.5)
        self.joint = nn.ModuleList(LowRank(hidden, region_width, hidden, dropout) for _ in range(glimpses))
        self.project = nn.ModuleList(_dropout_and_linear(hidden, hidden, dropout) for _ in range(glimpses))
        self.head = nn.Sequential(
            weight_norm(nn.Linear(hidden, answer_hidden)), nn.ReLU(), nn.Dropout(answer_dropout)
        )
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.gru, self.embedding(batch.tokens))
        regions = batch.region_inputs(self.embedding)
        maps = self._attention_maps(words, regions, batch)

        for weights, joint, project in zip(maps.unbind(dim=1), self.joint, self.project, strict=True):
            record_attention("bilinear", weights, "regions", rows="words")
            word_factors, region_factors, _ = joint(words, regions, batch)
            # The weighted sum of all pairs' products, `[questions, hidden]`, is added to every word.
            glimpse = (word_factors * (weights @ region_factors)).sum(dim=1)
            words = words + project(glimpse).index_select(0, batch.word_batch)
        # An explanation has one question. Each of its words and regions gets a weight for each glimpse.
        record_attention("glimpses", maps.sum(dim=3)[0].T, "words")
        record_attention("glimpses", maps.sum(dim=2)[0].T, "regions")
        padded_words, _ = batch.words.pad(words)
        return self.classifier(self.head(padded_words.sum(dim=1)))

    def _attention_maps(self, words: Tensor, regions: Tensor, batch: VQABatch) -> Tensor:
        """`[questions, glimpses, words, regions]`. Each map sums to 1 over all pairs."""
        word_factors, region_factors, is_pair = self.attention(words, regions, batch)
        # [questions, glimpses, words, rank]
        by_glimpse = word_factors[:, None] * self.glimpse_vectors[:, None]
        scores = by_glimpse.flatten(1, 2) @ region_factors.mT
        scores = scores.unflatten(1, (len(self.glimpse_vectors), -1))
        scores = scores.masked_fill(~is_pair[:, None], -torch.inf)
        return scores.flatten(2).softmax(dim=2).view_as(scores)


class LowRank(nn.Module):
    """The two factors of a bilinear form: the paper's `U` for words and `V` for regions."""

    def __init__(self, word_width: int, region_width: int, rank: int, dropout: float) -> None:
        super().__init__()
        self.words = _dropout_and_linear(word_width, rank, dropout)
        self.regions = _dropout_and_linear(region_width, rank, dropout)

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the words' and the regions' factors, each padded to `[questions, longest, rank]`, and a
        mask `[questions, words, regions]` of the pairs that are not padding.
        """
        word_factors, is_word = batch.words.pad(self.words(words).relu())
        region_factors, is_region = batch.regions.pad(self.regions(regions).relu())
        is_pair = is_word[:, :, None] & is_region[:, None]
        return word_factors, region_factors, is_pair


def _dropout_and_linear(width: int, out_width: int, dropout: float) -> nn.Module:
    return nn.Sequential(nn.Dropout(dropout), weight_norm(nn.Linear(width, out_width)))
