"""Hierarchical Question-Image Co-Attention (Lu et al., NeurIPS 2016)."""

from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.settings import LEVELS, HieCoAttSettings
from dcgcn_pyg.nn.coattention import AlternatingCoAttention, ParallelCoAttention
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.lstm import PackedLSTM
from dcgcn_pyg.nn.phrases import PhraseConvolution


class HieCoAtt(VQAModel):
    """Co-attention between the image and the words, the phrases and the whole question, in turn."""

    has_softmax = True

    def __init__(self, num_words: int, num_answers: int, feature_width: int, **settings: Any) -> None:
        super().__init__(feature_width)
        self.settings = chosen = msgspec.convert(settings, HieCoAttSettings)
        hidden = chosen.hidden

        self.embedding = nn.Embedding(num_words, chosen.word_width, padding_idx=0)
        self.project_words = (
            nn.Identity() if chosen.word_width == hidden else Linear(chosen.word_width, hidden)
        )
        self.phrases = PhraseConvolution(hidden) if chosen.convolution else nn.Embedding(num_words, hidden, 0)
        self.lstm = PackedLSTM(hidden, hidden, num_layers=2)
        self.project_regions = Linear(feature_width, hidden)
        self.coattention = nn.ModuleDict({level: self._coattention(level) for level in LEVELS})
        widths = (hidden, hidden), (2 * hidden, hidden), (2 * hidden, chosen.answer_hidden)
        self.head = nn.ModuleDict({level: Linear(*pair) for level, pair in zip(LEVELS, widths, strict=True)})
        self.dropout = Dropout(chosen.dropout)
        self.classifier = Linear(chosen.answer_hidden, num_answers)

    def _coattention(self, level: str) -> nn.Module:
        chosen = self.settings
        on_words, on_regions = (
            level not in chosen.uniform_levels and chosen.attend_to in ("both", side)
            for side in ("question", "image")
        )
        if chosen.coattention == "parallel" and (on_words or on_regions):
            return ParallelCoAttention(chosen.hidden, chosen.dropout, on_words, on_regions)
        return AlternatingCoAttention(chosen.hidden, chosen.dropout, on_words, on_regions, chosen.rounds)

    def answer(self, batch: VQABatch) -> tuple[Tensor, Tensor]:
        layouts = batch.layouts()
        regions = self.project_regions(self.standardized(batch.features)).tanh()
        regions = self.dropout(layouts.for_each_question(regions))
        words = self.dropout(self.project_words(self.embedding(batch.tokens)))
        phrases = (
            self.phrases(words, layouts.words) if self.settings.convolution else self.phrases(batch.tokens)
        )
        phrases = self.dropout(phrases)
        states = self.lstm.over(phrases, layouts.words)

        below: list[Tensor] = []
        for level, rows in zip(LEVELS, (words, phrases, states), strict=True):
            question, image = self.coattention[level](rows, regions, layouts)
            below = [self.head[level](self.dropout(torch.cat([question + image, *below], dim=1))).tanh()]
        joint = self.dropout(below[0])
        return self.classifier(joint), joint
