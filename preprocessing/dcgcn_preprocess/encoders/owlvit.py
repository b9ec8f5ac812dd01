"""OWL-ViT, an open-vocabulary detector (Minderer et al., 2022).

Its boxes do not depend on any text. Each has a key, and the logit that a box shows a phrase is the dot
product of that key with the phrase's query. So a photo is encoded once, for any word.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.attention import PatchAttention
from dcgcn_preprocess.encoders.base import CLIP_MEAN, CLIP_STD, normalized
from dcgcn_preprocess.encoders.boxes import ANY_OVERLAP
from dcgcn_preprocess.encoders.pretrained import Pretrained
from dcgcn_preprocess.encoders.things import THINGS
from dcgcn_preprocess.graphs.overlap import overlaps

MODEL = "google/owlvit-base-patch32"
LEAST_SCORE = 0.02
TEXTS_PER_BATCH, MOST_QUERIES_KEPT = 256, 100_000


class OwlDetector:
    def __init__(self, pretrained: Pretrained, name: str) -> None:
        from transformers import AutoConfig

        self.pretrained, self.name = pretrained, name
        config = pretrained.fetch(AutoConfig.from_pretrained, name, trust_remote_code=False)
        if config.model_type != "owlvit":
            raise InputError(f"--detector {name}", "is no OWL-ViT", f"Name one such as {MODEL}.")
        self.side, self.key_width = config.vision_config.image_size, config.text_config.hidden_size + 1
        self._most_tokens = config.text_config.max_position_embeddings
        self._known: dict[str, Tensor] = {}

    @cached_property
    def network(self) -> Any:
        from transformers import OwlViTForObjectDetection

        network = self.pretrained.network(OwlViTForObjectDetection, self.name)
        for layer in network.owlvit.vision_model.encoder.layers:
            stock = layer.self_attn
            inputs = [stock.q_proj, stock.k_proj, stock.v_proj]
            layer.self_attn = PatchAttention(inputs, stock.out_proj, stock.num_heads)
        # The heads stay in float32: bfloat16 would round a box to a 256th of the photo.
        return self.pretrained.placed(network, network.owlvit.vision_model, network.owlvit.text_model)

    @cached_property
    def _tokenizer(self) -> Any:
        return self.pretrained.tokenizer(self.name)

    @cached_property
    def things(self) -> Tensor:
        return self.queries(THINGS).to(self.pretrained.device)

    @torch.no_grad()
    def queries(self, phrases: Sequence[str]) -> Tensor:
        """`[phrases, key_width]`, on the CPU."""
        if len(self._known) > MOST_QUERIES_KEPT:
            self._known.clear()
        # Texts of like length need little padding.
        new = sorted(set(phrases) - self._known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), TEXTS_PER_BATCH):
            batch, model = new[start : start + TEXTS_PER_BATCH], self.network.owlvit
            tokens = self._tokenizer(
                [f"a {text}" for text in batch],
                padding=True,
                truncation=True,
                max_length=self._most_tokens,
                return_tensors="pt",
            )
            vectors = model.text_projection(
                model.text_model(**tokens.to(self.pretrained.device)).pooler_output
            )
            queries = functional.pad(functional.normalize(vectors, dim=1), (0, 1), value=1.0)
            self._known.update(zip(batch, queries.cpu(), strict=True))
        return (
            torch.stack([self._known[text] for text in phrases])
            if phrases
            else torch.zeros(0, self.key_width)
        )

    def boxes_and_keys(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """From RGB `[B, 3, side, side]`: fractional boxes `[B, n, 4]`, and keys `[B, n, key_width]`."""
        feature_map = self.network.image_embedder(normalized(pixels, CLIP_MEAN, CLIP_STD))[0]
        states, head = feature_map.flatten(1, 2), self.network.class_head
        centre, extent = self.network.box_predictor(states, feature_map).split(2, dim=2)
        keys = torch.cat([functional.normalize(head.dense0(states), dim=2), head.logit_shift(states)], dim=2)
        boxes = torch.cat([centre - extent / 2, centre + extent / 2], dim=2).clamp(0, 1)
        return boxes, keys * (functional.elu(head.logit_scale(states)) + 1)

    def detect(self, pixels: Tensor, most: int) -> list[tuple[Tensor, Tensor, list[str], np.ndarray]]:
        """Each photo's distinct things, the surest first: their boxes, keys, names and scores."""
        found = []
        for boxes, keys in zip(*self.boxes_and_keys(pixels), strict=True):
            scores, names = (each.cpu().numpy() for each in (keys @ self.things.T).sigmoid().max(dim=1))
            kept = _distinct(boxes.cpu().numpy(), scores, most)
            found.append((boxes[kept], keys[kept], [THINGS[name] for name in names[kept]], scores[kept]))
        return found


def _distinct(boxes: np.ndarray, scores: np.ndarray, most: int) -> list[int]:
    """Non-maximum suppression."""
    order = np.argsort(-scores, kind="stable")[: (scores >= LEAST_SCORE).sum()]
    source, target, _ = overlaps(boxes[order], ANY_OVERLAP)
    is_free, kept = np.ones(len(order), bool), list[int]()
    for rank, box in enumerate(order.tolist()):
        if is_free[rank] and len(kept) < most:
            kept.append(box)
            is_free[source[target == rank]] = False
    return kept
