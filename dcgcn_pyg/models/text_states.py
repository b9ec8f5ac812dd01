"""A pretrained text encoder as a part of a model."""

from collections.abc import Sequence
from itertools import islice
from os import PathLike, fspath
from typing import Any

import torch
from torch import Tensor, nn

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, HubTextEncoder, word_states
from dcgcn_pyg.data.batch import VQABatch

MOST_KEPT_BYTES = 2**28  # With MiniLM, about 20,000 questions of 8 words.
REVISION_BYTES = 64
Words = tuple[str, ...]


class TextStates(nn.Module):
    """Gives each of a batch's words its state in the context of its question: `[W, self.width]`.

    `name` is a hub id or a folder of a text encoder that transformers can load. A checkpoint records its
    revision, and loads that one again. A word that the tokenizer splits gets the mean of its pieces.

    A frozen encoder stays out of checkpoints, and remembers its states for up to 256 MB of questions.
    A `trained` one is stored, and learns at the rate `lr`.
    """

    _like: Tensor
    _kept: dict[Words, Tensor]

    def __init__(
        self, name: str | PathLike[str] = ENGLISH_MODEL, *, trained: bool = False, lr: float = 2e-5
    ) -> None:
        from transformers import AutoConfig

        super().__init__()
        self.name, self.lr, pretrained = fspath(name), lr, Pretrained(precision="fp32")
        self.width: int = pretrained.fetch(
            AutoConfig.from_pretrained, self.name, trust_remote_code=False
        ).hidden_size
        # Checkpoints hold only tensors. This one is no buffer, so that it stays on the host.
        revision = pretrained.pin(self.name).encode().ljust(REVISION_BYTES)
        self._revision = torch.tensor(list(revision), dtype=torch.uint8)
        self.register_buffer("_like", torch.zeros(()), persistent=False)  # It follows `.to()`.
        self._encoder, self._kept, self._kept_bytes = HubTextEncoder(pretrained, self.name), {}, 0
        self.network = self._encoder.network.train() if trained else None
        for key, weight in self.named_parameters():
            weight.requires_grad_("pooler" not in key)  # Nothing reads it.

    @property
    def revision(self) -> str:
        """The hub's commit, or the checksum of a folder's weights."""
        return bytes(self._revision.tolist()).decode().rstrip()

    def get_extra_state(self) -> Tensor:
        return self._revision

    def set_extra_state(self, state: Tensor) -> None:
        self._revision.copy_(state)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.parameters(), "lr": self.lr}]

    def forward(self, batch: VQABatch) -> Tensor:
        if self._encoder.pretrained.pin(self.name) != self.revision:  # A checkpoint has named another.
            pretrained = Pretrained(precision="fp32", revisions={self.name: self.revision})
            self._encoder, self._kept, self._kept_bytes = HubTextEncoder(pretrained, self.name), {}, 0
        words = iter(batch.word_texts)
        questions = [tuple(islice(words, count)) for count in batch.word_counts.tolist()]
        if self.network is None:
            return self._frozen_states(questions)
        return word_states(self._encoder.tokenizer, self.network, questions)

    @torch.no_grad()
    def _frozen_states(self, questions: Sequence[Words]) -> Tensor:
        """Without autocast, so that training and answering see the same states."""
        found = {each: self._kept[each] for each in questions if each in self._kept}
        if new := [each for each in dict.fromkeys(questions) if each not in found]:
            with torch.autocast(self._like.device.type, enabled=False):
                states = word_states(self._encoder.tokenizer, self._encoder.network.to(self._like), new)
            found.update(zip(new, states.split(list(map(len, new))), strict=True))
            # Once full it takes no more. Dropping the oldest would drop each just before its next epoch.
            if self._kept_bytes + states.nbytes <= MOST_KEPT_BYTES:
                self._kept.update(found)
                self._kept_bytes += states.nbytes
        return torch.cat([found[each].to(self._like) for each in questions])
