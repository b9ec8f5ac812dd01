"""Text encoders, which give any word a vector: a plug-in's, or one of transformers' by id or folder."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders import TEXT_ENCODERS
from dcgcn_preprocess.encoders.pooling import ANOTHER_ENCODER, Pooling, read_pooling
from dcgcn_preprocess.encoders.pretrained import Pretrained

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Five times the size, and much better at single words: it knows that "teal" is cyan.
ENGLISH_WORD_MODEL = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
TEXTS_PER_BATCH, MAX_TOKENS = 256, 32


class TextEncoder:
    """The base class of your own text encoder. Write `encode`, which runs on the CPU, once for each distinct
    word and answer.
    """

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return a vector for each text, as `[texts, width]`."""
        raise NotImplementedError

    def common_words(self, count: int) -> list[str]:
        """Optionally, return up to `count` of the language's commonest words."""
        return []

    @torch.no_grad()
    def vectors(self, texts: Sequence[str], mean: Tensor | None = None) -> Tensor:
        """Return `encode(texts)` with unit variance, after subtracting `mean` or else their own mean."""
        with torch.autocast("cpu", enabled=False):
            vectors = self.encode(texts).float()
        return torch.nn.functional.rms_norm(
            vectors - (vectors.mean(dim=0) if mean is None else mean), vectors.shape[1:]
        )


class HubTextEncoder(TextEncoder):
    """Pools a text's last states as the model's files say, and otherwise by their mean."""

    def __init__(self, pretrained: Pretrained, name: str) -> None:
        super().__init__(pretrained)
        self._name, self._known = name, dict[str, Tensor]()

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = self.pretrained.tokenizer(self._name)
        if tokenizer.pad_token is None:  # GPT-2 has none. Any token will do, since padding is masked.
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
            tokenizer.padding_side = "right"
        return tokenizer

    @cached_property
    def network(self) -> Any:
        from transformers import (
            MODEL_FOR_TEXT_ENCODING_MAPPING,
            AutoConfig,
            AutoModel,
            AutoModelForTextEncoding,
        )

        config = self.pretrained.fetch(AutoConfig.from_pretrained, self._name, trust_remote_code=False)
        if "vision_config" in config.sub_configs:
            raise self._refusal("it needs an image too")
        # T5's decoder is not needed, and the checkpoint of a sentence encoder lacks it.
        has_encoder_class = (
            hasattr(config, "num_decoder_layers") and type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
        )
        with torch.random.fork_rng([]):  # Loading must not change a training step's dropout.
            network = self.pretrained.network(
                AutoModelForTextEncoding if has_encoder_class else AutoModel, self._name
            )
        if network.main_input_name != "input_ids":
            raise self._refusal(f"it takes {network.main_input_name}")
        return network

    @cached_property
    def _pooling(self) -> Pooling:
        if not self.pretrained.follows_settings(self._name):
            return Pooling()
        pooling = read_pooling(self.pretrained, self._name)
        self.pretrained.record_reading(self._name, pooling.reading)
        return pooling

    def _refusal(self, reason: str) -> InputError:
        return InputError(self._name, f"cannot be the text encoder ({reason:.200})", ANOTHER_ENCODER)

    def _prompt_length(self) -> int:
        """In tokens, with any that the tokenizer puts before it."""
        ids = self.tokenizer(self._pooling.prepared([""]))["input_ids"][0]
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def _encode_batch(self, texts: Sequence[str]) -> Tensor:
        network, pooling = self.network, self._pooling
        prompt_length = self._prompt_length() if pooling.prompt else 0
        options = {"padding": True, "truncation": True, "max_length": prompt_length + MAX_TOKENS}
        tokens = self.tokenizer(pooling.prepared(texts), return_tensors="pt", **options)
        try:
            states = network(**tokens).last_hidden_state
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise self._refusal(str(error)) from error
        is_pooled = tokens["attention_mask"]
        if not pooling.pools_prompt:
            is_pooled = is_pooled * (is_pooled.cumsum(dim=1) > prompt_length)
        return pooling.pooled(states, is_pooled)

    def encode(self, texts: Sequence[str]) -> Tensor:
        new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), TEXTS_PER_BATCH):
            batch = new[start : start + TEXTS_PER_BATCH]
            self._known.update(zip(batch, self._encode_batch(batch), strict=True))
        return torch.stack([self._known[text] for text in texts])

    def common_words(self, count: int) -> list[str]:
        """A tokenizer lists its pieces about in the order of their frequency."""
        words = (self.tokenizer.decode([piece]).strip() for piece in range(self.tokenizer.vocab_size))
        return list(islice((word for word in words if word.isalpha() and len(word) > 1), count))


def word_states(tokenizer: Any, network: Any, questions: Sequence[Sequence[str]]) -> Tensor:
    """`[words, width]`: the mean last state of each word's pieces, for all the questions' words in order.

    A word past the longest text that the network reads has no piece, and gets zeros.
    """
    longest = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512))
    options = {"padding": True, "truncation": True, "max_length": longest, "return_offsets_mapping": True}
    tokens = tokenizer(list(map(" ".join, questions)), **options)
    spans, lengths = np.array(tokens.pop("offset_mapping")), np.array(list(map(len, questions)))
    shares = np.zeros((len(questions), lengths.max(), spans.shape[1]), np.float32)
    for own, words, (starts, ends) in zip(shares, questions, spans.transpose(0, 2, 1), strict=True):
        (pieces,) = (ends > starts).nonzero()  # Padding and special tokens cover no text.
        word_ends = np.cumsum([len(word) + 1 for word in words]) - 1
        own[word_ends.searchsorted(ends[pieces]), pieces] = 1
    shares /= shares.sum(axis=2, keepdims=True).clip(min=1)
    inputs = {key: torch.tensor(value, device=network.device) for key, value in tokens.items()}
    states = network(**inputs).last_hidden_state
    rows = torch.from_numpy(np.flatnonzero(np.arange(lengths.max()) < lengths[:, None]))
    return (torch.from_numpy(shares).to(states) @ states).flatten(0, 1)[rows.to(states.device)]


def load_text_encoder(name: str, revision: str = "") -> TextEncoder:
    """Return the `TextEncoder` of a hub id, a folder or a plug-in's name. Its network loads on first use.

    A model of sentence-transformers gets its own pooling, default prompt and dense layers, but its vectors
    are not normalised. E5 gets `query: ` before each text. Any other model gives the mean of its last states,
    which for T5 are those of its encoder.
    """
    pretrained = Pretrained(precision="fp32", revisions={name: revision} if revision else {})
    return TEXT_ENCODERS[name](pretrained) if name in TEXT_ENCODERS else HubTextEncoder(pretrained, name)
