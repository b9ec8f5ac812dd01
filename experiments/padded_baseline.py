"""The rival in the training benchmark: a padded encoder-decoder of MCAN-small's shape, on torch's own layers.

It is spared all loading: it steps on one batch that is already in memory.
"""

import sys
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from experiments.measuring import peak_resident_bytes

WIDTH, LAYERS, HEADS, DROPOUT = 512, 6, 8, 0.1
BATCH_SIZE, WORDS, REGIONS, FEATURE_WIDTH = 64, 14, 100, 2048


class Pooling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.score = nn.Sequential(
            nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(WIDTH, 1)
        )
        self.project = nn.Linear(WIDTH, 2 * WIDTH)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        shares = self.score(x).masked_fill(is_padding[..., None], -torch.inf).softmax(dim=1)
        return self.project((shares * x).sum(dim=1))


class PaddedEncoderDecoder(nn.Module):
    def __init__(self, num_words: int, num_answers: int) -> None:
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(num_words, 300), nn.LSTM(300, WIDTH, batch_first=True)
        self.project_regions = nn.Linear(FEATURE_WIDTH, WIDTH)
        self.transformer = nn.Transformer(WIDTH, HEADS, LAYERS, LAYERS, 4 * WIDTH, DROPOUT, batch_first=True)
        self.pool_words, self.pool_regions = Pooling(), Pooling()
        self.classifier = nn.Sequential(nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, num_answers))

    def forward(
        self, tokens: Tensor, word_padding: Tensor, features: Tensor, region_padding: Tensor
    ) -> Tensor:
        words = self.transformer.encoder(self.lstm(self.embedding(tokens))[0], None, word_padding)
        regions = self.transformer.decoder(
            self.project_regions(features),
            words,
            tgt_key_padding_mask=region_padding,
            memory_key_padding_mask=word_padding,
        )
        return self.classifier(
            self.pool_words(words, word_padding) + self.pool_regions(regions, region_padding)
        )


def step_for_each_line(num_words: int, num_answers: int) -> None:
    """Answers each line of stdin with a step's questions a second of CPU time, and the peak memory so far."""
    model = PaddedEncoderDecoder(num_words, num_answers)
    optimizer = torch.optim.Adam(model.parameters(), 1e-5, fused=True)
    inputs = (
        torch.randint(num_words, (BATCH_SIZE, WORDS)),
        torch.arange(WORDS).expand(BATCH_SIZE, -1) >= 6,
        torch.rand(BATCH_SIZE, REGIONS, FEATURE_WIDTH),
        torch.arange(REGIONS).expand(BATCH_SIZE, -1) >= 32,
    )
    target = torch.eye(BATCH_SIZE, num_answers)

    for _ in sys.stdin:
        started = time.process_time()
        binary_cross_entropy_with_logits(model(*inputs), target, reduction="sum").backward()
        optimizer.step()
        optimizer.zero_grad()
        print(BATCH_SIZE / (time.process_time() - started), peak_resident_bytes(), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    step_for_each_line(*map(int, sys.argv[1:]))
