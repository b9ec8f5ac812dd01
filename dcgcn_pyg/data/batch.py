"""What a model takes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from dcgcn_preprocess.cache.scenes import PackedScenes, encode_scene, pack_scenes
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL
from dcgcn_preprocess.records.scene import Scene
from dcgcn_preprocess.records.tree import EDGE_TYPES, ROOT, edge_type
from dcgcn_pyg.data.grounding import GroundedWords, grounded_words
from dcgcn_pyg.nn.layout import Layout, StaticLayout, row_ranges, to_device

DEFAULT_GRAPH = "pruned"
OVERLAPS = ("region", "overlaps", "region")
RELATES = ("region", "relates", "region")
DEPENDS = ("word", "depends", "word")
DESCRIBES = ("label", "describes", "region")
MATCHES = ("word", "matches", "region")
_SAMPLE_KEYS = {"question_ids": "question_id", "texts": "question", "fields": "fields_json"}


class Edges(NamedTuple):
    edge_index: Tensor | None  # [2, E]
    edge_type: Tensor | None = None  # [E]
    edge_attr: Tensor | None = None  # [E, k]


class StaticSizes(NamedTuple):
    """Of a batch that was padded to a static shape."""

    counts: Tensor  # [2, questions]: words, then regions
    is_real: Tensor  # [questions]
    most_words: int
    most_regions: int


@dataclass(kw_only=True, eq=False)
class VQABatch:
    """What a model's `forward` gets: questions and their images, without padding.

    The `W` words of all questions are concatenated, and so are the `R` regions of their images. Each question
    has its own copy of its image, unless the model sets `shares_images`. Edges run from row 0 to row 1, and
    are sorted by target.

    Attributes:
        num_questions: The number of questions.
        question_ids: Each question's id.
        tokens: `[W]`: the words' ids. Every unknown word has the id 0.
        words: The `Layout` of the words.
        word_edges, word_edge_type: `[2, Ew]` and `[Ew]`: each dependency in both directions, and the position
            of its label in `VQABatch.WORD_EDGE_TYPES`.
        features: `[R, width]`, standardised if `data.standardize` is set. For scene graphs alone, the width
            is 0.
        boxes: `[R, 4]`, as x1, y1, x2, y2 in pixels.
        image_sizes: `[images, 2]`: each image's width and height.
        region_edges, region_edge_type, region_edge_attr: `[2, E]`, `[E]` and `[E, k]`: the graph that
            `image_graph` chooses. Each is None if that graph lacks it.
        labels, label_region: `[A]`: the word ids of the regions' names and attributes, and the region of
            each. They are None without names.
        unknown_matches: `[2, M]`: pairs of an unknown word and a region that has the same word in a label.
        region_pairs, pair_of_edge: See `paired`.
        scenes: The regions' names, attributes, scores and relations as text: a `PackedScenes`, or None.
        grounding: The joint encoder's states and the detector's matches, as `GroundedWords`. It is None
            unless the model sets `reads_grounding`.
        image_graph: The name of the graph in `region_edges`. The edges of `relations` are those of `scenes`,
            in a stable sort by target.
    """

    WORD_EDGE_TYPES: ClassVar[tuple[str, ...]] = EDGE_TYPES

    tokens: Tensor  # [W]
    word_edges: Tensor  # [2, Ew]
    word_edge_type: Tensor | None  # [Ew]: positions in WORD_EDGE_TYPES
    features: Tensor  # [R, width]
    boxes: Tensor  # [R, 4]: x1, y1, x2, y2 in pixels
    image_sizes: Tensor  # [images, 2]: width, height
    region_edges: Tensor | None  # [2, E]
    region_edge_type: Tensor | None = None  # [E]
    region_edge_attr: Tensor | None = None  # [E, k]
    labels: Tensor | None = None  # [A]: word ids of the regions' names and attributes
    label_region: Tensor | None = None  # [A]
    unknown_matches: Tensor | None = None  # [2, M]: an unknown word's row, and a region with it in a label
    target: Tensor | None = None  # [questions, answers]
    relations: Edges | None = None  # the scenes' own, until the image graph is chosen
    scenes: PackedScenes | None = None  # their texts, on the host
    region_pairs: Tensor | None = None  # [2, P]: from `paired`
    pair_of_edge: Tensor | None = None  # [2 * E]
    static: StaticSizes | None = None
    grounding: GroundedWords | None = None
    read_column: Callable[[str], list[Any]] | None = None  # such as "texts", only once a model asks for it
    unpadded: "VQABatch | None" = None  # beside `static`, on the host
    # Sizes stay on the host, so that nothing waits for a GPU to learn them.
    word_counts: np.ndarray  # [questions]
    region_counts: np.ndarray  # [images]
    image_of_question: np.ndarray | None = None  # [questions], where they share images
    image_graph: str = DEFAULT_GRAPH  # which graph `region_edges` holds
    is_standardized: bool = False

    @classmethod
    def from_pyg(cls, data: HeteroData, grounding: bool = False) -> "VQABatch":
        """From a sample of `VQADataset` that went through `Encode`, or PyG's batch of them."""
        regions, words = data["region"], data["word"]
        if "token" not in words:
            raise ValueError("the samples have no token ids: give VQADataset a transform from Encode.fit")
        region_counts, word_counts = (
            np.array(store.ptr.diff().tolist() if "ptr" in store else [store.num_nodes])
            for store in (regions, words)
        )
        # Samples made by hand may lack labels and sizes, and a transform may have added or reordered edges.
        overlaps, depends = data[OVERLAPS].edge_index, data[DEPENDS].edge_index
        order, labels = depends[1].argsort(stable=True), data[DEPENDS].get("relations", [])
        types = [edge_type(label) for label in (chain(*labels) if "ptr" in words else labels)]
        if "image_size" in data:
            sizes = torch.as_tensor(data.image_size, device=order.device).view(-1, 2)
        else:
            sizes = torch.stack([own[:, 2:].amax(dim=0) for own in regions.box.split(region_counts.tolist())])
        scene = {}
        if DESCRIBES in data.edge_types:
            relates = data[RELATES]
            attr = relates.edge_attr if relates.edge_attr.numel() else None
            scene = {
                "labels": data["label"].token,
                "label_region": data[DESCRIBES].edge_index[1],
                "unknown_matches": data[MATCHES].edge_index,
                "relations": Edges(relates.edge_index, relates.edge_type, attr),
                "scenes": _scenes_of_samples(data) if "names" in regions else None,
            }
        written = {name: data[key] for name, key in _SAMPLE_KEYS.items() if key in data}
        written |= {"word_texts": words.words} if "words" in words else {}
        return cls(
            **scene,
            read_column=partial(_column_of_samples, written, "ptr" in words),
            tokens=words.token,
            word_edges=depends[:, order],
            word_edge_type=order.new_tensor(types)[order] if len(types) == len(order) else None,
            word_counts=word_counts,
            features=regions.x,
            boxes=regions.box,
            region_edges=overlaps[:, overlaps[1].argsort(stable=True)],
            region_counts=region_counts,
            image_sizes=sizes,
            target=getattr(data, "target", None),
            grounding=_grounding_of_samples(data, word_counts) if grounding else None,
        )

    @property
    def num_questions(self) -> int:
        return len(self.word_counts)

    @cached_property
    def question_ids(self) -> list[int | str]:
        return self._column("question_ids", self.num_questions)

    @cached_property
    def texts(self) -> list[str]:
        """Each question's text."""
        return self._column("texts", self.num_questions)

    @cached_property
    def fields(self) -> list[dict[str, str]]:
        """For each question, a dict of the other fields in its file, as text. It is empty in
        `Predictor.ask`.
        """
        return self._column("fields", self.num_questions)

    @cached_property
    def word_texts(self) -> list[str]:
        """`[W]`: the words that `tokens` stand for, in lower case, also those that training never saw."""
        return self._column("word_texts", len(self.tokens))

    def _column(self, name: str, length: int) -> list[Any]:
        """Blank questions and their words repeat the last real one, so that looking them up cannot fail."""
        if self.read_column is None:
            raise ValueError(f"the batch has no {name}, since it was made without read_column")
        values = self.read_column(name)
        return values + values[-1:] * (length - len(values))

    @property
    def word_batch(self) -> Tensor:
        """`[W]`: each word's question."""
        return self.words.batch

    @property
    def region_batch(self) -> Tensor:
        """`[R]`: each region's question. Where images are shared, that is after `per_question`."""
        return self.regions.batch

    @cached_property
    def words(self) -> Layout:
        if self.static:
            return StaticLayout(self.word_counts, self.static.counts[0], self.static.most_words, "words")
        return Layout(self.word_counts, self.tokens.device, "words")

    @cached_property
    def images(self) -> Layout:
        """The `Layout` of `features` and `boxes`. It differs from `regions` only if the model sets
        `shares_images`.
        """
        if self.static:
            return StaticLayout(
                self.region_counts, self.static.counts[1], self.static.most_regions, "regions"
            )
        return Layout(self.region_counts, self.tokens.device, "regions")

    @cached_property
    def regions(self) -> Layout:
        """The `Layout` of each question's regions."""
        if self.image_of_question is None:
            return self.images
        return Layout(self.region_counts[self.image_of_question], self.tokens.device, "regions")

    def per_question(self, x: Tensor) -> Tensor:
        """With `shares_images`, give each question a copy of its image's rows of `x`."""
        return x if self.image_of_question is None else x.index_select(0, self._copied_rows)

    @cached_property
    def _copied_rows(self) -> Tensor:
        rows = row_ranges(self.images.starts[self.image_of_question], self.regions.counts)
        return to_device(rows, self.tokens.device)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return a NumPy array as a tensor on the batch's device, without waiting for a GPU."""
        return to_device(array, self.tokens.device)

    def region_inputs(self, embedding: nn.Module) -> Tensor:
        """Return `features`, or `summed_labels(embedding)` if the images have no features."""
        return self.features if self.features.size(1) else self.summed_labels(embedding)

    def summed_labels(self, embedding: Callable[[Tensor], Tensor]) -> Tensor:
        """`[R, width]`: for each region, the sum of the word vectors of its name and attributes."""
        none = self.tokens[:0]
        labels, regions = (none if each is None else each for each in (self.labels, self.label_region))
        vectors = embedding(labels)
        return vectors.new_zeros(len(self.boxes), vectors.size(1)).index_add_(0, regions, vectors)

    def paired(self) -> "VQABatch":
        """With `region_pairs`: one edge each way between any two regions that the image graph joins.

        `pair_of_edge` has the pair that runs along each edge, and then the pair that runs against each.
        """
        if self.region_pairs is not None:
            return self
        edges = np.empty((2, 0), np.int64) if self.region_edges is None else self.region_edges.cpu().numpy()
        sources, targets = np.concatenate([edges, edges[::-1]], axis=1)
        keys, pair_of_edge = np.unique(targets * len(self.boxes) + sources, return_inverse=True)
        pairs, device = np.stack(np.divmod(keys, max(len(self.boxes), 1))[::-1]), self.boxes.device
        return replace(
            self, region_pairs=to_device(pairs, device), pair_of_edge=to_device(pair_of_edge, device)
        )

    def pair_labels(self, num_relations: int, edge_attr_width: int) -> dict[str, Tensor | None]:
        """Return the keywords with which `GuidedConv` reads the image graph's edges on `region_pairs`.

        Each edge labels the pair that runs along it, and with types and features of its own the pair that
        runs against it. So build the layer with twice `num_relations` and twice `edge_attr_width`.
        """
        labels = {"label_edge": self.pair_of_edge}
        if num_relations:
            types = self.tokens[:0] if self.region_edge_type is None else self.region_edge_type
            labels["edge_type"] = torch.cat([types, types + num_relations])
        if edge_attr_width:
            attr = self.region_edge_attr
            attr = self.boxes.new_zeros(0, edge_attr_width) if attr is None else attr
            labels["edge_attr"] = torch.block_diag(attr, attr)
        return labels

    def without_empty_images(self) -> "VQABatch":
        """An image with no regions gets one blank region, since attention needs something to attend to."""
        if not (is_empty := self.region_counts == 0).any():
            return self
        device, rows = self.boxes.device, len(self.boxes) + is_empty.sum()
        places = np.arange(len(self.boxes)) + is_empty.cumsum().repeat(self.region_counts)
        moved = to_device(places, device)
        changes: dict = {
            name: old.new_zeros(rows, old.size(1)).index_copy_(0, moved, old)
            for name, old in (("features", self.features), ("boxes", self.boxes))
        }
        for name in ("region_edges", "label_region", "region_pairs"):
            changes[name] = None if getattr(self, name) is None else moved[getattr(self, name)]
        if (matches := self.unknown_matches) is not None:
            changes["unknown_matches"] = torch.stack([matches[0], moved[matches[1]]])
        if self.relations and self.relations.edge_index is not None:
            changes["relations"] = self.relations._replace(edge_index=moved[self.relations.edge_index])
        if scenes := self.scenes:
            label_counts = np.zeros(rows, np.int64)
            label_counts[places] = scenes.label_counts
            scores = np.full(rows, np.nan, np.float32)
            scores[places] = scenes.scores
            changes["scenes"] = scenes._replace(
                label_counts=label_counts, scores=scores, edge_index=places[scenes.edge_index]
            )
        return replace(self, region_counts=self.region_counts + is_empty, **changes)

    def without_images(self) -> "VQABatch":
        """Each question gets the same image: one region, with zeros for its features and box, and no edge."""
        count, none = self.num_questions, self.tokens[:0]
        no_edges, static, grounding = none.view(2, 0), self.static, self.grounding
        if static:
            counts = torch.stack([static.counts[0], torch.ones_like(static.counts[1])])
            static = static._replace(counts=counts, most_regions=1)
        if grounding:  # A joint encoder has seen the image.
            grounding = grounding._replace(
                states=torch.zeros_like(grounding.states),
                summaries=torch.zeros_like(grounding.summaries),
                match_edges=no_edges,
                matches=grounding.matches[:0],
                answers=[()] * count,
            )
        return replace(
            self,
            features=self.features.new_zeros(count, self.features.size(1)),
            boxes=self.boxes.new_zeros(count, 4),
            image_sizes=self.image_sizes.new_ones(count, 2),
            region_counts=np.ones(count, np.int64),
            image_of_question=None,
            region_edges=None if self.region_edges is None else no_edges,
            region_edge_type=none,
            region_edge_attr=None if self.region_edge_attr is None else self.region_edge_attr[:0],
            region_pairs=no_edges,
            pair_of_edge=none,
            labels=none,
            label_region=none,
            unknown_matches=no_edges,
            relations=None,
            scenes=None,
            unpadded=None,
            static=static,
            grounding=grounding,
        )

    def to(self, device: torch.device | str) -> "VQABatch":
        # A copy to the host must be over before anyone reads it.
        to_gpu = torch.device(device).type == "cuda"
        return self.with_tensors(lambda tensor: tensor.to(device, non_blocking=to_gpu))

    def pin_memory(self) -> "VQABatch":
        return self.with_tensors(Tensor.pin_memory)

    def tensors(self) -> dict[str, Tensor]:
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        for part in (self.relations, self.static, self.grounding):
            found |= part._asdict() if part else {}
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "VQABatch":
        def changed(value: Any) -> Any:
            if isinstance(value, Edges | StaticSizes | GroundedWords):
                return type(value)(*map(changed, value))
            return change(value) if isinstance(value, Tensor) else value

        return replace(self, **{field.name: changed(getattr(self, field.name)) for field in fields(self)})


