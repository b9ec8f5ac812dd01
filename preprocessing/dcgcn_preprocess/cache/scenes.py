"""How the cache stores a scene: MessagePack, after the rest of its image's record. It needs format 2."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.records.scene import Scene


class SceneRecord(msgspec.Struct, array_like=True, gc=False):
    """Arrays are little-endian. A label or a relation is its position in `texts`."""

    texts: list[str]
    label_counts: bytes  # uint32 [n]
    labels: bytes  # uint32: each region's name, then its attributes
    scores: bytes  # float32 [n]
    edges: bytes  # uint32 [E, 3]: subject, object, relation
    edge_attr: bytes  # float32 [E, k]

    @property
    def relations(self) -> int:
        return len(self.edges) // 12

    @property
    def edge_attr_width(self) -> int:
        return len(self.edge_attr) // 4 // max(self.relations, 1)


decode_scene = msgspec.msgpack.Decoder(SceneRecord).decode


class PackedScenes(NamedTuple):
    """The scenes of a batch's `R` regions, in NumPy arrays. It is `batch.scenes`.

    Attributes:
        texts: The distinct names, attributes and relations. A region without a name has an empty one.
        labels: `[A]`: each region's name and then its attributes, as places in `texts`.
        label_counts: `[R]`: how many of those each region has.
        scores: `[R]`: the detector's scores, or NaN where there is none.
        edge_index: `[2, E]`: each relation's subject and object, in the order of the files.
        relations: `[E]`: places in `texts`.
        edge_attr: `[E, k]`.
    """

    texts: list[str]
    labels: np.ndarray
    label_counts: np.ndarray
    scores: np.ndarray
    edge_index: np.ndarray
    relations: np.ndarray
    edge_attr: np.ndarray

    @classmethod
    def of(cls, scene: Scene) -> "PackedScenes":
        """One scene as the cache keeps it: with single spaces in its texts, and no blank attributes."""
        numbers: dict[str, int] = {}

        def numbered(texts: Iterable[str]) -> np.ndarray:
            tidied = (" ".join(text.split()) for text in texts)
            return np.array([numbers.setdefault(text, len(numbers)) for text in tidied], np.int64)

        attributes = scene.attributes or [()] * len(scene.names)
        labels_by_region = [
            [name, *filter(str.strip, own)] for name, own in zip(scene.names, attributes, strict=True)
        ]
        labels = numbered(chain.from_iterable(labels_by_region))
        relations = numbered(scene.relations)
        scores = np.full(len(scene.names), np.nan) if scene.scores is None else scene.scores
        edge_attr = scene.edge_attr
        if edge_attr is None or not len(relations):
            edge_attr = np.empty((len(relations), 0))
        return cls(
            texts=list(numbers),
            labels=labels,
            label_counts=np.array(list(map(len, labels_by_region)), np.int64),
            scores=np.array(scores, "<f4"),
            edge_index=np.array(scene.edge_index, np.int64, order="C"),
            relations=relations,
            edge_attr=np.array(edge_attr, "<f4", order="C"),
        )

    def repeated(self, times: int) -> "PackedScenes":
        """These scenes so many times over, in new arrays."""
        return PackedScenes(
            texts=list(self.texts),
            labels=np.tile(self.labels, times),
            label_counts=np.tile(self.label_counts, times),
            scores=np.tile(self.scores, times),
            edge_index=repeated_edges(self.edge_index, len(self.label_counts), times),
            relations=np.tile(self.relations, times),
            edge_attr=np.tile(self.edge_attr, (times, 1)),
        )

    def unpacked(self) -> Scene:
        texts, ends = (
            [self.texts[label] for label in self.labels.tolist()],
            self.label_counts.cumsum().tolist(),
        )
        own = [texts[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        return Scene(
            [labels[0] for labels in own],
            [labels[1:] for labels in own],
            self.scores,
            self.edge_index,
            [self.texts[relation] for relation in self.relations.tolist()],
            self.edge_attr,
        )


def repeated_edges(edge_index: np.ndarray, num_regions: int, times: int) -> np.ndarray:
    """`[2, times * E]`: the edges of copies of a graph, with regions numbered across the copies."""
    first_regions = np.arange(times) * num_regions
    return np.tile(edge_index, times) + first_regions.repeat(edge_index.shape[1])


def encode_scene(scene: Scene) -> bytes:
    packed = PackedScenes.of(scene)
    record = SceneRecord(
        texts=packed.texts,
        label_counts=packed.label_counts.astype("<u4").tobytes(),
        labels=packed.labels.astype("<u4").tobytes(),
        scores=packed.scores.tobytes(),
        edges=np.vstack([packed.edge_index, packed.relations]).T.astype("<u4").tobytes(),
        edge_attr=packed.edge_attr.tobytes(),
    )
    return msgspec.msgpack.encode(record)


def pack_scenes(parts: Sequence[memoryview], counts: np.ndarray) -> PackedScenes:
    """`counts` has each image's regions. An empty part is an image whose regions have no names."""
    records = [
        decode_scene(part or encode_scene(Scene([""] * count)))
        for part, count in zip(parts, counts.tolist(), strict=True)
    ]
    widths = {record.edge_attr_width for record in records if record.edges} or {0}
    if len(widths) > 1:
        raise InputError("edge_attr", "differs in width between images", "Give all images the same.")
    numbers: dict[str, int] = {}
    renumbered = np.array(
        [numbers.setdefault(text, len(numbers)) for record in records for text in record.texts], np.int64
    )
    texts, labels, relations = np.array(
        [(len(record.texts), len(record.labels) // 4, record.relations) for record in records]
    ).T

    def joined(field: str, dtype: str) -> np.ndarray:
        return np.frombuffer(bytearray().join([getattr(record, field) for record in records]), dtype)

    first_texts, edges = texts.cumsum() - texts, joined("edges", "<u4").reshape(-1, 3).T
    return PackedScenes(
        list(numbers),
        renumbered[joined("labels", "<u4") + first_texts.repeat(labels)],
        joined("label_counts", "<u4").astype(np.int64),
        joined("scores", "<f4"),
        np.ascontiguousarray(edges[:2] + (counts.cumsum() - counts).repeat(relations)),
        renumbered[edges[2] + first_texts.repeat(relations)],
        joined("edge_attr", "<f4").reshape(edges.shape[1], *widths),
    )
