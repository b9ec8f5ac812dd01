"""DC-GCN (Huang et al., ACL 2020). `docs/models.md` says where we had to interpret the paper.

All tensors here are packed rows `[rows, width]`.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.spatial import SPATIAL_CLASSES, spatial_classes
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.encoders import Encoders
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.training_set import Setup, TrainingSet
from dcgcn_pyg.models.advice import Advice, DataSummary
from dcgcn_pyg.models.advisers import AdvisedModel
from dcgcn_pyg.models.advisers import recipe as advised_recipe
from dcgcn_pyg.models.base import register_model
from dcgcn_pyg.models.convs import GraphChannel
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability, checks_settings
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.recorder import current_recording, record_attention

RELATEDNESS_WIDTH = 64  # The width of the vectors whose dot product is two regions' relatedness.
FEED_FORWARD_FACTOR = 4  # A feed-forward block is this many times wider inside, as in the Transformer.


@register_model("dcgcn")
class DCGCN(AdvisedModel):
    """DC-GCN (Huang et al., 2020) runs graph networks over the image's regions and over the question's
    dependency tree, and aligns the two by attention.

    The defaults are the paper's. On photos, `auto` chooses the preset `advised`: the question graph then
    starts from the joint encoder's word states, and the image graph from the regions and their matches.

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
        dropout: The dropout rate. With advisers, the alignment has none.
        question_only: Hide the image from the model, as a baseline.
        backend: How `DCGCNConv` is computed.
    """

    settings: Any
    shares_images = True
    reads_labels = False
    presets: ClassVar = {
        "small": {"hidden": 128, "image_layers": 2, "question_layers": 2, "alignment_levels": 2},
        "plus": {"gated_graphs": True, "answer_vectors": True},
        "advised": advised_recipe.ADVISED
        | {"hidden": 64, "image_layers": 1, "question_layers": 2, "alignment_levels": 1, "heads": 2}
        | {"gated_graphs": True, "dependency_labels": True, "dropout": 0.3},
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
        advised: bool = False,
        reasoner: bool = True,
        members: NonNegativeInt = 0,
        precedents: NonNegativeInt = advised_recipe.MOST_PRECEDENTS,
        open_answers: bool = True,
        encoders: Encoders = Encoders(),
    ) -> None:
        super().__init__(
            num_words,
            num_answers,
            feature_width,
            hidden=hidden,
            dropout=dropout,
            image_graph=image_graph,
            advised=advised,
            reasoner=reasoner,
            members=members,
            precedents=precedents,
            open_answers=open_answers,
            encoders=encoders,
        )
        if alignment == "transformer" and hidden % heads:
            raise InputError("model.heads", f"{heads} must divide model.hidden ({hidden})", "Change either.")
        if dependency_labels and question_graph != "pruned":
            raise InputError(
                "model.dependency_labels", "a complete question graph has none", "Change either."
            )
        if advised and (alignment == "literal" or answer_vectors):
            problem = "has a head of its own, and needs the regions themselves after the alignment"
            raise InputError(
                "model.advised", problem, "Leave out alignment and answer_vectors, or use --preset plus."
            )
        self.can_replay = conv == "dcgcn" and question_graph == "pruned" and not advised
        graph_channel = partial(GraphChannel, conv=conv, channels=hidden, backend=backend, gated=gated_graphs)

        # With advisers, `AdvisedModel` has the layers before the graphs and after the alignment.
        if not advised:
            self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)  # Unknown words get zeros.
            self.lstm = nn.LSTM(word_width, hidden)
        word_edge_types = len(VQABatch.WORD_EDGE_TYPES) if dependency_labels else 0
        self.question_gcn = graph_channel("words", question_layers, edge_dim=None, num_types=word_edge_types)
        if not advised:
            self.pool_words = AttentionPooling(hidden, dropout)

        with_regions = advised or not question_only
        if with_regions:
            if not advised:
                # Regions that have no features are described by the word vectors of their labels.
                self.project_regions = nn.Linear(feature_width or word_width, hidden)
            if relatedness and image_layers:
                self.relatedness = Relatedness(hidden)
            edge_dim = edge_attr_width
            if spatial_classes:
                edge_dim += SPATIAL_CLASSES
            if relatedness:
                edge_dim += 1
            # A relation's reverse has a type of its own: see `_with_reverse_edges`.
            region_edge_types = 2 * num_relations if image_graph == RELATIONS else num_relations
            self.image_gcn = graph_channel(
                "regions", image_layers, edge_dim=edge_dim or None, num_types=region_edge_types
            )
            if not advised:
                self.pool_regions = AttentionPooling(hidden, dropout)

        self.alignment = (
            LiteralAlignment(alignment_levels)
            if alignment == "literal"
            else TransformerAlignment(
                hidden, alignment_levels, heads, 0 if advised else dropout, with_regions
            )
        )
        if not advised:
            self.norm = nn.LayerNorm(2 * hidden)
            self.classifier = nn.Linear(2 * hidden, num_answers)
        if answer_vectors:
            self.meanings = AnswerMeanings(2 * hidden, num_answers, word_width)

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        is_plain = chosen.get("model.alignment") == "literal" or chosen.get("model.answer_vectors")
        return (
            advised_recipe.advice(data, chosen)
            if advised_recipe.suits(data, chosen) and not is_plain
            else Advice()
        )

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        if data.settings.get("model.answer_vectors") and not data.text_encoder:
            problem = "model.answer_vectors come from a data.text_encoder, and none is set"
            raise InputError("the settings", problem, "Change one of them.")
        return super().set_up(data)

    def fill_weights(self, data: TrainingSet) -> None:
        super().fill_weights(data)
        if self.settings.answer_vectors and data.text_encoder:
            self.meanings.answer_vectors.copy_(data.text_encoder.vectors(data.vocabulary.answers))

    def reason(self, batch: VQABatch, words: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        words = self._question_channel(batch, words)
        regions = self._image_channel(batch, regions)
        return self.alignment(words, regions, batch)[:2]

    def forward(self, batch: VQABatch | HeteroData) -> Tensor:
        """Logits `[questions, answers]`, for our batch, PyG's, or one encoded sample."""
        settings = self.settings
        batch = self.prepare_batch(batch)
        if settings.advised:
            return super().forward(batch)
        words = self._question_channel(batch, batch.words.recur(self.lstm, self.embedding(batch.tokens)))
        regions = None
        if not settings.question_only:
            regions = self._image_channel(batch, self.project_regions(batch.region_inputs(self.embedding)))

        region_layout = batch.regions
        if settings.alignment_levels:
            words, regions, region_layout = self.alignment(words, regions, batch)
        elif regions is not None:
            regions = batch.per_question(regions)

        fused, word_weights = self.pool_words(words, batch.words)
        record_attention("pooling", word_weights, "words")
        if regions is not None:
            image, region_weights = self.pool_regions(regions, region_layout)
            record_attention("pooling", _weights_of_regions(region_weights, region_layout), "regions")
            fused = fused + image
        joint = self.norm(fused)
        logits = self.classifier(joint)
        if settings.answer_vectors:
            logits = logits + self.meanings(joint)
        return logits

    def _question_channel(self, batch: VQABatch, words: Tensor) -> Tensor:
        """The paper's Q-GCN: `[words, hidden]`."""
        settings = self.settings
        edges = batch.word_edges if settings.question_graph == "pruned" else batch.words.complete_edges()
        edge_type = batch.word_edge_type if settings.dependency_labels else None
        return self.question_gcn(words, edges, edge_type=edge_type)

    def _image_channel(self, batch: VQABatch, regions: Tensor) -> Tensor:
        """The paper's I-GCN: `[regions, hidden]`, with each image once, however many questions it has."""
        settings = self.settings
        if not settings.image_layers:
            return regions
        edges = batch.tokens.new_empty(2, 0) if batch.region_edges is None else batch.region_edges
        edge_type = batch.region_edge_type
        edge_attr = batch.region_edge_attr
        if batch.image_graph == RELATIONS and edge_type is not None:
            edges, edge_type, edge_attr = _with_reverse_edges(
                edges, edge_type, edge_attr, settings.num_relations
            )
        if not settings.num_relations:
            edge_type = None
        elif edge_type is None and not edges.numel():
            edge_type = edges.new_empty(0)  # Typed layers need types even where there is no edge.
        edge_features = self._edge_features(regions, batch.boxes, edges, edge_attr)
        return self.image_gcn(regions, edges, edge_features, edge_type)

    def _edge_features(
        self, regions: Tensor, boxes: Tensor, edges: Tensor, edge_attr: Tensor | None
    ) -> Tensor | None:
        """`[E, edge_dim]`: the spatial class, the relatedness and `edge_attr`, each if the model uses it."""
        settings = self.settings
        found_width = 0 if edge_attr is None else edge_attr.size(1)
        if edges.numel() and found_width != settings.edge_attr_width:
            problem = (
                f"edge_attr is {found_width} wide, "
                f"but the model's edge_attr_width is {settings.edge_attr_width}"
            )
            raise InputError(f"graph {self._image_graph!r}", problem, "Give all images edges of that width.")

        parts = []
        if settings.spatial_classes:
            sources, targets = edges
            classes = spatial_classes(boxes.index_select(0, sources), boxes.index_select(0, targets))
            one_hot = classes[:, None] == torch.arange(SPATIAL_CLASSES, device=edges.device)
            parts.append(one_hot)
        if settings.relatedness:
            parts.append(self.relatedness(regions, edges))
        if settings.edge_attr_width:
            parts.append(regions.new_zeros(0, settings.edge_attr_width) if edge_attr is None else edge_attr)
        if not parts:
            return None
        return torch.cat([part.to(regions.dtype) for part in parts], dim=1)

    def compile_parts(self) -> None:
        """Compile the feed-forward blocks. They see only packed rows, so each compiles only once."""
        for block in self.modules():
            if isinstance(block, FeedForward):
                block.compile(dynamic=True)


