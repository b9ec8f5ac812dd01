"""DC-GCN (Huang et al., ACL 2020). `docs/models.md` says where we had to interpret the paper.

All tensors here are packed rows `[rows, width]`.
"""

import math
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.spatial import SPATIAL_CLASSES, spatial_classes
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.convs import GraphChannel
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability, checks_settings
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.recorder import current_recording, record_attention

RELATEDNESS_WIDTH = 64


@register_model("dcgcn")
class DCGCN(VQAModel):
    """DC-GCN (Huang et al., 2020) runs graph networks over the image's regions and over the question's
    dependency tree, and aligns the two by attention.

    The defaults are the paper's.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        conv: The layer of both graph networks: `dcgcn`, `gatv2`, `gine` or your own.
        image_layers: The number of layers over the image graph (the paper's I-GCN). 0 turns it off.
        question_layers: The number of layers over the question graph (the paper's Q-GCN). 0 turns it off.
        image_graph: Which regions are joined. `pruned` joins boxes that overlap.
        edge_attr_width: The width of the image graph's edge features. Training sets it.
        num_relations: The number of the image graph's edge types. Training sets it for `relations` and
            `spatial`.
        question_graph: `pruned` is the dependency tree, and `complete` joins all pairs of words.
        dependency_labels: Use the dependencies' labels as edge types.
        spatial_classes: Give each image edge one of the 11 spatial classes of Yao et al. (2018) as a feature.
        relatedness: Give each image edge the dot product of its two regions, after a shared MLP, as a
            feature.
        gated_graphs: Each graph layer gives `LayerNorm(x + gate * messages)` instead of `relu(x + messages)`.
        answer_vectors: Also score each answer through its vector from `data.text_encoder`, so that a rare
            answer learns from similar ones.
        alignment: `transformer` follows the paper's text, and is MCAN's encoder-decoder. `literal` follows
            its equations, which are attention without weights.
        alignment_levels: The number of alignment layers. 0 turns the alignment off.
        heads: The number of attention heads in the alignment.
        dropout: The dropout rate.
        question_only: Hide the image from the model, as a baseline.
        backend: How `DCGCNConv` is computed.
    """

    settings: Any
    shares_images, reads_labels = True, False
    presets: ClassVar = {
        "small": {"hidden": 128, "image_layers": 2, "question_layers": 2, "alignment_levels": 2},
        "plus": {"gated_graphs": True, "answer_vectors": True},
    }

    @checks_settings
    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 512,
        word_width: PositiveInt = 300,
        conv: str = "dcgcn",
        image_layers: NonNegativeInt = 4,
        question_layers: NonNegativeInt = 4,
        image_graph: str = "pruned",
        edge_attr_width: NonNegativeInt = 0,
        num_relations: NonNegativeInt = 0,
        question_graph: Literal["pruned", "complete"] = "pruned",
        dependency_labels: bool = False,
        spatial_classes: bool = False,
        relatedness: bool = False,
        gated_graphs: bool = False,
        answer_vectors: bool = False,
        alignment: Literal["transformer", "literal"] = "transformer",
        alignment_levels: NonNegativeInt = 4,
        heads: PositiveInt = 8,
        dropout: Probability = 0.1,
        question_only: bool = False,
        backend: Literal["auto", "fused", "scatter"] = "auto",
    ) -> None:
        super().__init__(feature_width)
        if alignment == "transformer" and hidden % heads:
            raise InputError("model.heads", f"{heads} must divide model.hidden ({hidden})", "Change either.")
        if dependency_labels and question_graph != "pruned":
            raise InputError(
                "model.dependency_labels", "a complete question graph has none", "Change either."
            )
        self._image_graph, self._can_replay = image_graph, conv == "dcgcn" and question_graph == "pruned"
        channel = partial(GraphChannel, conv=conv, channels=hidden, backend=backend, gated=gated_graphs)

        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)  # Unknown words get zeros.
        self.lstm = nn.LSTM(word_width, hidden)
        self.question_gcn = channel(
            "words", question_layers, None, len(VQABatch.WORD_EDGE_TYPES) * dependency_labels
        )
        self.pool_words = AttentionPooling(hidden, dropout)
        if not question_only:
            self.project_regions = Linear(feature_width or word_width, hidden)
            if relatedness and image_layers:
                self.relatedness = Relatedness(hidden)
            edge_dim = SPATIAL_CLASSES * spatial_classes + relatedness + edge_attr_width
            self.image_gcn = channel(
                "regions", image_layers, edge_dim or None, num_relations * (1 + (image_graph == RELATIONS))
            )
            self.pool_regions = AttentionPooling(hidden, dropout)
        self.alignment = (
            LiteralAlignment(alignment_levels)
            if alignment == "literal"
            else TransformerAlignment(hidden, alignment_levels, heads, dropout, not question_only)
        )
        self.norm = nn.LayerNorm(2 * hidden)
        self.classifier = Linear(2 * hidden, num_answers)
        if answer_vectors:
            self.meanings = AnswerMeanings(2 * hidden, num_answers, word_width)

    def forward(self, batch: VQABatch | HeteroData) -> Tensor:
        """Logits `[questions, answers]`, for our batch, PyG's, or one encoded sample."""
        settings, batch = self.settings, self.prepare_batch(batch)
        words = batch.words.recur(self.lstm, self.embedding(batch.tokens))
        word_edges = batch.word_edges if settings.question_graph == "pruned" else batch.words.complete_edges()
        words = self.question_gcn(
            words, word_edges, None, batch.word_edge_type if settings.dependency_labels else None
        )
        regions = None if settings.question_only else self._image_channel(batch)

        if settings.alignment_levels:
            words, regions, layout = self.alignment(words, regions, batch)
        elif regions is not None:
            regions, layout = batch.per_question(regions), batch.regions
        fused, weights = self.pool_words(words, batch.words)
        record_attention("pooling", weights, "words")
        if regions is not None:
            image, weights = self.pool_regions(regions, layout)
            record_attention("pooling", _over_regions(weights, layout), "regions")
            fused = fused + image
        joint = self.norm(fused)
        logits = self.classifier(joint)
        return logits + self.meanings(joint) if settings.answer_vectors else logits

    def _image_channel(self, batch: VQABatch) -> Tensor:
        settings, regions = self.settings, self.project_regions(batch.region_inputs(self.embedding))
        if not settings.image_layers:
            return regions
        edges = batch.tokens.new_empty(2, 0) if batch.region_edges is None else batch.region_edges
        types, attr = batch.region_edge_type, batch.region_edge_attr
        if batch.image_graph == RELATIONS and types is not None:
            # A relation tells its subject as much as its object, so it also runs back, as a type of its own.
            edges, types = (
                torch.cat([edges, edges.flip(0)], 1),
                torch.cat([types, types + settings.num_relations]),
            )
            order = edges[1].argsort(stable=True)
            edges, types, attr = (
                edges[:, order],
                types[order],
                None if attr is None else attr.repeat(2, 1)[order],
            )
        described = []
        if settings.spatial_classes:
            classes = spatial_classes(*(batch.boxes.index_select(0, ends) for ends in edges))
            described.append(classes[:, None] == torch.arange(SPATIAL_CLASSES, device=edges.device))
        if settings.relatedness:
            described.append(self.relatedness(regions, edges))
        if edges.numel() and (width := 0 if attr is None else attr.size(1)) != settings.edge_attr_width:
            problem = (
                f"edge_attr is {width} wide, but the model's edge_attr_width is {settings.edge_attr_width}"
            )
            raise InputError(f"graph {self._image_graph!r}", problem, "Give all images edges of that width.")
        if settings.edge_attr_width:
            described.append(regions.new_zeros(0, settings.edge_attr_width) if attr is None else attr)
        attr = torch.cat([part.to(regions.dtype) for part in described], 1) if described else None
        types = edges[0] if types is None and not edges.numel() else types
        return self.image_gcn(regions, edges, attr, types if settings.num_relations else None)

    def compile_parts(self) -> None:
        """The blocks whose work is all on packed rows, so that one graph serves every batch."""
        for block in self.modules():
            if isinstance(block, FeedForward):
                block.compile(dynamic=True)


