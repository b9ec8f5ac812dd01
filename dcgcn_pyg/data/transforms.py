"""Token ids and targets for PyG samples, so that any model can train from a cache."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike

import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import BaseTransform

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.tree import ROOT, Tree
from dcgcn_pyg.data.batch import DEPENDS
from dcgcn_pyg.data.dataset import set_tree
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary, choose_answers, choose_words
from dcgcn_pyg.evaluation.accuracy import credit


class Encode(BaseTransform):
    """Cuts a sample's question at `max_words`, and adds `["word"].token` `[n]` and `target` `[1, answers]`.

    `words[0]` stands for every unknown word. Keep `words` and `answers` beside your weights.
    """

    def __init__(self, words: Sequence[str], answers: Sequence[str], max_words: int = 14) -> None:
        self._vocabulary = Vocabulary(words, answers)
        self.words, self.answers, self.max_words = self._vocabulary.words, self._vocabulary.answers, max_words

    @classmethod
    def fit(
        cls, cache: str | PathLike[str], split: str, *, max_words: int = 14, max_answers: int = 3129
    ) -> "Encode":
        """With the split's words and its commonest answers."""
        table = QuestionTable.read(Cache(cache).split(split), max_words)
        words = choose_words(table.tally(table.words))
        return cls(words, choose_answers(table.tally(table.labels), max_answers), max_words)

    def forward(self, data: HeteroData) -> HeteroData:
        if data["word"].num_nodes > self.max_words:
            set_tree(data, _tree_of(data).pruned(self.max_words))
        data["word"].token = torch.tensor([self._vocabulary.word_id(word) for word in data["word"].words])
        data.target = torch.zeros(1, len(self.answers))
        for answer, matches in Counter(map(self._vocabulary.answer_id, data.answers)).items():
            if answer >= 0:
                data.target[0, answer] = credit(matches, len(data.answers))
        return data


def _tree_of(data: HeteroData) -> Tree:
    words, edges = data["word"].words, data[DEPENDS]
    heads, relations = [ROOT] * len(words), ["root"] * len(words)
    for (word, head), label, to_head in zip(
        edges.edge_index.t().tolist(), edges.relations, edges.to_head, strict=True
    ):
        if to_head:
            heads[word], relations[word] = head, label
    return Tree(tuple(words), tuple(heads), tuple(relations))
