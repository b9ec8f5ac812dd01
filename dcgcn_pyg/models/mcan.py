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
        self.lstm, self.project_regions = (
            nn.LSTM(word_width, hidden),
            nn.Linear(feature_width or word_width, hidden),
        )
        self.encoder = nn.ModuleList(Unit(hidden, heads, dropout, ["self"]) for _ in range(layers))
        self.decoder = nn.ModuleList(Unit(hidden, heads, dropout, ["self", "guided"]) for _ in range(layers))
        self.score, self.fuse = nn.ModuleDict(), nn.ModuleDict()
        for side in ("words", "regions"):
            self.score[side] = _mlp(hidden, hidden, dropout, nn.Linear(hidden, 1, bias=False))
            self.fuse[side] = nn.Linear(hidden, 2 * hidden)
        self.norm, self.classifier = nn.LayerNorm(2 * hidden), nn.Linear(2 * hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.lstm, self.embedding(batch.tokens))
        for unit in self.encoder:
            words = unit(words, batch.words)
        regions = self.project_regions(batch.region_inputs(self.embedding))
        for unit in self.decoder:
            regions = unit(regions, batch.regions, (words, batch.words))
        return self.classifier(
            self.norm(self._reduce(words, batch.words) + self._reduce(regions, batch.regions))
        )

    def _reduce(self, x: Tensor, layout: Layout) -> Tensor:
        """The paper's attentional reduction, to `[questions, 2 * hidden]`."""
        mean, weights = layout.pool(x, self.score[layout.side](x))
        record_attention("pooling", weights, layout.side)
        return self.fuse[layout.side](mean)


class Unit(nn.Module):
    """The paper's SA unit, or with a guide its SGA unit. Each block adds to its input, then normalises."""

    def __init__(self, width: int, heads: int, dropout: float, kinds: list[str]) -> None:
        super().__init__()
        self.attention = nn.ModuleDict({kind: MultiHead(width, heads) for kind in kinds})
        self.feed_forward = _mlp(width, 4 * width, dropout, nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(len(kinds) + 1))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, layout: Layout, guide: tuple[Tensor, Layout] | None = None) -> Tensor:
        x = self.norms[0](x + self.dropout(self.attention["self"](x, layout, x, layout)))
        if guide:
            x = self.norms[1](x + self.dropout(self.attention["guided"](x, layout, *guide)))
        return self.norms[-1](x + self.dropout(self.feed_forward(x)))


class MultiHead(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value, self.merge = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)  # Softmax would cancel a bias.

    def forward(self, x: Tensor, layout: Layout, context: Tensor, over: Layout) -> Tensor:
        parts = self.query(x), self.key(context), self.value(context)
        return self.merge(layout.attend(*parts, over, self.heads, record="alignment"))


def _mlp(width: int, inner: int, dropout: float, last: nn.Linear) -> nn.Module:
    return nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Dropout(dropout), last)
