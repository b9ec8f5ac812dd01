"""A pretrained text encoder as a part of a model."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice
from os import PathLike, fspath
from typing import Any

import torch
from torch import Tensor, nn

from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL, HubTextEncoder, word_states
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.remarks import is_asking

MOST_KEPT_BYTES = 2**28  # of a frozen encoder's states. With MiniLM, about 20,000 questions of 8 words.
CPU_QUESTIONS = 22
REVISION_BYTES = 64  # A checkpoint holds the revision's text, padded with spaces to this length.

Words = tuple[str, ...]  # one question


class TextStates(nn.Module):
    """Gives each of a batch's words its state in the context of its question: `[W, self.width]`.

    `name` is a hub id or a folder of a text encoder that transformers can load. A checkpoint records its
    revision, and loads that one again. A word that the tokenizer splits gets the mean of its pieces.

    A frozen encoder stays out of checkpoints, and remembers its states for up to 256 MB of questions.
    A `trained` one is stored, and learns at the rate `lr`. A `rounded` one is frozen and stays on the
    CPU, where it multiplies in bfloat16 if the processor can. That is about three times as fast.
    """

    _placement: Tensor

    def __init__(
        self,
        name: str | PathLike[str] = ENGLISH_MODEL,
        *,
        trained: bool = False,
        lr: float = 2e-5,
        rounded: bool = False,
    ) -> None:
        from transformers import AutoConfig

        super().__init__()
        self.name = fspath(name)
        self.lr = lr
        self._is_rounded = rounded and not trained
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
        if self._is_rounded:
            self._encoder = _shared_encoder(self.name, pretrained.pin(self.name))
        else:
            self._encoder = HubTextEncoder(pretrained, self.name)
        vars(self).pop("_frozen_network", None)
        self._kept_states: dict[Words, Tensor] = {}
        self._kept_bytes = 0

    @property
    def revision(self) -> str:
        """The hub's commit, or the checksum of a folder's weights."""
        return bytes(self._revision.tolist()).decode().rstrip()

    def vectors(self, texts: Sequence[str]) -> Tensor:
        """Return `[texts, self.width]` on the CPU: the mean state of each text by itself. It must be
        `rounded`.
        """
        if not self._is_rounded:
            raise ValueError("only a rounded TextStates gives vectors: use load_text_encoder")
        self._follow_revision()
        _ = self._frozen_network
        return self._encoder.encode(texts)

    @cached_property
    def _frozen_network(self) -> Any:
        network = self._encoder.network
        return Pretrained().placed(network, network) if self._is_rounded else network

    def _follow_revision(self) -> None:
        if self._encoder.pretrained.pin(self.name) != self.revision:  # A checkpoint has set the revision.
            self._use_encoder(Pretrained(precision="fp32", revisions={self.name: self.revision}))

    def get_extra_state(self) -> Tensor:
        return self._revision

    def set_extra_state(self, state: Tensor) -> None:
        self._revision.copy_(state)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.parameters(), "lr": self.lr}]

    def forward(self, batch: VQABatch) -> Tensor:
        self._follow_revision()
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
        network = self._frozen_network
        if not self._is_rounded and new_questions:
            network.to(self._placement)
        # A CPU pays for padding, so it takes questions of about one length together.
        new_questions.sort(key=len)
        step = max(CPU_QUESTIONS if network.device.type == "cpu" else len(new_questions), 1)
        for some in (new_questions[start : start + step] for start in range(0, len(new_questions), step)):
            # Autocast is off, so that training and answering see the same states.
            with torch.autocast(network.device.type, enabled=False):
                new_states = word_states(self._encoder.tokenizer, network, some)
            found = dict(zip(some, new_states.split(list(map(len, some))), strict=True))
            states_of |= found
            # A full store takes no more. Training cycles through its questions, so dropping the oldest would
            # drop each one before it is needed again. What a visitor asks is not kept.
            if self._kept_bytes + new_states.nbytes <= MOST_KEPT_BYTES and not is_asking():
                self._kept_states |= found
                self._kept_bytes += new_states.nbytes
        return torch.cat([states_of[words].to(self._placement) for words in questions])


@lru_cache(maxsize=1)
def _shared_encoder(name: str, revision: str) -> HubTextEncoder:
    """A rounded encoder never changes or moves, so all seeds and folds can share it and its vectors."""
    return HubTextEncoder(Pretrained(precision="fp32", revisions={name: revision}), name)