def _scenes_of_samples(data: HeteroData) -> PackedScenes:
    """As one scene, since PyG has numbered the regions across the samples already."""
    regions, relates = data["region"], data[RELATES]
    names, attributes, relations = (
        list(chain(*each)) if "ptr" in regions else each
        for each in (regions.names, regions.attributes, relates.relations)
    )
    scene = Scene(names, attributes, None, relates.edge_index.cpu().numpy(), relations)
    return pack_scenes([memoryview(encode_scene(scene))], np.array([len(names)]))


def _grounding_of_samples(data: HeteroData, word_counts: np.ndarray) -> GroundedWords:
    def of_each(value: Any) -> list[Any]:
        return value if "ptr" in data["word"] else [value]

    words = list(chain(*of_each(data["word"].words)))
    starts = (word_counts.cumsum() - word_counts).repeat(word_counts)
    heads = np.full(len(words), ROOT)
    labels = ["root"] * len(words)
    tree = data[DEPENDS]
    edges = zip(
        tree.edge_index.T.tolist(), chain(*of_each(tree.relations)), tree.to_head.tolist(), strict=True
    )
    for (word, head), label, to_head in edges:
        if to_head:
            heads[word] = head - starts[word]
            labels[word] = label
    is_symbol = np.array([label == SYMBOL for label in labels])
    stored = of_each(data.grounding) if "grounding" in data else None
    if stored and sum(len(each.states) for each in stored) != (~is_symbol).sum():
        raise ValueError("this model reads whole questions: give Encode no max_words")
    relations = np.array(list(map(edge_type, labels)))
    found = grounded_words(
        stored, words, word_counts, heads, relations, is_symbol, of_each(data.mentioned_answers)
    )
    device = tree.edge_index.device
    return GroundedWords._make(each.to(device) if isinstance(each, Tensor) else each for each in found)


def _column_of_samples(written: dict[str, Any], is_batch: bool, name: str) -> list[Any]:
    if name not in written:
        raise ValueError(f"the batch has no {name}, since its samples lack what VQADataset's have")
    values = written[name] if is_batch else [written[name]]
    if name == "word_texts":
        return list(chain(*values))
    if name == "fields":
        return list(map(json.loads, values))
    return values.tolist() if isinstance(values, Tensor) else list(values)
