"""Reads a question by passing messages along its dependency tree and between neighbouring words."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import GroundedWords, VQABatch

POSITIONS = 32  # Later words share the last position's vector.
LAYERS = 2
POOLINGS = 2  # attention maps that sum the words up
DROPOUT = 0.1


class TreeReader(nn.Module):
    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.word = nn.Linear(text_width, width)
        self.relation = nn.Embedding(len(VQABatch.WORD_EDGE_TYPES), width)
        self.position = nn.Embedding(POSITIONS, width)
        for table in (self.relation, self.position):
            nn.init.normal_(table.weight, std=0.3)
        # A layer reads five vectors: see `inputs` below.
        self.layers = nn.ModuleList(nn.Linear(5 * width, width) for _ in range(LAYERS))
        self.dropout = nn.Dropout(DROPOUT)
        self.attention = nn.Linear(width, POOLINGS)
        self.question = nn.Linear(POOLINGS * width, width)

    def forward(self, batch: VQABatch, grounding: GroundedWords, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """From word `vectors` `[W, text_width]`, returns words `[W, width]` and questions `[Q, width]`."""
        positions = batch.words.positions.clamp(max=POSITIONS - 1)
        words = self.word(vectors) + self.relation(grounding.relations) + self.position(positions)
        for layer in self.layers:
            normed = functional.layer_norm(words, words.shape[1:])
            before, after = batch.words.neighbours(normed)
            head = normed.index_select(0, grounding.heads)
            dependents = torch.zeros_like(normed).index_add(0, grounding.heads, normed)
            inputs = torch.cat([before, normed, after, head, dependents], dim=1)
            words = words + self.dropout(functional.gelu(layer(inputs)))
        words = functional.layer_norm(words, words.shape[1:])
        pooled = [batch.words.pool(words, scores.contiguous())[0] for scores in self.attention(words).T]
        return words, functional.gelu(self.question(torch.cat(pooled, dim=1)))