def _over_regions(weights: Tensor, layout: Layout) -> Tensor:
    """The literal alignment has a row for each word, so its pooling is traced back through its last level."""
    if layout.side == "regions" or not (current := current_recording()):
        return weights
    last = next(one for one in reversed(current.attention) if one.columns == "regions")
    return weights.new_tensor(last.weights.T) @ weights


class Relatedness(nn.Module):
    """Each region goes through an MLP, and an edge gets the scaled sum of its two ends' product: `[E, 1]`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(Linear(width, width), nn.ReLU(), Linear(width, RELATEDNESS_WIDTH))

    def forward(self, regions: Tensor, edge_index: Tensor) -> Tensor:
        sources, targets = map(self.mlp(regions).index_select, (0, 0), edge_index)
        return (sources * targets).sum(dim=1, keepdim=True) / math.sqrt(RELATEDNESS_WIDTH)


class LiteralAlignment(nn.Module):
    """The paper's equations 9 to 12 as printed: no weights, and one aligned row for each word."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels

    def forward(
        self, words: Tensor, regions: Tensor | None, batch: VQABatch
    ) -> tuple[Tensor, Tensor | None, Layout]:
        """Returns the words, the aligned regions, and the layout of those."""
        for _ in range(self.levels):
            words = batch.words.attend(words, words, words, batch.words, record="alignment")
        if regions is None:
            return words, None, batch.words
        regions, aligned = batch.per_question(regions), words
        for _ in range(self.levels):
            aligned = batch.words.attend(aligned, regions, regions, batch.regions, record="alignment")
        return words, aligned, batch.words


