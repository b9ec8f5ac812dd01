"""BLIP, trained for VQA (Li et al., 2022). Its weights have seen VQA v2 and Visual Genome."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.attention import PatchAttention, attend
from dcgcn_preprocess.encoders.base import CLIP_MEAN, CLIP_STD, normalized
from dcgcn_preprocess.encoders.blip_decoder import Decoding, Tokens
from dcgcn_preprocess.encoders.joint import JointEncoder, Reading
from dcgcn_preprocess.encoders.packing import PackedRows
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.records.grounding import UNFINISHED
from dcgcn_preprocess.records.recipe import FeatureRecipe

MODEL = "Salesforce/blip-vqa-base"
_TRAINING_PHOTO = re.compile(r"(train|val)201[47]|VG_100K")
FRAGMENT_CHANCE = 0.65  # A token is no word if a word piece follows it with more than this chance.
PROPOSED = 5  # answers for each question
# The tokenizer parts marks from their words, as in "t - shirt", "mcdonald ' s" and "10 : 30".
_SPACED_MARK = re.compile(r" [-'/] |(?<=\d) [.:] (?=\d)| (?=[,.%])")


def training_overlap(recipe: FeatureRecipe, files: Iterable[str]) -> str | None:
    """A warning, if BLIP reads photos that are named as those of its own training data are."""
    if recipe.settings.get("joint_encoder") != MODEL or not any(map(_TRAINING_PHOTO.search, files)):
        return None
    return (
        "these look like photos of COCO or Visual Genome, on whose questions BLIP was trained, so a score on "
        "them is no test. For a fair one, extract them with --joint-encoder none"
    )


class Blip(JointEncoder):
    def __init__(self, pretrained: Pretrained, name: str = MODEL) -> None:
        from transformers import AutoConfig

        super().__init__(pretrained)
        self.name, config = name, pretrained.fetch(AutoConfig.from_pretrained, name, trust_remote_code=False)
        if config.model_type != "blip":
            remedy = f"Name one such as {MODEL}, or wrap yours with register_joint_encoder."
            raise InputError(f"--joint-encoder {name}", "is no BLIP", remedy)
        self.side, self._heads = config.vision_config.image_size, config.text_config.num_attention_heads
        self._is_fragment: dict[int, bool] = {}
        self._last_photo: Tensor | None = None
        self._last_keys: dict[int, tuple[Tensor, Tensor]] = {}

    @cached_property
    def tokenizer(self) -> Any:
        return self.pretrained.tokenizer(self.name)

    @cached_property
    def network(self) -> Any:
        from transformers import BlipForQuestionAnswering

        network = self.pretrained.network(BlipForQuestionAnswering, self.name)
        for layer in network.vision_model.encoder.layers:
            stock = layer.self_attn
            layer.self_attn = PatchAttention([stock.qkv], stock.projection, stock.num_heads)
        return self.pretrained.placed(
            network, network.vision_model, network.text_encoder, network.text_decoder.bert
        )

    @cached_property
    def _vocabulary_head(self) -> Any:
        """A copy, since `answer_vectors` needs the weights before they are rounded."""
        head = torch.nn.Sequential(self.network.text_decoder.cls.predictions.decoder)
        return self.pretrained.placed(head, head)

    @cached_property
    def _pieces(self) -> list[str]:
        tokens = range(self.network.config.text_config.vocab_size)
        return [piece or "" for piece in self.tokenizer.convert_ids_to_tokens(tokens)]

    def look(self, pixels: Tensor) -> Tensor:
        return self.network.vision_model(normalized(pixels, CLIP_MEAN, CLIP_STD)).last_hidden_state

    def read(self, patches: Sequence[Tensor], questions: Sequence[Sequence[str]]) -> list[Reading]:
        """The summary is the decoder's state before an answer's first token."""
        texts = [text for own in questions for text in own]
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, return_offsets_mapping=True, return_tensors="np"
        )
        is_real = tokens["attention_mask"].astype(bool)
        rows = PackedRows(is_real, self.pretrained.device)
        ends = is_real.sum(axis=1).cumsum()[np.cumsum([len(own) for own in questions]) - 1].tolist()
        _ = self._any_question  # First, so that it does not take the place of the last photo.
        states = self._encoded(torch.from_numpy(tokens["input_ids"]), rows, patches, ends)
        decoding = Decoding(self.network, self._vocabulary_head, states, rows)
        found = decoding.answers()
        self._find_fragments(answer[0] for answers in found for answer in answers if len(answer) == 1)
        token_states = states[: ends[-1]].cpu().split(is_real.sum(axis=1).tolist())
        return [
            Reading(own, spans[: len(own)], summary, self._spelled(answers))
            for own, spans, summary, answers in zip(
                token_states, tokens["offset_mapping"], decoding.summaries.cpu(), found, strict=True
            )
        ]

    def _encoded(self, ids: Tensor, rows: PackedRows, patches: Sequence[Tensor], ends: list[int]) -> Tensor:
        """Packed token states. All tokens about a photo attend to its patches in one product."""
        encoder = self.network.text_encoder
        x = rows.pack(encoder.embeddings(ids.to(self.pretrained.device)))
        if not (len(patches) == 1 and patches[0] is self._last_photo):
            self._last_photo, self._last_keys = patches[0] if len(patches) == 1 else None, {}
        for number, layer in enumerate(encoder.encoder.layer):
            own, cross = layer.attention, layer.crossattention
            query, key, value = (rows.pad(part(x)) for part in (own.self.query, own.self.key, own.self.value))
            x = own.output(rows.pack(attend(query, key, value, self._heads, rows.mask)), x)
            seen = cross.self.query(x)
            for photo, (start, end) in zip(patches, pairwise([0, *ends]), strict=True):
                key, value = self._last_keys.get(number) or (
                    cross.self.key(photo[None]),
                    cross.self.value(photo[None]),
                )
                if self._last_photo is not None:  # A second question about it need not project it again.
                    self._last_keys[number] = key, value
                seen[start:end] = attend(seen[None, start:end], key, value, self._heads)[0]
            x = layer.feed_forward_chunk(cross.output(seen, x))
        return x.float()

    def _spelled(self, answers: dict[Tokens, float]) -> dict[str, float]:
        best = max(answers, key=answers.__getitem__)
        texts = {}
        for tokens, log_chance in answers.items():
            text = " ".join(self._pieces[token] for token in tokens).replace(" ##", "")
            if len(tokens) > 1 or tokens == best:
                texts[_SPACED_MARK.sub(lambda mark: mark[0].strip(), text)] = log_chance
            elif text.isalnum():
                texts[text + UNFINISHED * self._is_fragment[tokens[0]]] = log_chance
        return texts

    def _find_fragments(self, tokens: Iterable[int]) -> None:
        """Notes which tokens only start a word, as "gi" does in "giraffe". That hardly depends on the
        question.
        """
        if new := sorted(set(tokens) - self._is_fragment.keys()):
            decoding = Decoding(self.network, self._vocabulary_head, *self._any_question)
            chances = decoding.chances_after(torch.tensor(new, device=self.pretrained.device))
            goes_on = chances[:, self._continues_a_word].sum(dim=1)
            self._is_fragment.update(zip(new, (goes_on > FRAGMENT_CHANCE).tolist(), strict=True))

    @cached_property
    def _any_question(self) -> tuple[Tensor, PackedRows]:
        """The token states of a question about a blank photo."""
        ids = self.tokenizer(["what is it?"], return_tensors="pt")["input_ids"]
        rows = PackedRows(np.ones(ids.shape, bool), self.pretrained.device)
        blank = torch.zeros(1, self.network.config.vision_config.hidden_size, device=self.pretrained.device)
        return self._encoded(ids, rows, [blank], [ids.size(1)]), rows

    @cached_property
    def _continues_a_word(self) -> Tensor:
        return torch.tensor([piece.startswith("##") for piece in self._pieces], device=self.pretrained.device)

    def answer_vectors(self, answers: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(list(answers), add_special_tokens=False, truncation=True)["input_ids"]
        ends = torch.tensor(
            [(own[0], own[-1]) if own else [self.tokenizer.unk_token_id] * 2 for own in tokens]
        ).T
        head = self.network.text_decoder.cls.predictions.decoder
        return torch.cat([head.weight[ends], head.bias[ends, None]], dim=2).cpu()

    def proposals(self, summaries: Tensor) -> set[str]:
        head = self.network.text_decoder.cls.predictions.decoder
        best = [head(part.to(head.weight)).topk(PROPOSED).indices for part in summaries.split(1024)]
        tokens = self.tokenizer.convert_ids_to_tokens(torch.cat(best).unique().tolist())
        return {token for token in tokens if token and token.isalnum()}