def _with_reverse_edges(
    edges: Tensor, edge_type: Tensor, edge_attr: Tensor | None, num_relations: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Add the reverse of each edge, so that both ends of a relation get a message. Sorted by target.

    The reverse of an edge of type `t` has the type `t + num_relations`, and the same `edge_attr`.
    """
    edges = torch.cat([edges, edges.flip(0)], dim=1)
    edge_type = torch.cat([edge_type, edge_type + num_relations])
    by_target = edges[1].argsort(stable=True)
    if edge_attr is not None:
        edge_attr = edge_attr.repeat(2, 1)[by_target]
    return edges[:, by_target], edge_type[by_target], edge_attr


def _weights_of_regions(pooling_weights: Tensor, layout: Layout) -> Tensor:
    """Each region's share in the pooled image, for an explanation.

    The literal alignment pools one row for each word. A word's weight is then divided among the regions
    that it attended to in the last level.
    """
    recording = current_recording()
    if layout.side == "regions" or not recording:
        return pooling_weights
    last_level = next(each for each in reversed(recording.attention) if each.columns == "regions")
    return pooling_weights.new_tensor(last_level.weights.T) @ pooling_weights


def _dropout_and_relu(dropout: float) -> nn.Module:
    """The order changes no value. With ReLU last and in place, the backward pass keeps one tensor fewer."""
    return nn.Sequential(nn.Dropout(dropout), nn.ReLU(inplace=True))


class Relatedness(nn.Module):
    """The scaled dot product `[E, 1]` of each edge's two regions, after a shared MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, RELATEDNESS_WIDTH))

    def forward(self, regions: Tensor, edge_index: Tensor) -> Tensor:
        projected = self.mlp(regions)
        sources = projected.index_select(0, edge_index[0])
        targets = projected.index_select(0, edge_index[1])
        return (sources * targets).sum(dim=1, keepdim=True) / math.sqrt(RELATEDNESS_WIDTH)


class LiteralAlignment(nn.Module):
    """The paper's equations 9 to 12 as printed: no weights, and one aligned row for each word."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels

    def forward(
        self, words: Tensor, regions: Tensor | None, batch: VQABatch
    ) -> tuple[Tensor, Tensor | None, Layout]:
        """Returns the words, a mix of regions for each word, and the layout of those mixes."""
        for _ in range(self.levels):
            words = batch.words.attend(words, words, words, batch.words, record="alignment")
        if regions is None:
            return words, None, batch.words
        regions = batch.per_question(regions)
        aligned = words
        for _ in range(self.levels):
            aligned = batch.words.attend(aligned, regions, regions, batch.regions, record="alignment")
        return words, aligned, batch.words


class TransformerAlignment(nn.Module):
    """As the paper's text says: an encoder of the words, and a decoder of the regions that reads them."""

    def __init__(self, width: int, levels: int, heads: int, dropout: float, with_regions: bool) -> None:
        super().__init__()

        def level(*attentions: str) -> nn.Module:
            blocks = {name: Attention(width, heads, dropout) for name in attentions}
            return nn.ModuleDict(blocks | {"feed_forward": FeedForward(width, dropout)})

        self.word_levels = nn.ModuleList(level("among_words") for _ in range(levels))
        self.region_levels = nn.ModuleList()
        if with_regions:
            self.region_levels.extend(level("among_regions", "to_words") for _ in range(levels))

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Tensor, Tensor, Layout]:
        """Returns the words, the aligned regions, and the regions' layout."""
        level: Any
        for level in self.word_levels:
            words = level.among_words(words, batch.words, words, batch.words)
            words = level.feed_forward(words)
        for depth, level in enumerate(self.region_levels):
            # Until the regions first attend to the words, they do not depend on the question. So the first
            # level works on each image once, and only then copies its rows for each question.
            is_first = depth == 0
            layout = batch.images if is_first else batch.regions
            regions = level.among_regions(regions, layout, regions, layout)
            query = level.to_words.query(regions)
            if is_first:
                regions = batch.per_question(regions)
                query = batch.per_question(query)
            regions = level.to_words(regions, batch.regions, words, batch.words, query=query)
            regions = level.feed_forward(regions)
        return words, regions, batch.regions


