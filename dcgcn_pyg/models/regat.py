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

# A pair of boxes has four log ratios: its distances in x and y, and the other box's width and height, each
# over the attending box's side. Their sines and cosines at 8 frequencies are the paper's 64 values.
BOX_RATIOS = 4
FREQUENCIES = 8
HIGHEST_FREQUENCY = 100
FREQUENCY_RANGE = 1000  # Each frequency is the one before, divided by `FREQUENCY_RANGE ** (1 / FREQUENCIES)`.
# These keep the logarithms finite.
SMALLEST_SIDE = 1  # in pixels
SMALLEST_DISTANCE = 1e-3  # as a share of the attending box's side
SMALLEST_GEOMETRY_WEIGHT = 1e-6

OVERLAP_CLASSES = 3  # The first spatial classes: contains, lies inside, and mostly overlaps.
SPATIAL_CLASSES = 11  # those of `spatial_classes`
LOOP_LABEL = SPATIAL_CLASSES  # The label of a region's edge to itself comes after the spatial classes.
EDGE_LABELS = SPATIAL_CLASSES + 1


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
        # Regions that have no features are described by the word vectors of their labels.
        self.project_regions = _linear(feature_width or word_width, hidden)
        # The sum of these two is one linear layer over [region, question], which gives the graph's nodes.
        self.add_question = _linear(hidden, hidden)
        self.add_region = _linear(hidden, hidden, bias=False)
        relations_class = ImplicitRelations if relations == "implicit" else SpatialRelations
        self.relations = relations_class(hidden, heads)
        # A region's score comes from the product of `look_for(question)` and `look_at(region)`.
        self.look_for = _linear_and_relu(hidden)
        self.look_at = _linear_and_relu(hidden)
        self.project_question = _linear_and_relu(hidden)
        self.project_image = _linear_and_relu(hidden)
        self.score_regions = nn.Linear(hidden, 1, bias=False)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Sequential(_linear(hidden, answer_hidden), nn.ReLU(), nn.Dropout(answer_dropout))
        if layer_norm:
            self.head.append(nn.LayerNorm(answer_hidden))
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        words = batch.words.recur(self.gru, self.embedding(batch.tokens))
        question, word_weights = batch.words.pool(words, self.score_words(words))
        record_attention("pooling", word_weights, "words")

        regions = self.project_regions(batch.region_inputs(self.embedding)).relu()
        nodes = self.add_region(regions) + self.add_question(question).index_select(0, batch.region_batch)
        regions = regions + self.relations(self.dropout(nodes), batch).relu()

        query = self.look_for(question).index_select(0, batch.region_batch)
        region_scores = self.score_regions(self.dropout(self.look_at(regions) * query))
        image, region_weights = batch.regions.pool(regions, region_scores)
        record_attention("pooling", region_weights, "regions")
        joint = self.project_question(question) * self.project_image(image)
        return self.classifier(self.head(joint))


class GraphAttention(nn.Module):
    """Multi-head attention among an image's regions, with a key and a value for each direction of an edge."""

    def __init__(self, width: int, heads: int, directions: int) -> None:
        super().__init__()
        self.heads = heads
        self.directions = directions
        self.query = _linear(width, width)
        self.key = _linear(width, directions * width, bias=False)
        self.value = _linear(width, directions * width, bias=False)

    def attend(self, nodes: Tensor, bias: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor]:
        """`bias` is added to the scores `[questions, heads, regions, directions * regions]`.

        Returns the weighted sums `[questions, heads, regions, width / heads]`, and the weights.
        """
        query, is_region = batch.regions.pad(self.query(nodes))
        key, _ = batch.regions.pad(self.key(nodes))
        value, _ = batch.regions.pad(self.value(nodes))
        query = query.unflatten(2, (self.heads, -1)).transpose(1, 2)
        key = self._by_head(key)
        value = self._by_head(value)

        scores = query @ key.mT / query.size(3) ** 0.5 + bias
        is_padding = ~is_region.repeat(1, self.directions)[:, None, None]
        # Not minus infinity, since softmax gives NaN for a padding row in which every score is masked.
        lowest_score = torch.finfo(scores.dtype).min
        weights = scores.masked_fill(is_padding, lowest_score).softmax(dim=3)
        pair_weights = weights.unflatten(3, (self.directions, -1)).sum(dim=3)
        record_attention("relations", pair_weights, "regions", rows="regions")
        return weights.to(value.dtype) @ value, weights

    def _by_head(self, x: Tensor) -> Tensor:
        """`[questions, regions, directions * width]` to `[questions, heads, directions * regions, -1]`."""
        return x.unflatten(2, (self.directions, self.heads, -1)).permute(0, 3, 2, 1, 4).flatten(2, 3)


