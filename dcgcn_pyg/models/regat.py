"""Relation-aware Graph Attention (Li et al., ICCV 2019), with Bottom-Up and Top-Down fusion.

It uses only the names that `dcgcn_pyg` exports. The paper's graphs join nearly all pairs of regions, so they
are held as padded matrices `[questions, regions, regions]`, with a row for each attending region.
"""

from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.spatial import spatial_classes
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.recorder import record_attention

FREQUENCIES = 8  # for each of four offsets, as sine and cosine: the paper's 64 values
SELF = 11  # the label after the spatial classes


@register_model("regat")
class ReGAT(VQAModel):
    """ReGAT (Li et al., 2019) lets the regions attend to each other in the light of the question, and then
    weights them by the question.

    Args:
        relations: `implicit` learns from the geometry of each pair of boxes, and `spatial` uses 11 fixed
            classes.
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        answer_hidden: The width of the classifier's hidden layer.
        heads: The number of attention heads.
        dropout: The dropout rate.
        answer_dropout: The dropout rate in the classifier.
        layer_norm: Add a LayerNorm before the last layer, which the paper does not have. Without it, a short
            run learns few of the rarer answers.
    """

    reads_labels = False
    presets: ClassVar = {
        "paper": {
            "optimizer": "adamax",
            "batch_size": 256,
            "lr": 2e-3,
            "betas": (0.9, 0.999),
            "max_gradient_norm": 0.25,
        },
        "small": {
            "hidden": 256,
            "word_width": 128,
            "answer_hidden": 1024,
            "heads": 8,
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
        relations: Literal["implicit", "spatial"] = "implicit",
        hidden: PositiveInt = 1024,
        word_width: PositiveInt = 300,
        answer_hidden: PositiveInt = 2048,
        heads: PositiveInt = 16,
        dropout: Probability = 0.2,
        answer_dropout: Probability = 0.5,
        layer_norm: bool = False,
    ) -> None:
        super().__init__(feature_width)
        if hidden % heads or hidden % 2:
            raise InputError(
                "model.hidden", f"{hidden} must be even and a multiple of model.heads", "Change it."
            )
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.gru = nn.GRU(word_width, hidden // 2, bidirectional=True)
        self.score_words = nn.Sequential(_linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.project_regions, self.add_question = (
            _linear(feature_width or word_width, hidden),
            _linear(hidden, hidden),
        )
        self.add_region = _linear(hidden, hidden, bias=False)
        self.relations = (ImplicitRelations if relations == "implicit" else SpatialRelations)(hidden, heads)
        self.look_for, self.look_at, self.project_question, self.project_image = (
            nn.Sequential(_linear(hidden, hidden), nn.ReLU()) for _ in range(4)
        )
        self.score_regions, self.dropout = nn.Linear(hidden, 1, bias=False), nn.Dropout(dropout)
        self.head = nn.Sequential(_linear(hidden, answer_hidden), nn.ReLU(), nn.Dropout(answer_dropout))
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.gru, self.embedding(batch.tokens))
        question, weights = batch.words.pool(words, self.score_words(words))
        record_attention("pooling", weights, "words")

        regions = self.project_regions(batch.region_inputs(self.embedding)).relu()
        # The halves of one layer over [region, question].
        nodes = self.add_region(regions) + self.add_question(question).index_select(0, batch.region_batch)
        regions = regions + self.relations(self.dropout(nodes), batch).relu()

        sought = self.look_for(question).index_select(0, batch.region_batch)
        image, weights = batch.regions.pool(
            regions, self.score_regions(self.dropout(self.look_at(regions) * sought))
        )
        record_attention("pooling", weights, "regions")
        return self.classifier(self.head(self.project_question(question) * self.project_image(image)))


class GraphAttention(nn.Module):
    """Multi-head attention among an image's regions, with a key and a value for each direction of an edge."""

    def __init__(self, width: int, heads: int, directions: int) -> None:
        super().__init__()
        self.heads, self.directions = heads, directions
        self.query = _linear(width, width)
        self.key, self.value = (_linear(width, directions * width, bias=False) for _ in range(2))

    def attend(self, nodes: Tensor, bias: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor]:
        """`bias` is added to the scores `[questions, heads, regions, directions * regions]`.

        Returns the sums `[questions, heads, regions, width / heads]`, and the weights.
        """
        (query, is_real), (key, _), (value, _) = (
            batch.regions.pad(part(nodes)) for part in (self.query, self.key, self.value)
        )
        query = query.unflatten(2, (self.heads, -1)).transpose(1, 2)
        key, value = (
            part.unflatten(2, (self.directions, self.heads, -1)).permute(0, 3, 2, 1, 4).flatten(2, 3)
            for part in (key, value)
        )
        scores = query @ key.mT / query.size(3) ** 0.5 + bias
        # The least finite score, since infinity would give a padding row NaN.
        is_padding = ~is_real.repeat(1, self.directions)[:, None, None]
        weights = scores.masked_fill(is_padding, torch.finfo(scores.dtype).min).softmax(dim=3)
        record_attention(
            "relations", weights.unflatten(3, (self.directions, -1)).sum(dim=3), "regions", rows="regions"
        )
        return weights.to(value.dtype) @ value, weights


class ImplicitRelations(GraphAttention):
    """All pairs. A pair's relative geometry scales its weight."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, directions=1)
        self.geometry = _linear(4 * 2 * FREQUENCIES, heads)

    def forward(self, nodes: Tensor, batch: VQABatch) -> Tensor:
        low, high = batch.regions.pad(batch.boxes.to(batch.features.dtype))[0].split(2, dim=2)
        centres, sides = (low + high) / 2, (high - low).clamp(min=1)
        apart = (centres[:, :, None] - centres[:, None]).abs().clamp(min=1e-3 * sides[:, :, None])
        ratios = torch.cat([apart, sides[:, None].expand_as(apart)], 3) / sides.repeat(1, 1, 2)[:, :, None]
        steps = torch.arange(FREQUENCIES, dtype=ratios.dtype, device=ratios.device)
        angles = (100 * ratios.log()[..., None] / 1000 ** (steps / FREQUENCIES)).flatten(3)
        scale = self.geometry(torch.cat([angles.sin(), angles.cos()], 3)).to(ratios.dtype).clamp(min=1e-6)
        summed, _ = self.attend(nodes, scale.log().permute(0, 3, 1, 2), batch)
        return batch.regions.pack(summed.transpose(1, 2).flatten(2))


class SpatialRelations(GraphAttention):
    """An edge goes out, comes in or is a loop. Its spatial class adds to its score and to its message."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, directions=3)
        self.label_scores = nn.Parameter(torch.zeros(SELF + 1, heads))
        self.label_messages = nn.Parameter(torch.zeros(heads, SELF + 1, width // heads))

    def forward(self, nodes: Tensor, batch: VQABatch) -> Tensor:
        boxes = batch.regions.pad(batch.boxes)[0]
        classes = spatial_classes(boxes[:, :, None], boxes[:, None])
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        reach = batch.image_sizes.to(boxes.dtype).norm(dim=1)[:, None, None] / 2
        is_near = ((centres[:, :, None] - centres[:, None]).norm(dim=3) <= reach) | (classes < 3)
        is_loop = torch.eye(boxes.size(1), dtype=torch.bool, device=boxes.device).expand_as(is_near)
        is_edge = torch.cat([is_near & ~is_loop, is_near & ~is_loop, is_loop], dim=2)
        labels = torch.cat([classes, classes.mT, torch.full_like(classes, SELF)], dim=2)
        one_hot = (labels[..., None] == torch.arange(SELF + 1, device=boxes.device)).to(
            self.label_scores.dtype
        )

        bias = (one_hot @ self.label_scores).masked_fill(~is_edge[..., None], -torch.inf)
        summed, weights = self.attend(nodes, bias.permute(0, 3, 1, 2), batch)
        by_label = torch.einsum("qhij,qijl->qhil", weights.to(one_hot.dtype), one_hot)
        return batch.regions.pack((summed + by_label @ self.label_messages).transpose(1, 2).flatten(2))


def _linear(width: int, out_width: int, bias: bool = True) -> nn.Module:
    return weight_norm(nn.Linear(width, out_width, bias))
