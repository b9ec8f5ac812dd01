"""Building a batch with a few array operations."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from dcgcn_preprocess.cache.encoding import PackedImages
from dcgcn_preprocess.cache.scenes import PackedScenes
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.metrics import ANLS, ANY, RELAXED
from dcgcn_pyg.data.answers import credit
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, VQABatch
from dcgcn_pyg.data.graphs import RELATIONS, asks_for_words, with_image_graph
from dcgcn_pyg.data.grounding import grounded_words
from dcgcn_pyg.data.scenes import label_tokens, relation_edges, unknown_matches
from dcgcn_pyg.data.table import QuestionTable, Ragged
from dcgcn_pyg.data.vocabulary import Vocabulary


class Batcher:
    """A table's questions as numbers. It names the images that some rows need, and makes a batch of both.

    With `share_images`, a batch holds each image once, however many of its questions ask about it.
    An image graph that depends on the question's words rules that out.
    """

    def __init__(
        self,
        table: QuestionTable,
        vocabulary: Vocabulary,
        *,
        image_graph: str = DEFAULT_GRAPH,
        graph_settings: Mapping[str, Any] | None = None,
        iou_threshold: float = 0.0,
        targets: bool = False,
        share_images: bool = False,
        labels: bool = True,
        pairs: bool = False,
        grounding: bool = False,
        needs_groundings: bool = False,
    ) -> None:
        self._vocabulary = vocabulary
        self._hashes = table.hashes
        self._form = table.form
        self._column = table.column
        self._words = table.words
        self._texts = table.texts
        self._image_of_row = table.images
        self._image_graph = image_graph
        self._graph_settings = graph_settings
        self._iou_threshold = np.float32(iou_threshold)
        self._labels = labels
        self._pairs = pairs
        self._grounding = grounding
        self.needs_groundings = needs_groundings
        self._share_images = share_images and not asks_for_words(image_graph)
        self._tokens = Ragged.of(_looked_up(table, table.words, vocabulary.word_id), table.words.counts)
        positions = table.words.positions()
        self._heads, self._edge_types = table.heads[positions], table.edge_types[positions]
        self._is_symbol = table.is_symbol[positions]
        self._num_answers = len(vocabulary.answers)
        self._targets = soft_targets(table, vocabulary) if targets else None

    def image_ids(self, rows: np.ndarray) -> list[str]:
        images = self._image_of_row[rows]
        return self._texts[np.unique(images) if self._share_images else images].tolist()

    def asked(self, rows: np.ndarray) -> list[tuple[str, int]]:
        """Each question's image and hash, which name its grounding."""
        return list(zip(self._texts[self._image_of_row[rows]], self._hashes[rows].tolist(), strict=True))

    def assemble(
        self, rows: np.ndarray, regions: PackedImages, groundings: Sequence[Grounding] | None = None
    ) -> VQABatch:
        overlaps = regions.edge_index
        if self._iou_threshold:
            overlaps = overlaps.compress(regions.iou > self._iou_threshold, axis=1)
        tokens = self._tokens.take(rows)
        positions = tokens.positions()
        word_edges, dependents = _tree_edges(self._heads[positions], tokens.counts)
        batch = VQABatch(
            tokens=self.tokens(rows),
            word_edges=torch.from_numpy(word_edges),
            word_edge_type=torch.from_numpy(self._edge_types[positions[dependents]].astype(np.int64)),
            word_counts=tokens.counts,
            features=torch.from_numpy(regions.features),
            boxes=torch.from_numpy(regions.boxes),
            region_edges=torch.from_numpy(overlaps),
            region_counts=regions.counts,
            image_sizes=torch.from_numpy(regions.sizes),
            target=self.targets(rows),
            scenes=regions.scenes,
            read_column=partial(self._column, rows),
        )
        if self._grounding:
            batch.grounding = grounded_words(
                groundings,
                batch.word_texts,
                tokens.counts,
                self._heads[positions],
                self._edge_types[positions],
                self._is_symbol[positions],
                self.mentioned_answers(rows),
            )
        if self._share_images:
            batch.image_of_question = np.unique(self._image_of_row[rows], return_inverse=True)[1]
        if (scenes := regions.scenes) and (self._labels or not regions.features.shape[1]):
            batch.labels, batch.label_region = label_tokens(scenes, self._vocabulary)
            if not self._share_images:
                batch.unknown_matches = self.unknown_matches(rows, scenes, regions.counts)
        if scenes and self._image_graph == RELATIONS:
            batch.relations = relation_edges(scenes, self._vocabulary)
        batch = with_image_graph(batch, self._image_graph, self._graph_settings)
        return batch.paired() if self._pairs else batch

    def tokens(self, rows: np.ndarray) -> torch.Tensor:
        """`[W]`."""
        return torch.from_numpy(self._tokens.take(rows).flat())

    def mentioned_answers(self, rows: np.ndarray) -> list[list[int]]:
        """For each question, the answers that one of its words spells, or two neighbouring words."""
        mentioned = []
        words = self._words.take(rows)
        for own in np.split(self._texts[words.flat()], words.counts.cumsum()[:-1]):
            phrases = [*own, *map(" ".join, pairwise(own))]
            answers = {self._vocabulary.answer_id(phrase, self._form) for phrase in phrases}
            mentioned.append(sorted(answers - {-1}))
        return mentioned

    def unknown_matches(
        self, rows: np.ndarray, scenes: PackedScenes, region_counts: np.ndarray
    ) -> torch.Tensor:
        """`[2, M]`, where each question has an image of its own."""
        tokens = self._tokens.take(rows)
        (unknown,) = (tokens.flat() == 0).nonzero()
        texts = self._texts[self._words.take(rows).flat()[unknown]]
        words = zip(unknown.tolist(), tokens.row_of_value()[unknown].tolist(), texts, strict=True)
        return unknown_matches(scenes, self._vocabulary, words, np.arange(len(rows)).repeat(region_counts))

    def targets(self, rows: np.ndarray) -> torch.Tensor | None:
        """`[Q, answers]`."""
        if self._targets is None:
            return None
        answers, scores = self._targets[0].take(rows), self._targets[1]
        target, positions = np.zeros((len(rows), self._num_answers), np.float32), answers.positions()
        target[answers.row_of_value(), answers.values[positions]] = scores[positions]
        return torch.from_numpy(target)


