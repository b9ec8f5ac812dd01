"""DC-GCN (Huang et al., ACL 2020). `docs/model.md` says where we had to interpret the paper."""

from functools import partial
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.settings import DCGCNSettings
from dcgcn_pyg.nn.alignment import FeedForward, LiteralAlignment, TransformerAlignment
from dcgcn_pyg.nn.answer_meanings import AnswerMeanings
from dcgcn_pyg.nn.channel import GraphChannel
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.lstm import PackedLSTM
from dcgcn_pyg.nn.pooling import AttentionPooling
from dcgcn_pyg.nn.region_relations import SPATIAL_CLASSES, Relatedness, spatial_classes


class DCGCN(VQAModel):
    """An image graph and a question graph, aligned by attention.

    Args:
        num_words: The size of the word vocabulary.
        num_answers: The number of answers to choose from.
        feature_width: The width of a region's features.
        **settings: Any of the `model.*` settings in `docs/training.md`. The defaults are the paper's.
    """

    def __init__(self, num_words: int, num_answers: int, feature_width: int, **settings: Any) -> None:
        super().__init__(feature_width)
        self.settings = chosen = msgspec.convert(settings, DCGCNSettings)
        hidden, sees_images = chosen.hidden, not chosen.question_only
        channel = partial(GraphChannel, hidden, backend=chosen.backend, gated=chosen.gated_graphs)

        self.embedding = nn.Embedding(num_words, chosen.word_width, padding_idx=0)  # Unknown words get zeros.
        self.lstm = PackedLSTM(chosen.word_width, hidden)
        self.question_gcn = channel(chosen.question_layers)
        self.pool_words = AttentionPooling(hidden, 2 * hidden, chosen.dropout)
        if sees_images:
            self.project_regions = Linear(feature_width, hidden)
            if chosen.relatedness and chosen.image_layers:
                self.relatedness = Relatedness(hidden)
            edge_dim = SPATIAL_CLASSES * chosen.spatial_classes + chosen.relatedness
            self.image_gcn = channel(chosen.image_layers, edge_dim or None)
            self.pool_regions = AttentionPooling(hidden, 2 * hidden, chosen.dropout)
        self.alignment = (
            LiteralAlignment(chosen.alignment_levels)
            if chosen.alignment == "literal"
            else TransformerAlignment(
                hidden, chosen.alignment_levels, chosen.heads, chosen.dropout, sees_images
            )
        )
        self.norm = nn.LayerNorm(2 * hidden)
        self.classifier = Linear(2 * hidden, num_answers)
        if chosen.answer_vectors:
            self.meanings = AnswerMeanings(2 * hidden, num_answers, chosen.word_width)

    def answer(self, batch: VQABatch) -> tuple[Tensor, Tensor]:
        chosen, layouts = self.settings, batch.layouts()
        words = self.lstm.over(self.embedding(batch.tokens), layouts.words)
        word_edges = batch.word_edges if chosen.question_graph == "pruned" else layouts.words.complete_edges()
        words = self.question_gcn(words, word_edges)
        regions = None if chosen.question_only else self._image_channel(batch, layouts.images)

        if chosen.alignment_levels:
            words, regions, layout = self.alignment(words, regions, layouts)
        elif regions is not None:
            regions, layout = layouts.for_each_question(regions), layouts.regions
        fused = self.pool_words(words, layouts.words)
        if regions is not None:
            fused = fused + self.pool_regions(regions, layout)
        joint = self.norm(fused)
        logits = self.classifier(joint)
        if chosen.answer_vectors:
            logits = logits + self.meanings(joint)
        return logits, joint

    def _image_channel(self, batch: VQABatch, layout: Layout) -> Tensor:
        chosen = self.settings
        regions = self.project_regions(self.standardized(batch.features))
        if not chosen.image_layers:
            return regions
        edges = batch.region_edges if chosen.image_graph == "pruned" else layout.complete_edges()
        described = []
        if chosen.spatial_classes:
            described.append(spatial_classes(batch.boxes, edges).to(regions.dtype))
        if chosen.relatedness:
            described.append(self.relatedness(regions, edges))
        return self.image_gcn(regions, edges, torch.cat(described, dim=1) if described else None)

    def compile_parts(self) -> None:
        """The blocks whose work is all on packed rows, so that one graph serves every batch."""
        for block in self.modules():
            if isinstance(block, FeedForward):
                block.compile(dynamic=True)
