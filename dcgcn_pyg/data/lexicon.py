"""A batch's words, labels and relations as texts, each once, for a model that reads them by meaning."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.vocabulary import base_word, label_words


class Lexicon(NamedTuple):
    """A *term* is a name, an attribute or a relation. Word 0 and term 0 are empty, and stand for padding.

    Each scene lists its labels once, in at most `V` slots, and its relations in at most `K`.
    """

    words: list[str]  # those of the questions first
    num_asked: int  # how many of those there are
    tokens: np.ndarray  # [W]: each question's words
    terms: list[str]
    spelling: np.ndarray  # [2, n]: a term, and one of its words
    labels: np.ndarray  # [Q, V]: terms
    is_name: np.ndarray  # [Q, V]
    bearers: np.ndarray  # [3, A]: a question, the place of one of its objects, and the slot of a label of it
    relations: np.ndarray  # [Q, K]: terms
    relation_slots: np.ndarray  # [E]: places in `relations.flatten()`, for the edges of the image graph


def lexicon_of(batch: VQABatch) -> Lexicon:
    numbers: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
    tokens = np.array([numbers[word] for word in map(base_word, batch.word_texts)])
    num_asked, scenes, layout = len(numbers), batch.scenes, batch.regions
    spelled = {text: words for text in (scenes.texts if scenes else ()) if (words := label_words(text))}
    pairs = [(at, numbers[base_word(word)]) for at, own in enumerate(spelled.values(), 1) for word in own]
    spelling = np.array([(0, 0), *pairs]).T

    labels = is_name = owners = relations = targets = np.zeros(0, np.int64)
    if scenes:
        terms = np.array([text in spelled for text in scenes.texts], np.int64)
        terms *= terms.cumsum()
        owners, labels = np.arange(len(scenes.label_counts)).repeat(scenes.label_counts), terms[scenes.labels]
        is_name = np.diff(owners, prepend=-1).clip(max=1)
        if batch.image_graph == RELATIONS:  # It sorts its edges in the same way.
            order = scenes.edge_index[1].argsort(kind="stable")
            relations, targets = terms[scenes.relations[order]], scenes.edge_index[1, order]

    question_of = np.arange(batch.num_questions).repeat(layout.counts)
    asking = question_of[owners]
    listed, slots = _listed(2 * labels + is_name, asking, batch.num_questions)
    listed_relations, relation_slots = _listed(relations, question_of[targets], batch.num_questions)
    return Lexicon(
        list(numbers),
        num_asked,
        tokens,
        ["", *spelled],
        spelling,
        listed // 2,
        listed % 2,
        np.stack([asking, owners - layout.starts[asking], slots]),
        listed_relations,
        question_of[targets] * listed_relations.shape[1] + relation_slots,
    )


def _listed(values: np.ndarray, rows: np.ndarray, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distinct values, padded with zeros, and the column that each given value has there."""
    size = values.max(initial=0) + 1
    keys, inverse = np.unique(rows * size + values, return_inverse=True)
    rows, values = np.divmod(keys, size)
    columns = np.arange(len(keys)) - rows.searchsorted(rows)
    table = np.zeros((num_rows, columns.max(initial=0) + 1), np.int64)
    table[rows, columns] = values
    return table, columns[inverse]
