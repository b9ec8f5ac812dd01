"""Deep Modular Co-Attention Networks (Yu et al., CVPR 2019), in the encoder-decoder form.

It uses only the names that `dcgcn_pyg` exports. All tensors here are packed rows `[rows, width]`.
"""

from typing import ClassVar

from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.recorder import record_attention

FEED_FORWARD_FACTOR = 4  # A feed-forward block is this many times wider inside, as in the Transformer.


@register_model("mcan")
class MCAN(VQAModel):
    """MCAN (Yu et al., 2019) encodes the question by self-attention. Each region then attends to the other
    regions and to the question.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        layers: The number of layers in the encoder, and also in the decoder.
        heads: The number of attention heads.
        dropout: The dropout rate.
    """

    reads_labels = False
    presets: ClassVar = {"paper": {"epochs": 13, "betas": (0.9, 0.98)}, "small": {"hidden": 128, "layers": 2}}

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 512,
        word_width: PositiveInt = 300,
        layers: PositiveInt = 6,
        heads: PositiveInt = 8,
        dropout: Probability = 0.1,
    ) -> None:
        super().__init__(feature_width)
        if hidden % heads:
            raise InputError("model.heads", f"{heads} must divide model.hidden ({hidden})", "Change either.")
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.lstm = nn.LSTM(word_width, hidden)
        # Regions that have no features are described by the word vectors of their labels.
        self.project_regions = nn.Linear(feature_width or word_width, hidden)
        self.encoder = nn.ModuleList(Unit(hidden, heads, dropout, guided=False) for _ in range(layers))
        self.decoder = nn.ModuleList(Unit(hidden, heads, dropout, guided=True) for _ in range(layers))
        self.score = nn.ModuleDict()
        self.fuse = nn.ModuleDict()
        for side in ("words", "regions"):
            self.score[side] = _mlp(hidden, hidden, dropout, last=nn.Linear(hidden, 1, bias=False))
            self.fuse[side] = nn.Linear(hidden, 2 * hidden)
        self.norm = nn.LayerNorm(2 * hidden)
        self.classifier = nn.Linear(2 * hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.lstm, self.embedding(batch.tokens))
        for unit in self.encoder:
            words = unit(words, batch.words)
        regions = self.project_regions(batch.region_inputs(self.embedding))
        for unit in self.decoder:
            regions = unit(regions, batch.regions, guide=words, guide_layout=batch.words)
        question = self._reduce(words, batch.words)
        image = self._reduce(regions, batch.regions)
        return self.classifier(self.norm(question + image))

    def _reduce(self, x: Tensor, layout: Layout) -> Tensor:
        """The paper's attentional reduction: a weighted mean, projected to `[questions, 2 * hidden]`."""
        mean, weights = layout.pool(x, self.score[layout.side](x))
        record_attention("pooling", weights, layout.side)
        return self.fuse[layout.side](mean)


class Unit(nn.Module):
    """Self-attention, attention to a guide if `guided`, and an MLP: the paper's SA unit, or its SGA unit.

    Each block's output is added to its input, and the sum is normalised.
    """

    def __init__(self, width: int, heads: int, dropout: float, guided: bool) -> None:
        super().__init__()
        self.attention = nn.ModuleDict({"self": MultiHead(width, heads)})
        if guided:
            self.attention["guided"] = MultiHead(width, heads)
        inner_width = FEED_FORWARD_FACTOR * width
        self.feed_forward = _mlp(width, inner_width, dropout, last=nn.Linear(inner_width, width))
        blocks = len(self.attention) + 1
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(blocks))
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, x: Tensor, layout: Layout, guide: Tensor | None = None, guide_layout: Layout | None = None
    ) -> Tensor:
        attended = self.attention["self"](x, layout, x, layout)
        x = self.norms[0](x + self.dropout(attended))
        if guide is not None:
            attended = self.attention["guided"](x, layout, guide, guide_layout)
            x = self.norms[1](x + self.dropout(attended))
        return self.norms[-1](x + self.dropout(self.feed_forward(x)))


class MultiHead(nn.Module):
    """Multi-head attention from the rows of `x` to those of `context`, within each question."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.merge = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # Softmax would cancel a bias.

    def forward(self, x: Tensor, layout: Layout, context: Tensor, context_layout: Layout) -> Tensor:
        query = self.query(x)
        key = self.key(context)
        value = self.value(context)
        attended = layout.attend(query, key, value, context_layout, self.heads, record="alignment")
        return self.merge(attended)


def _mlp(width: int, inner_width: int, dropout: float, last: nn.Linear) -> nn.Module:
    return nn.Sequential(nn.Linear(width, inner_width), nn.ReLU(), nn.Dropout(dropout), last)