class TransformerAlignment(nn.Module):
    """The paper's prose: an encoder over the words, and a decoder over the regions that attends to them."""

    def __init__(self, width: int, levels: int, heads: int, dropout: float, with_regions: bool) -> None:
        super().__init__()

        def level(*attentions: str) -> nn.Module:
            blocks = {name: Attention(width, heads, dropout) for name in attentions}
            return nn.ModuleDict(blocks | {"feed_forward": FeedForward(width, dropout)})

        self.word_levels = nn.ModuleList(level("among_words") for _ in range(levels))
        self.region_levels = nn.ModuleList(
            level("among_regions", "to_words") for _ in range(levels * with_regions)
        )

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor, Layout]:
        """Returns the words, the aligned regions, and the layout of those."""
        level: Any
        for level in self.word_levels:
            words = level.feed_forward(level.among_words(words, words, batch.words, batch.words))
        for depth, level in enumerate(self.region_levels):
            # Until the words first touch the regions, the questions about an image share all work on them.
            own = batch.regions if depth else batch.images
            regions = level.among_regions(regions, regions, own, own)
            query = level.to_words.query(regions)
            if not depth:
                regions, query = batch.per_question(regions), batch.per_question(query)
            regions = level.feed_forward(level.to_words(regions, words, batch.regions, batch.words, query))
        return words, regions, batch.regions


class Attention(nn.Module):
    """Multi-head attention from `x` to `context`, then the residual and LayerNorm."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.value, self.merge = (Linear(width, width) for _ in range(3))
        self.key = Linear(width, width, bias=False)  # Softmax would cancel a bias.
        self.dropout, self.norm = Dropout(dropout), nn.LayerNorm(width)

    def forward(
        self, x: Tensor, context: Tensor, queries: Layout, keys: Layout, query: Tensor | None = None
    ) -> Tensor:
        """`query` is `self.query(x)`, where the caller has it already."""
        query = self.query(x) if query is None else query
        attended = queries.attend(
            query, self.key(context), self.value(context), keys, self.heads, "alignment"
        )
        return self.norm(x + self.dropout(self.merge(attended)))


class FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.widen, self.narrow = Linear(width, 4 * width), Linear(4 * width, width)
        self.activation, self.dropout = Dropout(dropout, relu=True), Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.narrow(self.activation(self.widen(x)))))


class AttentionPooling(nn.Module):
    """A learned weighted mean of a sample's rows, projected to `[samples, 2 * width]`, and its weights."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.score = nn.Sequential(
            Linear(width, width), Dropout(dropout, relu=True), Linear(width, 1, bias=False)
        )
        self.project = Linear(width, 2 * width)

    def forward(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        mean, weights = layout.pool(x, self.score(x))
        return self.project(mean), weights


class AnswerMeanings(nn.Module):
    """A learned map to the answers' fixed vectors, so that a rare answer learns from those like it."""

    answer_vectors: Tensor

    def __init__(self, width: int, answers: int, vector_width: int) -> None:
        super().__init__()
        self.to_vector = Linear(width, vector_width, bias=False)
        self.register_buffer("answer_vectors", torch.zeros(answers, vector_width))

    def forward(self, x: Tensor) -> Tensor:
        """`[questions, width]` to logits `[questions, answers]`."""
        return self.to_vector(x) @ self.answer_vectors.T / self.answer_vectors.size(1) ** 0.5
