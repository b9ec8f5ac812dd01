"""Co-Attention's phrase level, on packed rows."""

import torch
from torch import Tensor, nn

from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.linear import Linear


class PhraseConvolution(nn.Module):
    """The largest of a unigram, a bigram (with the word before) and a trigram filter, at each word."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unigram, self.bigram, self.trigram = (Linear(words * width, width) for words in (1, 2, 3))

    def forward(self, words: Tensor, layout: Layout) -> Tensor:
        """From and to `[W, width]`. Beyond a question's ends there are zeros."""
        goes_on = (layout.sample_of_row.diff() == 0)[:, None]
        zeros = words.new_zeros(1, words.size(1))
        before, after = torch.cat([zeros, words[:-1] * goes_on]), torch.cat([words[1:] * goes_on, zeros])
        bigrams, trigrams = torch.cat([before, words], dim=1), torch.cat([before, words, after], dim=1)
        return self.unigram(words).maximum(self.bigram(bigrams)).maximum(self.trigram(trigrams)).tanh()
