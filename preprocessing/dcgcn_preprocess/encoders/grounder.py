"""Making groundings: the joint encoder reads a question with its photo, and the detector finds its words."""

from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.encoders.base import Extractor, advice_on_memory
from dcgcn_preprocess.encoders.composed import ComposedExtractor
from dcgcn_preprocess.encoders.joint import Reading, own_answers
from dcgcn_preprocess.graphs.grounding import PHRASES, as_read, grounding_edges, word_phrases, word_pooling
from dcgcn_preprocess.records.grounding import Grounding, OwnAnswers
from dcgcn_preprocess.records.region_parts import RegionParts
from dcgcn_preprocess.records.tree import Tree

MOST_ANSWERS = 20  # of the joint encoder, for each question


class PhotoQuestions(NamedTuple):
    """What was extracted from one photo, and the questions about it."""

    features: np.ndarray  # [regions, width]
    patches: np.ndarray | None  # [P, C], or None without a joint encoder
    texts: Sequence[str]
    trees: Sequence[Tree]


class Grounder:
    def __init__(self, extractor: Extractor) -> None:
        assert isinstance(extractor, ComposedExtractor)
        self.joint = extractor.joint
        self.detector = extractor.detector
        self._device = extractor.device
        self._last_patches: np.ndarray | None = None
        self._last_tensors: list[Tensor] = []

    def load_networks(self) -> None:
        _ = getattr(self.joint, "network", None), self.detector and self.detector.network

    @torch.no_grad()
    def ground(self, photos: Sequence[PhotoQuestions]) -> list[Grounding]:
        """A grounding for each question, photo by photo."""
        with advice_on_memory():
            read = self._word_states(photos)
            matched = self._region_matches(photos)
        return [
            Grounding(states, summary, edge_index, matches, answers)
            for (states, summary, answers), (edge_index, matches) in zip(read, matched, strict=True)
        ]

    def _word_states(
        self, photos: Sequence[PhotoQuestions]
    ) -> list[tuple[np.ndarray, np.ndarray, OwnAnswers]]:
        """Each question's joint word states `[words, width]`, summary `[width]` and answers."""
        trees = [tree for photo in photos for tree in photo.trees]
        if not self.joint:
            return [(np.zeros((len(tree.words), 0)), np.zeros(0), ()) for tree in trees]
        texts_by_photo = [list(map(as_read, photo.texts)) for photo in photos]
        texts = [text for own in texts_by_photo for text in own]
        readings = self.joint.read(self._patch_tensors(photos), texts_by_photo)
        found = []
        for reading, tree, text in zip(starmap(Reading, readings), trees, texts, strict=True):
            pooling = word_pooling(text, tree.words, np.asarray(reading.spans))
            word_states = pooling @ reading.states.float().cpu().numpy()
            answers = sorted(own_answers(self.joint, reading).items(), key=lambda answer: -answer[1])
            found.append((word_states, reading.summary.float().cpu().numpy(), tuple(answers[:MOST_ANSWERS])))
        return found

    def _patch_tensors(self, photos: Sequence[PhotoQuestions]) -> list[Tensor]:
        """A photo that is asked about again keeps its tensor, by which the joint encoder recognises it."""
        only_patches = photos[0].patches if len(photos) == 1 else None
        if only_patches is None or only_patches is not self._last_patches:
            self._last_tensors = [torch.from_numpy(photo.patches).to(self._device) for photo in photos]
            self._last_patches = only_patches
        return self._last_tensors

    def _region_matches(self, photos: Sequence[PhotoQuestions]) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each question, its edges from words to regions `[2, E]`, and their logits `[E, PHRASES]`."""
        questions = [(photo, word_phrases(tree)) for photo in photos for tree in photo.trees]
        if not self.detector:
            return [(np.zeros((2, 0), int), np.zeros((0, PHRASES)))] * len(questions)
        key_width = self.detector.key_width
        all_phrases = [text for _, phrases in questions for texts in phrases.values() for text in texts]
        all_queries = self.detector.queries(all_phrases).view(-1, PHRASES, key_width)
        word_counts = [len(phrases) for _, phrases in questions]
        found = []
        for (photo, phrases), queries in zip(questions, all_queries.split(word_counts), strict=True):
            keys = RegionParts.split(photo.features, key_width).keys
            logits = queries.numpy() @ keys.astype(np.float32).T  # [words, PHRASES, regions]
            found.append(grounding_edges(list(phrases), logits))
        return found
