"""The two forms of co-attention (Lu et al., 2016).

Each takes packed words `[W, width]` and regions `[R, width]`, and sums each up as `[samples, width]`.
A side that is not attended to is averaged.
"""

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import Layout, Layouts
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.pooling import softmax_mean


class TanhScore(nn.Sequential):
    """`w . tanh(x)` for each row."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__(nn.Tanh(), Dropout(dropout), Linear(width, 1, bias=False))


class GuidedAttention(nn.Module):
    """The paper's `A(X; g)`."""

    def __init__(self, width: int, dropout: float, guided: bool = True) -> None:
        super().__init__()
        self.project, self.score = Linear(width, width), TanhScore(width, dropout)
        self.guide = Linear(width, width, bias=False) if guided else None

    def forward(self, x: Tensor, layout: Layout, guide: Tensor | None = None) -> Tensor:
        hidden = self.project(x)
        if self.guide is not None:
            hidden = hidden + self.guide(guide).index_select(0, layout.sample_of_row)
        return softmax_mean(x, self.score(hidden), layout)


class AlternatingCoAttention(nn.Module):
    """Each round has its own weights."""

    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds if on_words and on_regions else 1
        self.summarise = GuidedAttention(width, dropout, guided=False) if on_words and on_regions else None
        self.to_regions, self.to_words = (
            nn.ModuleList(GuidedAttention(width, dropout) for _ in range(self.rounds * attended))
            for attended in (on_regions, on_words)
        )

    def forward(self, words: Tensor, regions: Tensor, layouts: Layouts) -> tuple[Tensor, Tensor]:
        question = (
            self.summarise(words, layouts.words)
            if self.summarise
            else softmax_mean(words, None, layouts.words)
        )
        for turn in range(self.rounds):
            if self.to_regions:
                image = self.to_regions[turn](regions, layouts.regions, question)
            else:
                image = softmax_mean(regions, None, layouts.regions)
            if self.to_words:
                question = self.to_words[turn](words, layouts.words, image)
        return question, image


class ParallelCoAttention(nn.Module):
    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool) -> None:
        super().__init__()
        self.affinity = Linear(width, width, bias=False)
        self.project_words, self.project_regions = Linear(width, width), Linear(width, width)
        self.score_words = TanhScore(width, dropout) if on_words else None
        self.score_regions = TanhScore(width, dropout) if on_regions else None

    def forward(self, words: Tensor, regions: Tensor, layouts: Layouts) -> tuple[Tensor, Tensor]:
        of_words, of_regions = layouts.words_by_regions, layouts.regions
        q, v = self.project_words(words), self.project_regions(regions)
        # Padding is zeros here, and so are its affinities.
        pairs = zip(of_words.zero_pad(self.affinity(words)), of_regions.zero_pad(regions), strict=True)
        affinities = [torch.tanh(left @ right.mT) for left, right in pairs]
        word_scores = region_scores = None
        if self.score_words:
            seen = [c @ rows for c, rows in zip(affinities, of_regions.pad(v), strict=True)]
            word_scores = self.score_words(q + of_words.pack(seen))
        if self.score_regions:
            seen = [c.mT @ rows for c, rows in zip(affinities, of_words.pad(q), strict=True)]
            region_scores = self.score_regions(v + of_regions.pack(seen))
        return softmax_mean(words, word_scores, of_words), softmax_mean(regions, region_scores, of_regions)
