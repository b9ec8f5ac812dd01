"""A split of a cache as PyG samples, and the transform that adds token ids and targets to them."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from os import PathLike

import numpy as np
import torch
from torch_geometric.data import Dataset, HeteroData
from torch_geometric.transforms import BaseTransform

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.memos import StoredGroundings, question_hash
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.cache.scenes import encode_scene, pack_scenes
from dcgcn_preprocess.graphs.dependency import tree_graph
from dcgcn_preprocess.graphs.parsing.symbols import with_symbols
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_preprocess.records import MATCH, SOFT, VQA
from dcgcn_preprocess.records.scene import Scene
from dcgcn_preprocess.records.tree import ROOT, Tree
from dcgcn_pyg.data.batch import DEPENDS, DESCRIBES, MATCHES, OVERLAPS, RELATES
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.scenes import label_tokens, relation_edges, tally_scenes
from dcgcn_pyg.data.table import QuestionTable, other_fields
from dcgcn_pyg.data.vocabulary import (
    MAX_RELATIONS,
    Vocabulary,
    choose_answers,
    choose_relations,
    choose_words,
)

_ROW = np.array([0])


class VQADataset(Dataset):
    """One `HeteroData` for each question, read from the cache on demand. It works in loader workers.

    A sample has:
        - `["region"]`: `x` `[n, feature_width]` float32, and `box` `[n, 4]` as x1, y1, x2, y2 in pixels;
        - `["region", "overlaps", "region"]`: `edge_index` `[2, E]` and `iou` `[E]`;
        - `["word"]`: `words`, uncut;
        - `["word", "depends", "word"]`: `edge_index`, and for each edge `relations` and `to_head`;
        - `question_id`, `question`, `image_id`, `image_size` (width, height) and the raw `answers`;
        - their `metric` and, with soft labels, `answer_scores`;
        - `fields_json`: the file's other fields. PyG cannot batch dicts whose keys differ;
        - `grounding`, if a detector or a joint encoder read the question. It becomes `batch.grounding`.

    In a set with names or relations, it also has:
        - `["region"]`: `names` (a string a region), `attributes` (a list a region) and `score` `[n]`;
        - `["region", "relates", "region"]`: `edge_index` from subject to object, `relations` (a string an
          edge) and `edge_attr` `[E, k]`.
    """

    def __init__(
        self,
        cache: str | PathLike[str],
        split: str,
        features: str = "default",
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        opened = Cache(cache)
        self._questions, self._images = opened.split(split), opened.features(features)
        self._images.require((question.image_id for question in self._questions), f"split {split!r}")
        self.feature_width = self._images.recipe.width
        self._groundings = StoredGroundings(self._images) if self._images.recipe.is_grounded else None

    def len(self) -> int:
        return len(self._questions)

    def get(self, idx: int) -> HeteroData:
        question = self._questions[idx]
        image = self._images.read([question.image_id])
        sample = HeteroData(
            question_id=question.question_id,
            question=question.text,
            image_id=question.image_id,
            image_size=tuple(image.sizes[0].tolist()),
            answers=list(question.answers),
            metric=question.metric or MATCH,
            fields_json=json.dumps(other_fields(question)),
        )
        if question.metric == SOFT:
            sample.answer_scores = list(question.scores)
        if self._groundings:
            asked = question.image_id, question_hash(question.text, question.words)
            (sample.grounding,) = self._groundings.read([asked])
        sample["region"].x = torch.from_numpy(image.features).float()
        sample["region"].box = torch.from_numpy(image.boxes)
        sample[OVERLAPS].edge_index = torch.from_numpy(image.edge_index)
        sample[OVERLAPS].iou = torch.from_numpy(image.iou)
        if self._images.entry.scenes:
            scene = (image.scenes or pack_scenes([memoryview(b"")], image.counts)).unpacked()
            sample["region"].update(
                {
                    "names": scene.names,
                    "attributes": scene.attributes,
                    "score": torch.from_numpy(scene.scores),
                }
            )
            shape = len(scene.relations), self._images.entry.edge_attr_width
            sample[RELATES].edge_index = torch.from_numpy(scene.edge_index)
            sample[RELATES].relations = scene.relations
            sample[RELATES].edge_attr = torch.from_numpy(np.asarray(scene.edge_attr).reshape(shape))
        _set_tree(sample, with_symbols(question.text, question.tree))
        return sample


def _set_tree(sample: HeteroData, tree: Tree) -> None:
    graph = tree_graph(tree)
    sample["word"].update({"words": graph.words, "num_nodes": graph.num_nodes})
    sample[DEPENDS].update({key: graph[key] for key in ("edge_index", "relations", "to_head")})


class Encode(BaseTransform):
    """A transform for `VQADataset` that adds what a model needs. Make one with `Encode.fit`.

    It adds the word ids `["word"].token` and the `target` `[1, answers]`. For a scene, it adds
    `["label"].token` and an `edge_type` for each relation. Save its `words`, `answers` and `relations` with
    your weights, so that you can build it again. `words[0]` stands for every unknown word.
    """

    def __init__(
        self,
        words: Sequence[str],
        answers: Sequence[str],
        max_words: int = MAX_QUESTION_WORDS,
        relations: Sequence[str] = (),
    ) -> None:
        self._vocabulary = Vocabulary(words, answers, relations)
        self.relations = self._vocabulary.relations
        self.words, self.answers, self.max_words = self._vocabulary.words, self._vocabulary.answers, max_words

    @classmethod
    def fit(
        cls,
        cache: str | PathLike[str],
        split: str,
        *,
        max_words: int = MAX_QUESTION_WORDS,
        max_answers: int = 3129,
        features: str = "default",
    ) -> "Encode":
        """Build the transform from a split's words, its commonest answers, and its scenes' labels and
        relations.
        """
        opened = Cache(cache)
        table = QuestionTable.read(opened.split(split), max_words)
        words, relations = Counter(table.tally(table.words)), Counter[str]()
        if features in opened.manifest.features:
            images = opened.features(features)
            labels, relations = tally_scenes(
                images, [id for id in table.image_ids() if id in images.store_of]
            )
            words += labels
        answers = choose_answers(table.tally(table.labels), max_answers, table.form)
        return cls(choose_words(words), answers, max_words, choose_relations(relations, MAX_RELATIONS))

    def forward(self, data: HeteroData) -> HeteroData:
        if data["word"].num_nodes > self.max_words:
            _set_tree(data, _tree_of(data).pruned(self.max_words))
        # A table of one question. The sample keeps its own edges, so the table needs no tree.
        question = QuestionRecord(0, "", "", tuple(data.answers), words=tuple(data["word"].words))
        question.heads, question.relations = (ROOT,) * len(question.words), ("dep",) * len(question.words)
        question.metric, question.scores = getattr(data, "metric", VQA), getattr(data, "answer_scores", ())
        batcher = Batcher(QuestionTable.read([question], self.max_words), self._vocabulary, targets=True)
        data["word"].token = batcher.tokens(_ROW)
        data.target = batcher.targets(_ROW)
        (data.mentioned_answers,) = batcher.mentioned_answers(_ROW)
        if "names" in data["region"]:
            self._encode_scene(data, batcher)
        return data

    def _encode_scene(self, data: HeteroData, batcher: Batcher) -> None:
        regions, relates, vocabulary = data["region"], data[RELATES], self._vocabulary
        scene = Scene(regions.names, regions.attributes, None, relates.edge_index.numpy(), relates.relations)
        counts = np.array([len(scene.names)])
        packed = pack_scenes([memoryview(encode_scene(scene))], counts)
        tokens, owners = label_tokens(packed, vocabulary)
        data["label"].update({"token": tokens, "num_nodes": len(tokens)})
        data[DESCRIBES].edge_index = torch.stack([torch.arange(len(tokens)), owners])
        data[MATCHES].edge_index = batcher.unknown_matches(_ROW, packed, counts)
        relates.edge_type = relation_edges(packed, vocabulary).edge_type


def _tree_of(data: HeteroData) -> Tree:
    words, edges = data["word"].words, data[DEPENDS]
    heads, relations = [ROOT] * len(words), ["root"] * len(words)
    for (word, head), label, to_head in zip(
        edges.edge_index.t().tolist(), edges.relations, edges.to_head, strict=True
    ):
        if to_head:
            heads[word], relations[word] = head, label
    return Tree(tuple(words), tuple(heads), tuple(relations))
