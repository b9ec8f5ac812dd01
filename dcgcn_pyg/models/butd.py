"""Bottom-Up and Top-Down attention (Anderson et al., CVPR 2018), in its usual simplified form."""

from typing import ClassVar

from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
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
        # Regions that have no features are described by the word vectors of their labels.
        region_width = feature_width or word_width
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.lstm = nn.LSTM(word_width, hidden)
        # The sum of these two is one linear layer over [region, question]. Kept apart, each runs only once
        # for each image or question.
        self.look_at_region = nn.Linear(region_width, hidden)
        self.look_for = nn.Linear(hidden, hidden, bias=False)
        self.score = nn.Sequential(_relu_and_dropout(dropout), nn.Linear(hidden, 1, bias=False))
        self.project_question = nn.Linear(hidden, hidden)
        self.project_image = nn.Linear(region_width, hidden)
        self.head = nn.Sequential(nn.Linear(hidden, answer_hidden), _relu_and_dropout(answer_dropout))
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        return self.classifier(self.fuse(batch))

    def fuse(self, batch: VQABatch) -> Tensor:
        """`[questions, answer_hidden]`: what the classifier reads."""
        words = batch.words.recur(self.lstm, self.embedding(batch.tokens))
        question = batch.words.last(words)
        regions = batch.region_inputs(self.embedding)
        question_term = self.look_for(question).index_select(0, batch.region_batch)
        region_term = batch.per_question(self.look_at_region(regions))
        scores = self.score(region_term + question_term)
        image, weights = batch.regions.pool(batch.per_question(regions), scores)
        record_attention("pooling", weights, "regions")
        joint = self.project_question(question).relu() * self.project_image(image).relu()
        return self.head(joint)


def _relu_and_dropout(dropout: float) -> nn.Module:
    """One module, because saved runs name the later layers of a `Sequential` by their positions."""
    return nn.Sequential(nn.ReLU(), nn.Dropout(dropout))
