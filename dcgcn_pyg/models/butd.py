"""Bottom-Up and Top-Down attention (Anderson et al., CVPR 2018), in its usual simplified form."""

from typing import Any

import msgspec
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.settings import BUTDSettings
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import to_device
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.lstm import PackedLSTM
from dcgcn_pyg.nn.pooling import softmax_mean


class BUTD(VQAModel):
    """The question weights the regions, and is then multiplied with their sum."""

    def __init__(self, num_words: int, num_answers: int, feature_width: int, **settings: Any) -> None:
        super().__init__(feature_width)
        self.settings = chosen = msgspec.convert(settings, BUTDSettings)
        hidden = chosen.hidden

        self.embedding = nn.Embedding(num_words, chosen.word_width, padding_idx=0)
        self.lstm = PackedLSTM(chosen.word_width, hidden)
        # The halves of one layer over [region, question], so that neither is copied for the other.
        self.look_at_region, self.look_for = Linear(feature_width, hidden), Linear(hidden, hidden, bias=False)
        self.score = nn.Sequential(Dropout(chosen.dropout, relu=True), Linear(hidden, 1, bias=False))
        self.project_question, self.project_image = Linear(hidden, hidden), Linear(feature_width, hidden)
        self.head = nn.Sequential(
            Linear(hidden, chosen.answer_hidden), Dropout(chosen.answer_dropout, relu=True)
        )
        if chosen.layer_norm:
            self.head.append(nn.LayerNorm(chosen.answer_hidden))
        self.classifier = Linear(chosen.answer_hidden, num_answers)

    def answer(self, batch: VQABatch) -> tuple[Tensor, Tensor]:
        layouts, features = batch.layouts(), self.standardized(batch.features)
        states = self.lstm.over(self.embedding(batch.tokens), layouts.words)
        question = states.index_select(0, to_device(batch.word_counts.cumsum() - 1, states.device))
        sought = self.look_for(question).index_select(0, layouts.regions.sample_of_row)
        scores = self.score(layouts.for_each_question(self.look_at_region(features)) + sought)
        image = softmax_mean(layouts.for_each_question(features), scores, layouts.regions)
        joint = self.head(self.project_question(question).relu() * self.project_image(image).relu())
        return self.classifier(joint), joint