class Attention(nn.Module):
    """Multi-head attention from `x` to `context`, then the residual and LayerNorm."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.merge = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # Softmax would cancel a bias.
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(
        self, x: Tensor, layout: Layout, context: Tensor, context_layout: Layout, query: Tensor | None = None
    ) -> Tensor:
        """A caller that has already computed `self.query(x)` passes it as `query`."""
        if query is None:
            query = self.query(x)
        key = self.key(context)
        value = self.value(context)
        attended = layout.attend(query, key, value, context_layout, self.heads, record="alignment")
        return self.norm(x + self.dropout(self.merge(attended)))


class FeedForward(nn.Module):
    """An MLP on each row, then the residual and LayerNorm."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.widen = nn.Linear(width, FEED_FORWARD_FACTOR * width)
        self.narrow = nn.Linear(FEED_FORWARD_FACTOR * width, width)
        self.activation = _dropout_and_relu(dropout)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.widen(x))
        return self.norm(x + self.dropout(self.narrow(hidden)))


class AttentionPooling(nn.Module):
    """A mean of each sample's rows, with learned weights."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(width, width), _dropout_and_relu(dropout), nn.Linear(width, 1, bias=False)
        )
        self.project = nn.Linear(width, 2 * width)

    def forward(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Returns the projected means `[samples, 2 * width]`, and the weights `[rows, 1]`."""
        mean, weights = layout.pool(x, self.score(x))
        return self.project(mean), weights


class AnswerMeanings(nn.Module):
    """Scores each answer by its fixed text vector, so that a rare answer learns from similar ones."""

    answer_vectors: Tensor

    def __init__(self, width: int, answers: int, vector_width: int) -> None:
        super().__init__()
        self.to_vector = nn.Linear(width, vector_width, bias=False)
        self.register_buffer("answer_vectors", torch.zeros(answers, vector_width))

    def forward(self, x: Tensor) -> Tensor:
        """`[questions, width]` to logits `[questions, answers]`."""
        vector_width = self.answer_vectors.size(1)
        return self.to_vector(x) @ self.answer_vectors.T / vector_width**0.5
