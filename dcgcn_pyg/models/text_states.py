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

MOST_KEPT_BYTES = 2**28  # of a frozen encoder's states. With MiniLM, about 20,000 questions of 8 words.
REVISION_BYTES = 64  # A checkpoint holds the revision's text, padded with spaces to this length.

Words = tuple[str, ...]  # one question


class TextStates(nn.Module):
    """Gives each of a batch's words its state in the context of its question: `[W, self.width]`.

    `name` is a hub id or a folder of a text encoder that transformers can load. A checkpoint records its
    revision, and loads that one again. A word that the tokenizer splits gets the mean of its pieces.

    A frozen encoder stays out of checkpoints, and remembers its states for up to 256 MB of questions.
    A `trained` one is stored, and learns at the rate `lr`.
    """

    _placement: Tensor

    def __init__(
        self, name: str | PathLike[str] = ENGLISH_MODEL, *, trained: bool = False, lr: float = 2e-5
    ) -> None:
        from transformers import AutoConfig

        super().__init__()
        self.name = fspath(name)
        self.lr = lr
        pretrained = Pretrained(precision="fp32")
        config = pretrained.fetch(AutoConfig.from_pretrained, self.name, trust_remote_code=False)
        self.width: int = config.hidden_size

        # Checkpoints hold only tensors, so the revision is stored as bytes. It is extra state and not a
        # buffer, so that it stays on the host.
        revision = pretrained.pin(self.name).encode().ljust(REVISION_BYTES)
        self._revision = torch.tensor(list(revision), dtype=torch.uint8)
        # A frozen encoder is no submodule, so `.to()` misses it. This buffer shows where it should go.
        self.register_buffer("_placement", torch.zeros(()), persistent=False)

        self._use_encoder(pretrained)
        self.network = self._encoder.network.train() if trained else None
        for key, weight in self.named_parameters():
            weight.requires_grad_("pooler" not in key)  # The pooler's output is never used.

    def _use_encoder(self, pretrained: Pretrained) -> None:
        """Switch to the revision that `pretrained` pins, and forget the states of any other."""
        self._encoder = HubTextEncoder(pretrained, self.name)
        self._kept_states: dict[Words, Tensor] = {}
        self._kept_bytes = 0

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
        if self._encoder.pretrained.pin(self.name) != self.revision:  # A checkpoint has set the revision.
            self._use_encoder(Pretrained(precision="fp32", revisions={self.name: self.revision}))
        words = iter(batch.word_texts)
        questions = [tuple(islice(words, count)) for count in batch.word_counts.tolist()]
        if self.network is None:
            return self._frozen_states(questions)
        return word_states(self._encoder.tokenizer, self.network, questions)

    @torch.no_grad()
    def _frozen_states(self, questions: Sequence[Words]) -> Tensor:
        """`[W, self.width]`. Only the questions whose states were not kept are encoded."""
        distinct = dict.fromkeys(questions)
        states_of = {words: self._kept_states[words] for words in distinct if words in self._kept_states}
        new_questions = [words for words in distinct if words not in states_of]
        if new_questions:
            network = self._encoder.network.to(self._placement)
            # Autocast is off, so that training and answering see the same states.
            with torch.autocast(self._placement.device.type, enabled=False):
                new_states = word_states(self._encoder.tokenizer, network, new_questions)
            lengths = [len(words) for words in new_questions]
            states_of.update(zip(new_questions, new_states.split(lengths), strict=True))
            # A full store takes no more. Training cycles through its questions, so dropping the oldest would
            # drop each one before it is needed again.
            if self._kept_bytes + new_states.nbytes <= MOST_KEPT_BYTES:
                self._kept_states.update(states_of)
                self._kept_bytes += new_states.nbytes
        return torch.cat([states_of[words].to(self._placement) for words in questions])
