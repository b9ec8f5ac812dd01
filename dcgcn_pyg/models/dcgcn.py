"""DC-GCN (Huang et al., ACL 2020). `docs/model.md` says where we had to interpret the paper."""

from typing import Any

import msgspec
from torch import Tensor, nn

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.settings import DCGCNSettings
from dcgcn_pyg.nn.alignment import FeedForward, LiteralAlignment, TransformerAlignment
from dcgcn_pyg.nn.channel import GraphChannel
from dcgcn_pyg.nn.layout import Layouts
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.lstm import PackedLSTM
from dcgcn_pyg.nn.pooling import AttentionPooling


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

        self.embedding = nn.Embedding(num_words, chosen.word_width, padding_idx=0)  # Unknown words get zeros.
        self.lstm = PackedLSTM(chosen.word_width, hidden)
        self.question_gcn = GraphChannel(hidden, chosen.question_layers, chosen.backend)
        self.pool_words = AttentionPooling(hidden, 2 * hidden, chosen.dropout)
        if sees_images:
            self.project_regions = Linear(feature_width, hidden)
            self.image_gcn = GraphChannel(hidden, chosen.image_layers, chosen.backend)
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

    def logits(self, batch: VQABatch) -> Tensor:
        layouts = Layouts(
            batch.word_counts, batch.region_counts, batch.image_of_question, batch.tokens.device
        )
        words = self.lstm.over(self.embedding(batch.tokens), layouts.words)
        words = self.question_gcn(words, batch.word_edges)
        regions = None
        if not self.settings.question_only:
            regions = self.image_gcn(
                self.project_regions(self.standardized(batch.features)), batch.region_edges
            )

        words, aligned, aligned_layout = self.alignment(words, regions, layouts)
        fused = self.pool_words(words, layouts.words)
        if aligned is not None:
            fused = fused + self.pool_regions(aligned, aligned_layout)
        return self.classifier(self.norm(fused))

    def compile_parts(self) -> None:
        """The blocks whose work is all on packed rows, so that one graph serves every batch."""
        for block in self.modules():
            if isinstance(block, FeedForward):
                block.compile(dynamic=True)
