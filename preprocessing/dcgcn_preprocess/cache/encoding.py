"""How the cache stores a question and an image.

A question is a JSON object without its empty fields. Its key is its position in the split, in nine digits.

An image's key is its id in UTF-8. With `n` regions and `E` edges, its value is these little-endian arrays: a
uint64 fingerprint; uint32 width, height, `n` and `E`; float16 features `[n, width]`; float32 boxes `[n, 4]`;
float32 IoU `[E]`; uint16 sources `[E]`, sorted by target; and the uint16 number of edges that each region
receives `[n]`. Its scene follows, if it has one. Every overlapping pair has an edge each way, and a run
applies its own threshold.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.cache.rounding import rounded_regions
from dcgcn_preprocess.cache.scenes import (
    PackedScenes,
    decode_scene,
    encode_scene,
    pack_scenes,
    repeated_edges,
)
from dcgcn_preprocess.graphs.overlap import overlaps
from dcgcn_preprocess.records import Regions
from dcgcn_preprocess.records.tree import Tree


class QuestionRecord(msgspec.Struct, omit_defaults=True, gc=False):
    question_id: int | str
    image_id: str
    text: str
    answers: tuple[str, ...] = ()
    consensus: str | None = None
    answer_type: str | None = None
    question_type: str | None = None
    choices: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    heads: tuple[int, ...] = ()
    relations: tuple[str, ...] = ()
    # These need format 2.
    extra_fields: dict[str, str] | None = None
    scores: tuple[float, ...] = ()  # what each of the answers earns, where the file says so
    metric: str | None = None  # Not stored: a split gives its own to each question that it reads.

    @property
    def tree(self) -> Tree:
        return Tree(self.words, self.heads, self.relations)


encode_question = msgspec.json.Encoder().encode
decode_question = msgspec.json.Decoder(QuestionRecord).decode


def question_key(position: int) -> bytes:
    """Zero-padded, so that LMDB's order is the file's."""
    return b"%09d" % position


_HEADER = struct.Struct("<Q4I")
Allocator = Callable[[tuple[int, int]], np.ndarray]


class ImageSummary(NamedTuple):
    fingerprint: int  # of what the record was made from: the photo's bytes, or a feature file's values
    regions: int
    edges: int
    scene_fingerprint: int = 0  # 0 without a scene
    relations: int = 0
    edge_attr_width: int = 0

    @property
    def content(self) -> int:
        return self.fingerprint ^ self.scene_fingerprint


class PackedImages(NamedTuple):
    """Images laid end to end, with edges numbered across them and sorted by target."""

    features: np.ndarray  # [R, width] float16
    boxes: np.ndarray  # [R, 4] float32, pixels
    edge_index: np.ndarray  # [2, E] int64
    iou: np.ndarray  # [E] float32
    counts: np.ndarray  # [images] int64: regions of each
    sizes: np.ndarray  # [images, 2] int64: width, height
    scenes: PackedScenes | None = None  # None if no image has one

    @classmethod
    def of(cls, regions: Regions) -> "PackedImages":
        """One image, with the values that a cache would give back for it."""
        rounded = rounded_regions(regions)
        source, target, iou = overlaps(rounded.boxes)
        return cls(
            features=rounded.features.copy(),
            boxes=rounded.boxes.copy(),
            edge_index=np.array([source, target], np.int64),
            iou=iou,
            counts=np.array([len(rounded.boxes)], np.int64),
            sizes=np.array([rounded.size], np.int64),
            scenes=PackedScenes.of(rounded.scene) if rounded.scene else None,
        )

    def repeated(self, times: int) -> "PackedImages":
        """These images so many times over, in new arrays."""
        return PackedImages(
            features=np.tile(self.features, (times, 1)),
            boxes=np.tile(self.boxes, (times, 1)),
            edge_index=repeated_edges(self.edge_index, len(self.boxes), times),
            iou=np.tile(self.iou, times),
            counts=np.tile(self.counts, times),
            sizes=np.tile(self.sizes, (times, 1)),
            scenes=self.scenes.repeated(times) if self.scenes else None,
        )

    def unpacked(self, image_id: str, place: str) -> Regions:
        """The regions of the only image."""
        ((width, height),) = self.sizes.tolist()
        scene = self.scenes.unpacked() if self.scenes else None
        return Regions(image_id, self.features, self.boxes, (width, height), place, scene)


def encode_image(regions: Regions, fingerprint: int | None = None) -> bytes:
    """The fingerprint defaults to one of the stored values, whatever file format they came in."""
    rounded = rounded_regions(regions)
    features, boxes = rounded.features, rounded.boxes
    if fingerprint is None:
        seed = xxh3_64_intdigest(boxes.tobytes() + b"%d,%d" % regions.size)
        fingerprint = xxh3_64_intdigest(features.data, seed=seed)
    source, target, iou = overlaps(boxes)
    degrees = np.bincount(target, minlength=len(boxes))
    header = _HEADER.pack(fingerprint, *regions.size, len(boxes), len(source))
    arrays = features, boxes, iou.astype("<f4"), source.astype("<u2"), degrees.astype("<u2")
    scene = encode_scene(regions.scene) if regions.scene else b""
    return b"".join([header, *(array.data for array in arrays), scene])


def image_summary(record: bytes | memoryview, width: int) -> ImageSummary:
    fingerprint, _, _, regions, edges = _HEADER.unpack_from(record)
    if not (part := _scene_part(record, width)):
        return ImageSummary(fingerprint, regions, edges)
    scene = decode_scene(part)
    return ImageSummary(
        fingerprint, regions, edges, xxh3_64_intdigest(part), scene.relations, scene.edge_attr_width
    )


def _scene_part(record: bytes | memoryview, width: int) -> memoryview:
    *_, regions, edges = _HEADER.unpack_from(record)
    return memoryview(record)[_HEADER.size + (2 * width + 18) * regions + 6 * edges :]


def decode_image(record: memoryview, width: int, image_id: str, place: str) -> Regions:
    return pack_images([record], width).unpacked(image_id, place)


def pack_images(records: Sequence[memoryview], width: int, allocate: Allocator | None = None) -> PackedImages:
    """Copy records into one set of arrays. `allocate` supplies the float16 array that takes the features."""
    headers = [_HEADER.unpack_from(record)[1:] for record in records]
    table = np.array(headers, dtype=np.int64)
    counts, edge_counts = table[:, 2].copy(), table[:, 3]
    shape = (int(counts.sum()), width)
    features = allocate(shape) if allocate else np.empty(shape, np.float16)
    feature_bytes, written = features.reshape(-1).view(np.uint8).data, 0
    boxes, iou, sources, degrees = bytearray(), bytearray(), bytearray(), bytearray()
    scenes = []
    for record, (_, _, regions, edges) in zip(records, headers, strict=True):
        length = 2 * regions * width
        boxes_at = _HEADER.size + length
        iou_at = boxes_at + 16 * regions
        sources_at = iou_at + 4 * edges
        degrees_at = sources_at + 2 * edges
        feature_bytes[written : written + length] = record[_HEADER.size : boxes_at]
        written += length
        boxes += record[boxes_at:iou_at]
        iou += record[iou_at:sources_at]
        sources += record[sources_at:degrees_at]
        degrees += record[degrees_at : degrees_at + 2 * regions]
        scenes.append(record[degrees_at + 2 * regions :])

    edge_index = np.empty((2, len(sources) // 2), np.int64)
    np.add(np.frombuffer(sources, "<u2"), (counts.cumsum() - counts).repeat(edge_counts), out=edge_index[0])
    edge_index[1] = np.arange(shape[0]).repeat(np.frombuffer(degrees, "<u2"))
    return PackedImages(
        features,
        np.frombuffer(boxes, "<f4").reshape(-1, 4),
        edge_index,
        np.frombuffer(iou, "<f4"),
        counts,
        table[:, :2].copy(),
        pack_scenes(scenes, counts) if any(scenes) else None,
    )
