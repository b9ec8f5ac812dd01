"""Language-Conditioned Graph Networks (Hu, Rohrbach, Darrell and Saenko, ICCV 2019), as a plug-in.

    dcgcn-train --plugin experiments/plugins/lcgn.py --model lcgn --preset small --cache CACHE --out RUN

In each round the question gives a command, which decides what the objects send to each other and who listens.
All objects are joined, and their boxes stand in for relations. The answer comes from the paper's single hop.
Unlike the authors' code, it projects a box's corners in place of a sinusoidal code, has one rate of dropout,
and keeps no moving average of the weights.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from dcgcn_pyg import PositiveInt, Probability, VQABatch, VQAModel, record_attention, register_model


@register_model("lcgn")
class LCGN(VQAModel):
    has_softmax = True
    presets: ClassVar = {
        "paper": {"lr": 3e-4, "batch_size": 128, "schedule": "constant", "max_gradient_norm": 8.0},
        # The width and recipe of `guided_exact` and of its other controls.
        "small": {
            "hidden": 64,
            "word_width": 64,
            "dropout": 0.0,
            "optimizer": "muon",
            "lr": 8e-3,
            "weight_decay": 0.3,
            "batch_size": 128,
            "max_gradient_norm": 1.0,
            "schedule": "plateau",
            "curriculum": (0.5,),
        },
    }

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 512,
        word_width: PositiveInt = 300,
        rounds: PositiveInt = 4,
        dropout: Probability = 0.15,
    ) -> None:
        super().__init__(feature_width)
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.ahead, self.back = (nn.LSTM(word_width, width) for width in (hidden - hidden // 2, hidden // 2))
        self.describe, self.place = nn.Linear(feature_width or word_width, hidden), nn.Linear(4, hidden)
        self.first_context = nn.Parameter(torch.randn(hidden))
        self.asks = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(rounds))
        self.ask, self.look, self.recall = (nn.Linear(hidden, hidden) for _ in range(3))
        self.of_local, self.of_context = (nn.Linear(hidden, hidden) for _ in range(2))
        self.query, self.key, self.value = (nn.Linear(3 * hidden, hidden) for _ in range(3))
        self.key_gate, self.value_gate = (nn.Linear(hidden, hidden) for _ in range(2))
        self.update, self.combine = (nn.Linear(2 * hidden, hidden) for _ in range(2))
        self.score_word, self.score_object = (nn.Linear(hidden, 1, bias=False) for _ in range(2))
        self.head, self.dropout = nn.Linear(3 * hidden, hidden), nn.Dropout(dropout)
        self.classifier = nn.Linear(hidden, num_answers)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)

    def forward(self, batch: VQABatch) -> Tensor:
        words, objects = batch.words, batch.regions
        vectors = self.dropout(self.embedding(batch.tokens))
        ahead, back = words.recur(self.ahead, vectors), words.recur(self.back, words.reverse(vectors))
        states = torch.cat([ahead, words.reverse(back)], dim=1)
        question = self.dropout(torch.cat([words.last(ahead), words.last(back)], dim=1))

        corners = batch.boxes / batch.image_sizes.repeat(1, 2)[objects.batch]
        local = self.describe(normalize(batch.region_inputs(self.embedding), dim=1))
        local = local + self.place((2 * corners - 1).to(question.dtype))
        context, asked = self.first_context.expand_as(local), elu(self.ask(question))
        for ask in self.asks:
            command, weights = words.pool(states, self.score_word(states * ask(asked)[words.batch]))
            record_attention("command", weights, "words")
            product = self.of_local(self.dropout(local)) * self.of_context(self.dropout(context))
            joint = torch.cat([local, context, product], dim=1)
            key = self.key(joint) * self.key_gate(command)[objects.batch]
            value = self.value(joint) * self.value_gate(command)[objects.batch]
            heard = objects.attend(self.query(joint), key, value, objects, record="messages")
            context = self.update(torch.cat([context, heard], dim=1))

        out = self.combine(torch.cat([local, context], dim=1))
        scores = self.score_object(normalize(out * self.look(question)[objects.batch], dim=1))
        seen, weights = objects.pool(out, scores)
        record_attention("pooling", weights, "regions")
        recalled = self.recall(question)
        joint = self.dropout(torch.cat([seen, recalled, seen * recalled], dim=1))
        return self.classifier(self.dropout(elu(self.head(joint))))
