"""Building a batch with a few array operations."""

from collections.abc import Callable

import numpy as np
import torch

from dcgcn_preprocess.cache.image_records import PackedImages
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.ragged import Ragged
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.evaluation.accuracy import credit


class Batcher:
    """A table's questions as numbers. It names the images that some rows need, and makes a batch of both.

    For training it adds targets. Otherwise it needs each image once, however many of the rows ask about it.
    """

    def __init__(
        self, table: QuestionTable, vocabulary: Vocabulary, iou_threshold: float, *, training: bool
    ) -> None:
        self._iou_threshold = np.float32(iou_threshold)
        self._texts, self.image_of_row = table.texts, table.images
        self._tokens = Ragged.of(_looked_up(table, table.words, vocabulary.word_id), table.words.counts)
        self._heads = table.heads[table.words.positions()]
        self._num_answers = len(vocabulary.answers)
        self._targets = soft_targets(table, vocabulary) if training else None

    def image_ids(self, rows: np.ndarray) -> list[str]:
        images = self.image_of_row[rows]
        return self._texts[images if self._targets else np.unique(images)].tolist()

    def assemble(self, rows: np.ndarray, regions: PackedImages) -> VQABatch:
        image_of_question = (
            None if self._targets else np.unique(self.image_of_row[rows], return_inverse=True)[1]
        )
        region_edges = regions.edge_index
        if self._iou_threshold:
            region_edges = region_edges.compress(regions.iou > self._iou_threshold, axis=1)

        tokens = self._tokens.take(rows)
        positions = tokens.positions()
        return VQABatch(
            torch.from_numpy(regions.features),
            torch.from_numpy(regions.boxes),
            torch.from_numpy(region_edges),
            regions.counts,
            torch.from_numpy(tokens.values[positions]),
            torch.from_numpy(_tree_edges(self._heads[positions], tokens.counts)),
            tokens.counts,
            image_of_question,
            self._dense_targets(rows),
        )

    def _dense_targets(self, rows: np.ndarray) -> torch.Tensor | None:
        if self._targets is None:
            return None
        answers, scores = self._targets[0].take(rows), self._targets[1]
        target, positions = np.zeros((len(rows), self._num_answers), np.float32), answers.positions()
        target[answers.row_of_value(), answers.values[positions]] = scores[positions]
        return torch.from_numpy(target)


def soft_targets(table: QuestionTable, vocabulary: Vocabulary) -> tuple[Ragged, np.ndarray]:
    """Each question's answers that are in the vocabulary, and beside their `values` what each would score."""
    answers, size = _looked_up(table, table.answers, vocabulary.answer_id), len(vocabulary.answers)
    pairs, matches = np.unique(
        (table.answers.row_of_value() * size + answers)[answers >= 0], return_counts=True
    )
    rows, answers = np.divmod(pairs, size)
    scores = np.vectorize(credit, otypes=[np.float32])(matches, table.answers.counts[rows])
    return Ragged.of(answers, np.bincount(rows, minlength=len(table))), scores


def _looked_up(table: QuestionTable, column: Ragged, look_up: Callable[[str], int]) -> np.ndarray:
    """`column.flat()` through `look_up`, which sees each distinct text once."""
    numbers = column.flat()
    present = np.bincount(numbers).nonzero()[0]
    ids = np.zeros(len(table.texts), np.int64)
    ids[present] = [look_up(text) for text in table.texts[present]]
    return ids[numbers]


def _tree_edges(heads: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Both directions of each dependency, sorted by target and then source."""
    dependents = (heads >= 0).nonzero()[0]
    governors = (heads + (counts.cumsum() - counts).repeat(counts))[dependents]
    keys = np.concatenate([governors * len(heads) + dependents, dependents * len(heads) + governors])
    keys.sort()
    return np.array(np.divmod(keys, len(heads))[::-1])
