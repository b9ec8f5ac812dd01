"""Questions in columns: small, quick to batch, and not copied page by page into forked workers."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.memos import question_hash
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL, with_symbols
from dcgcn_preprocess.records import AOKVQA, GQA, MATCH, SOFT
from dcgcn_preprocess.records.tree import Tree, edge_type
from dcgcn_pyg.data.answers import Form, Reference, is_official, normalize, plain, reference_of, votes
from dcgcn_pyg.data.compressed import CompressedList
from dcgcn_pyg.nn.layout import row_ranges


class Ragged(NamedTuple):
    """Lists of unequal length. Row i is `values[starts[i]:starts[i] + counts[i]]`."""

    values: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Ragged":
        return cls(values, counts.cumsum() - counts, counts)

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.counts[rows])

    def positions(self) -> np.ndarray:
        return row_ranges(self.starts, self.counts)

    def flat(self) -> np.ndarray:
        return self.values[self.positions()]

    def row_of_value(self) -> np.ndarray:
        """For each element of `flat()`."""
        return np.arange(len(self.counts)).repeat(self.counts)


def tree_to_read(text: str, parsed: Tree, max_words: int, dropped_relations: Collection[str] = ()) -> Tree:
    """The question as a model gets it: with its signs, without the dropped relations, and cut."""
    if SYMBOL not in dropped_relations:
        return with_symbols(text, parsed).pruned(max_words, dropped_relations)
    return parsed.pruned(max_words, [label for label in dropped_relations if label != SYMBOL])


def other_fields(record: QuestionRecord) -> dict[str, str]:
    """What its file says of a question, beside its ids, text, answers and choices."""
    fields = dict(record.extra_fields or ())
    if record.question_type:
        fields["question_type"] = record.question_type
    if record.answer_type:
        fields["answer_type"] = record.answer_type
    return fields


@dataclass(frozen=True)
class QuestionTable:
    """Every text is stored as its position in `texts`, where 0 stands for none."""

    texts: np.ndarray  # of str
    question_ids: np.ndarray  # [Q] of int or str
    hashes: np.ndarray  # [Q] uint64, by which a question's grounding is found
    images: np.ndarray  # [Q]
    answer_types: np.ndarray  # [Q]
    question_types: np.ndarray  # [Q]
    words: Ragged
    heads: np.ndarray  # beside `words.values`: a position in the question, or -1
    edge_types: np.ndarray  # likewise: of the edge to that head
    is_symbol: np.ndarray  # likewise
    answers: Ragged
    labels: Ragged  # what an answer list is chosen from: the consensus where there is one, else every answer
    scores: np.ndarray  # beside `answers.values`: a soft label's score, or NaN. Empty where there are none.
    metrics: np.ndarray  # [Q]
    own_references: np.ndarray  # [Q] of None, or of what the columns cannot hold
    was_cut: np.ndarray  # [Q]: whether the question had more than the most words
    written: CompressedList  # each question's text and other fields
    written_at: np.ndarray  # [Q]: its position there
    form: Form  # Answers of one form are one class.

    @classmethod
    def read(
        cls, records: Iterable[QuestionRecord], max_words: int, dropped_relations: Collection[str] = ()
    ) -> "QuestionTable":
        numbers: defaultdict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
        number = numbers.__getitem__
        question_ids, own_references, edge_types, form = [], [], bytearray(), plain
        scores: dict[int, float] = {}
        columns, words, heads, answers = (array("i") for _ in range(4))
        hashes, symbols, written = array("Q"), list[int](), CompressedList()
        for record in records:
            hashes.append(question_hash(record.text, record.words))
            written.append((record.text, other_fields(record)))
            own_references.append(reference_of(record) if record.metric in (AOKVQA, GQA, SOFT) else None)
            record.answers = tuple(votes(record.answers, record.metric))
            form = normalize if is_official(record.metric, len(record.answers)) else form
            if record.metric == SOFT:
                scores.update(enumerate(record.scores, len(answers)))
            tree = tree_to_read(record.text, record.tree, max_words + 1, dropped_relations)
            if was_cut := len(tree.words) > max_words:
                tree = tree_to_read(record.text, record.tree, max_words, dropped_relations)
            if SYMBOL in tree.relations:
                symbols += (at for at, label in enumerate(tree.relations, len(words)) if label == SYMBOL)
            question_ids.append(record.question_id)
            columns.extend(
                map(number, (record.image_id, record.answer_type, record.question_type, record.consensus))
            )
            columns.extend((number(record.metric or MATCH), was_cut, len(tree.words), len(record.answers)))
            words.extend(map(number, tree.words))
            heads.extend(tree.heads)
            edge_types.extend(map(edge_type, tree.relations))
            answers.extend(map(number, record.answers))

        images, answer_types, question_types, consensus, metrics, cut, word_counts, answer_counts = (
            np.array(columns, np.int64).reshape(-1, 8).T.copy()
        )
        # Each consensus follows the answers in one array, so that both columns can share it.
        given = Ragged.of(np.concatenate([answers, consensus.astype(np.int32)]), answer_counts)
        label_starts = np.where(consensus, len(answers) + np.arange(len(consensus)), given.starts)
        given_scores = np.full(len(given.values) * bool(scores), np.nan, np.float32)
        given_scores[list(scores)] = list(scores.values())
        is_symbol = np.zeros(len(words), bool)
        is_symbol[symbols] = True
        return cls(
            np.array(list(numbers), object),
            np.array(question_ids, object),
            np.array(hashes),
            images,
            answer_types,
            question_types,
            Ragged.of(np.array(words), word_counts),
            np.array(heads),
            np.frombuffer(edge_types, np.uint8),
            is_symbol,
            given,
            Ragged(given.values, label_starts, np.where(consensus, 1, answer_counts)),
            given_scores,
            metrics,
            np.fromiter(own_references, object, len(own_references)),
            cut.astype(bool),
            written,
            np.arange(len(cut)),
            form,
        )

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: np.ndarray) -> "QuestionTable":
        """By positions or by a mask."""
        return replace(
            self,
            question_ids=self.question_ids[rows],
            hashes=self.hashes[rows],
            images=self.images[rows],
            answer_types=self.answer_types[rows],
            question_types=self.question_types[rows],
            words=self.words.take(rows),
            answers=self.answers.take(rows),
            labels=self.labels.take(rows),
            metrics=self.metrics[rows],
            own_references=self.own_references[rows],
            was_cut=self.was_cut[rows],
            written_at=self.written_at[rows],
        )

    def column(self, rows: np.ndarray, name: str) -> list[Any]:
        """The `question_ids`, `texts`, `fields` or `word_texts` of a batch of these rows."""
        if name == "question_ids":
            return self.question_ids[rows].tolist()
        if name == "word_texts":
            return self.texts[self.words.take(rows).flat()].tolist()
        part = ("texts", "fields").index(name)
        return [each[part] for each in self.written.take(self.written_at[rows].tolist())]

    def with_consensus_alone(self) -> "QuestionTable":
        """Each answered question keeps one answer: its consensus, or else the first of the commonest."""
        labels = self.labels
        chosen = labels.values[np.minimum(labels.starts, len(labels.values) - 1)]
        for row in (labels.counts > 1).nonzero()[0]:
            given = labels.values[labels.starts[row] : labels.starts[row] + labels.counts[row]]
            chosen[row] = Counter(given.tolist()).most_common(1)[0][0]
        alone = Ragged(chosen, np.arange(len(self)), np.minimum(labels.counts, 1))
        return replace(self, answers=alone, labels=alone, scores=self.scores[:0])

    def image_ids(self) -> list[str]:
        """Each once, in order of first appearance among the texts."""
        return self.texts[np.unique(self.images)].tolist()

    def tally(self, column: Ragged) -> dict[str, int]:
        """How often each text occurs in the column."""
        counts = np.bincount(column.flat(), minlength=len(self.texts))
        return dict(zip(self.texts[counts > 0], counts[counts > 0].tolist(), strict=True))

    def references(self) -> Iterator[Reference]:
        answers = self.texts[self.answers.values]
        kinds = self.texts[self.answer_types], self.texts[self.question_types], self.texts[self.metrics]
        for own, start, length, *types in zip(
            self.own_references,
            self.answers.starts.tolist(),
            self.answers.counts.tolist(),
            *kinds,
            strict=True,
        ):
            yield own or Reference(answers[start : start + length].tolist(), *types)
