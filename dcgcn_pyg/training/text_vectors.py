"""Vectors for words and answers from a pretrained text encoder. Only a new run needs it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dcgcn_preprocess.pretrained import fetching, load_pretrained

BATCH_SIZE = 256
MOST_TOKENS = 32


class TextEncoder:
    def __init__(self, name: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        with fetching(name):
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._network = load_pretrained(AutoModel, name, trust_remote_code=False).eval()

    @torch.no_grad()
    def vectors(self, texts: Sequence[str]) -> Tensor:
        """`[texts, width]`: the mean of each text's last states, centred and scaled to unit variance."""
        means = []
        for start in range(0, len(texts), BATCH_SIZE):
            batch = list(texts[start : start + BATCH_SIZE])
            tokens = self._tokenizer(
                batch, padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
            )
            is_real = tokens["attention_mask"][..., None]
            means.append(
                (self._network(**tokens).last_hidden_state * is_real).sum(dim=1) / is_real.sum(dim=1)
            )
        vectors = torch.cat(means).float()
        return torch.nn.functional.rms_norm(vectors - vectors.mean(dim=0), vectors.shape[1:])
