"""Lists the words, labels and relations of a batch, so that each distinct text is looked up only once."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

import numpy as np

from dcgcn_pyg import Vocabulary, VQABatch


class Lexicon(NamedTuple):
    """A *term* is a label or a relation, and may have several words. Word 0 and term 0 stand for padding.

    The batch has `W` words in its questions, `A` labels on its objects and `E` edges.
    """

    words: list[str]  # the distinct words of the questions, and then those of the terms
    num_question_words: int  # how many of `words` come from questions, with the padding
    tokens: np.ndarray  # [W]: the questions, as places in `words`
    terms: list[str]
    term_words: np.ndarray  # [2, n]: a term, and one of its words
    labels: np.ndarray  # [Q, V]: each scene's distinct labels, as terms
    is_name: np.ndarray  # [Q, V]: 1 for an object's name, and 0 for an attribute
    # [3, A]: a scene, one of its objects, and that object's label as a column of `labels`
    label_owners: np.ndarray
    relations: np.ndarray  # [Q, K]: each scene's distinct relations, as terms
    edge_relations: np.ndarray  # [E]: each edge's relation, as a place in `relations.flatten()`


def lexicon_of(batch: VQABatch) -> Lexicon:
    word_ids: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})  # A new word gets the next id.
    tokens = np.array([word_ids[Vocabulary.base_word(word)] for word in batch.word_texts])
    num_question_words = len(word_ids)

    texts = batch.scenes.texts if batch.scenes else []
    has_words = np.array([bool(Vocabulary.label_words(text)) for text in texts], bool)
    term_of_text = has_words.cumsum() * has_words  # A text without words, such as an empty name, is padding.
    terms = ["", *(text for text, is_term in zip(texts, has_words, strict=True) if is_term)]
    term_words = [
        (term, word_ids[Vocabulary.base_word(word)])
        for term, text in enumerate(terms)
        for word in Vocabulary.label_words(text)
    ]

    labels, is_name, label_owners = _labels(batch, term_of_text)
    relations, edge_relations = _relations(batch, term_of_text)
    return Lexicon(
        words=list(word_ids),
        num_question_words=num_question_words,
        tokens=tokens,
        terms=terms,
        term_words=np.array([(0, 0), *term_words]).T,
        labels=labels,
        is_name=is_name,
        label_owners=label_owners,
        relations=relations,
        edge_relations=edge_relations,
    )


def _labels(batch: VQABatch, term_of_text: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lexicon's `labels`, `is_name` and `label_owners`."""
    owners = terms = np.zeros(0, np.int64)
    if scenes := batch.scenes:
        owners = np.arange(len(scenes.label_counts)).repeat(scenes.label_counts)
        terms = term_of_text[scenes.labels]
    is_name = np.diff(owners, prepend=-1) > 0  # An object's first label is its name.
    scene = _scene_of_object(batch)[owners]
    # "Orange" as a name and as an attribute are two labels, so the lowest bit says which it is.
    table, columns = _distinct_per_row(2 * terms + is_name, scene, batch.num_questions)
    return table // 2, table % 2, np.stack([scene, owners - batch.regions.starts[scene], columns])


def _relations(batch: VQABatch, term_of_text: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lexicon's `relations` and `edge_relations`. Any other graph than the scenes' own has none."""
    terms = targets = np.zeros(0, np.int64)
    if (scenes := batch.scenes) and batch.image_graph == "relations":
        order = scenes.edge_index[1].argsort(kind="stable")  # that of `batch.region_edges`
        terms = term_of_text[scenes.relations[order]]
        targets = scenes.edge_index[1, order]
    scene = _scene_of_object(batch)[targets]
    table, columns = _distinct_per_row(terms, scene, batch.num_questions)
    return table, scene * table.shape[1] + columns


def _scene_of_object(batch: VQABatch) -> np.ndarray:
    return np.arange(batch.num_questions).repeat(batch.regions.counts)


def _distinct_per_row(values: np.ndarray, rows: np.ndarray, num_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A table of each row's distinct values, padded with zeros, and each given value's column in it."""
    size = values.max(initial=0) + 1
    keys, key_of_value = np.unique(rows * size + values, return_inverse=True)
    key_rows, key_values = np.divmod(keys, size)
    columns = np.arange(len(keys)) - key_rows.searchsorted(key_rows)
    table = np.zeros((num_rows, columns.max(initial=0) + 1), np.int64)
    table[key_rows, columns] = key_values
    return table, columns[key_of_value]