def soft_targets(table: QuestionTable, vocabulary: Vocabulary) -> tuple[Ragged, np.ndarray]:
    """Each question's answers that are in the vocabulary, and beside their `values` what each would score."""
    answers = _looked_up(table, table.answers, partial(vocabulary.answer_id, form=table.form))
    is_known, size = answers >= 0, len(vocabulary.answers)
    keys = (table.answers.row_of_value() * size + answers)[is_known]
    pairs, matches = np.unique(keys, return_counts=True)
    rows, answers = np.divmod(pairs, size)
    scores = np.vectorize(credit, otypes=[np.float32])(matches, table.answers.counts[rows])
    scores[np.isin(table.texts[table.metrics[rows]], (ANY, ANLS, RELAXED))] = 1  # Each answer is enough.
    if len(table.scores):
        given = np.full(len(pairs), np.nan, np.float32)
        np.fmax.at(given, pairs.searchsorted(keys), table.scores[table.answers.positions()][is_known])
        scores = np.where(np.isnan(given), scores, given)
    return Ragged.of(answers, np.bincount(rows, minlength=len(table))), scores


def _looked_up(table: QuestionTable, column: Ragged, look_up: Callable[[str], int]) -> np.ndarray:
    """`column.flat()` through `look_up`, which sees each distinct text once."""
    numbers = column.flat()
    present = np.bincount(numbers).nonzero()[0]
    ids = np.zeros(len(table.texts), np.int64)
    ids[present] = [look_up(text) for text in table.texts[present]]
    return ids[numbers]


def _tree_edges(heads: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of each dependency, sorted by target and then source, and each edge's dependent."""
    dependents = (heads >= 0).nonzero()[0]
    governors = (heads + (counts.cumsum() - counts).repeat(counts))[dependents]
    edges = np.concatenate([dependents, governors, governors, dependents]).reshape(2, -1)
    order = (edges[1] * len(heads) + edges[0]).argsort()
    return edges.take(order, axis=1), dependents.take(order, mode="wrap")


def rows_by_image(image_of_row: np.ndarray, size: int) -> list[np.ndarray]:
    """Batches of at most `size` rows. An image's questions can share its work, so they stay together."""
    order = image_of_row.argsort(kind="stable")
    image_starts = np.diff(image_of_row[order], prepend=-1, append=-1).nonzero()[0]
    batches, start = [], 0
    while start < len(order):
        last_whole = image_starts[image_starts.searchsorted(start + size, "right") - 1]
        end = last_whole if last_whole > start else start + size
        batches.append(order[start:end])
        start = end
    return batches
