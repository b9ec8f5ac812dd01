"""The two readings of DC-GCN's attention alignment. Both take and return packed rows `[rows, width]`."""

from torch import Tensor, nn

from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import Layout, Layouts, attend
from dcgcn_pyg.nn.linear import Linear


class LiteralAlignment(nn.Module):
    """The paper's equations 9 to 12 as printed: no weights, and one aligned row for each word."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels

    def forward(
        self, words: Tensor, regions: Tensor | None, layouts: Layouts
    ) -> tuple[Tensor, Tensor | None, Layout]:
        """Returns the words, the aligned regions, and the layout of those."""
        for _ in range(self.levels):
            words = attend(words, words, words, layouts.words, layouts.words)
        if regions is None:
            return words, None, layouts.words
        regions, aligned = layouts.for_each_question(regions), words
        for _ in range(self.levels):
            aligned = attend(aligned, regions, regions, layouts.words_by_regions, layouts.regions)
        return words, aligned, layouts.words


class TransformerAlignment(nn.Module):
    """The paper's prose: an encoder over the words, and a decoder over the regions that attends to them."""

    def __init__(
        self, width: int, levels: int, heads: int, dropout: float, with_regions: bool = True
    ) -> None:
        super().__init__()
        self.word_levels = nn.ModuleList(WordLevel(width, heads, dropout) for _ in range(levels))
        self.region_levels = nn.ModuleList(
            RegionLevel(width, heads, dropout) for _ in range(levels * with_regions)
        )

    def forward(
        self, words: Tensor, regions: Tensor | None, layouts: Layouts
    ) -> tuple[Tensor, Tensor | None, Layout]:
        """Returns the words, the aligned regions, and the layout of those."""
        for level in self.word_levels:
            words = level(words, layouts.words)
        for depth, level in enumerate(self.region_levels):
            regions = level(regions, words, layouts, first=depth == 0)
        return words, regions, layouts.regions


class WordLevel(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.among_words = Attention(width, heads, dropout)
        self.feed_forward = FeedForward(width, dropout)

    def forward(self, words: Tensor, layout: Layout) -> Tensor:
        return self.feed_forward(self.among_words(words, words, layout, layout))


class RegionLevel(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.among_regions = Attention(width, heads, dropout)
        self.to_words = Attention(width, heads, dropout)
        self.feed_forward = FeedForward(width, dropout)

    def forward(self, regions: Tensor, words: Tensor, layouts: Layouts, first: bool) -> Tensor:
        # Until the words first touch the regions, the questions about an image share all work on them.
        own = layouts.images if first else layouts.regions
        regions = self.among_regions(regions, regions, own, own)
        query = self.to_words.query(regions)
        if first:
            regions, query = layouts.for_each_question(regions), layouts.for_each_question(query)
        return self.feed_forward(
            self.to_words(regions, words, layouts.regions, layouts.words_by_regions, query)
        )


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
        attended = attend(query, self.key(context), self.value(context), queries, keys, self.heads)
        return self.norm(x + self.dropout(self.merge(attended)))


class FeedForward(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.widen, self.narrow = Linear(width, 4 * width), Linear(4 * width, width)
        self.activation, self.dropout = Dropout(dropout, relu=True), Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.narrow(self.activation(self.widen(x)))))
