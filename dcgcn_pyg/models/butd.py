"""Bottom-Up and Top-Down attention (Anderson et al., CVPR 2018), in its usual simplified form."""

from typing import ClassVar

from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.recorder import record_attention


@register_model("butd")
class BUTD(VQAModel):
    """Bottom-Up and Top-Down attention (Anderson et al., 2018) weights the regions by the question, and
    multiplies their sum with it.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        answer_hidden: The width of the classifier's hidden layer.
        dropout: The dropout rate.
        answer_dropout: The dropout rate in the classifier.
        layer_norm: Add a LayerNorm before the last layer, which the paper does not have. Without it, a short
            run learns few of the rarer answers.
    """

    shares_images = True
    reads_labels = False
    presets: ClassVar = {
        "paper": {
            "optimizer": "adamax",
            "epochs": 13,
            "batch_size": 512,
            "lr": 2e-3,
            "betas": (0.9, 0.999),
            "max_gradient_norm": 0.25,
        },
        "small": {
            "hidden": 256,
            "word_width": 128,
            "answer_hidden": 1024,
            "dropout": 0.1,
            "answer_dropout": 0.1,
            "layer_norm": True,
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
        dropout: Probability = 0.2,
        answer_dropout: Probability = 0.5,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(feature_width)
        feature_width = feature_width or word_width
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.lstm = nn.LSTM(word_width, hidden)
        # The halves of one layer over [region, question], so that neither is copied for the other.
        self.look_at_region, self.look_for = Linear(feature_width, hidden), Linear(hidden, hidden, bias=False)
        self.score = nn.Sequential(Dropout(dropout, relu=True), Linear(hidden, 1, bias=False))
        self.project_question, self.project_image = Linear(hidden, hidden), Linear(feature_width, hidden)
        self.head = nn.Sequential(Linear(hidden, answer_hidden), Dropout(answer_dropout, relu=True))
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        return self.classifier(self.fuse(batch))

    def fuse(self, batch: VQABatch) -> Tensor:
        """`[questions, answer_hidden]`: what the classifier reads."""
        question = batch.words.last(batch.words.recur(self.lstm, self.embedding(batch.tokens)))
        regions = batch.region_inputs(self.embedding)
        sought = self.look_for(question).index_select(0, batch.region_batch)
        scores = self.score(batch.per_question(self.look_at_region(regions)) + sought)
        image, weights = batch.regions.pool(batch.per_question(regions), scores)
        record_attention("pooling", weights, "regions")
        joint = self.project_question(question).relu() * self.project_image(image).relu()
        return self.head(joint)