class ImplicitRelations(GraphAttention):
    """Every region attends to every region. The geometry of a pair's boxes scales its weight."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, directions=1)
        self.geometry = _linear(2 * BOX_RATIOS * FREQUENCIES, heads)

    def forward(self, nodes: Tensor, batch: VQABatch) -> Tensor:
        """From and to `[rows, width]`."""
        boxes, _ = batch.regions.pad(batch.boxes.to(batch.features.dtype))
        geometry_weights = self.geometry(_pair_geometry(boxes)).to(boxes.dtype)
        # Adding a logarithm to a score multiplies its weight.
        bias = geometry_weights.clamp(min=SMALLEST_GEOMETRY_WEIGHT).log()
        summed, _ = self.attend(nodes, bias.permute(0, 3, 1, 2), batch)
        return batch.regions.pack(summed.transpose(1, 2).flatten(2))


def _pair_geometry(boxes: Tensor) -> Tensor:
    """Boxes `[questions, regions, 4]` to sines and cosines `[questions, regions, regions, 64]`."""
    top_left, bottom_right = boxes.split(2, dim=2)
    centres = (top_left + bottom_right) / 2
    sides = (bottom_right - top_left).clamp(min=SMALLEST_SIDE)
    own_sides = sides[:, :, None]
    distances = (centres[:, :, None] - centres[:, None]).abs().clamp(min=SMALLEST_DISTANCE * own_sides)
    ratios = torch.cat([distances / own_sides, sides[:, None] / own_sides], dim=3)
    steps = torch.arange(FREQUENCIES, dtype=ratios.dtype, device=ratios.device)
    angles = HIGHEST_FREQUENCY * ratios.log()[..., None] / FREQUENCY_RANGE ** (steps / FREQUENCIES)
    angles = angles.flatten(3)
    return torch.cat([angles.sin(), angles.cos()], dim=3)


class SpatialRelations(GraphAttention):
    """Attention along labelled edges. A label adds a learned term to its edge's score and to its message.

    An edge has one of three directions: outgoing, incoming, or a loop from a region to itself.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, directions=3)
        self.label_scores = nn.Parameter(torch.zeros(EDGE_LABELS, heads))
        self.label_messages = nn.Parameter(torch.zeros(heads, EDGE_LABELS, width // heads))

    def forward(self, nodes: Tensor, batch: VQABatch) -> Tensor:
        """From and to `[rows, width]`."""
        is_edge, labels = _spatial_graph(batch)
        one_hot = labels[..., None] == torch.arange(EDGE_LABELS, device=labels.device)
        one_hot = one_hot.to(self.label_scores.dtype)

        bias = (one_hot @ self.label_scores).masked_fill(~is_edge[..., None], -torch.inf)
        summed, weights = self.attend(nodes, bias.permute(0, 3, 1, 2), batch)
        weight_of_label = torch.einsum("qhij,qijl->qhil", weights.to(one_hot.dtype), one_hot)
        summed = summed + weight_of_label @ self.label_messages
        return batch.regions.pack(summed.transpose(1, 2).flatten(2))


def _spatial_graph(batch: VQABatch) -> tuple[Tensor, Tensor]:
    """Which pairs are edges, and their labels. Both are `[questions, regions, 3 * regions]`.

    Two regions are joined if their class is one of overlap, or their centres are within half the image's
    diagonal. The last axis has the outgoing edges, then the incoming ones, then the loops.
    """
    boxes, _ = batch.regions.pad(batch.boxes)
    classes = spatial_classes(boxes[:, :, None], boxes[:, None])
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    distances = (centres[:, :, None] - centres[:, None]).norm(dim=3)
    half_diagonal = batch.image_sizes.to(boxes.dtype).norm(dim=1)[:, None, None] / 2
    is_near = (distances <= half_diagonal) | (classes < OVERLAP_CLASSES)
    is_loop = torch.eye(boxes.size(1), dtype=torch.bool, device=boxes.device).expand_as(is_near)
    is_joined = is_near & ~is_loop
    is_edge = torch.cat([is_joined, is_joined, is_loop], dim=2)
    labels = torch.cat([classes, classes.mT, torch.full_like(classes, LOOP_LABEL)], dim=2)
    return is_edge, labels


def _linear(width: int, out_width: int, bias: bool = True) -> nn.Module:
    """A linear layer with weight normalisation."""
    return weight_norm(nn.Linear(width, out_width, bias))


def _linear_and_relu(width: int) -> nn.Module:
    return nn.Sequential(_linear(width, width), nn.ReLU())
