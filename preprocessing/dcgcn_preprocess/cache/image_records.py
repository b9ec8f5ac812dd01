"""An image as the cache stores it.

Little-endian, in this order: the header, float16 features `[n, width]`, float32 boxes `[n, 4]`, float32 IoU
`[E]`, uint16 sources `[E]` sorted by target, and the uint16 number of edges that each region receives `[n]`.
"""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from dcgcn_preprocess.cache.float16 import to_float16
from dcgcn_preprocess.image_graph import overlaps
from dcgcn_preprocess.records import Regions

_HEADER = struct.Struct("<Q4I")
Allocator = Callable[[tuple[int, int]], np.ndarray]


class ImageHeader(NamedTuple):
    fingerprint: int  # of what the record was made from: the photo's bytes, or a feature file's values
    image_width: int
    image_height: int
    regions: int
    edges: int


class PackedImages(NamedTuple):
    """Images laid end to end, with edges numbered across them and sorted by target."""

    features: np.ndarray  # [R, width] float16
    boxes: np.ndarray  # [R, 4] float32, pixels
    edge_index: np.ndarray  # [2, E] int64
    iou: np.ndarray  # [E] float32
    counts: np.ndarray  # [images] int64: regions of each
    sizes: np.ndarray  # [images, 2] int64: width, height


def encode_image(regions: Regions, fingerprint: int | None = None) -> bytes:
    """The fingerprint defaults to one of the stored values, whatever file format they came in."""
    features = to_float16(regions.features)
    boxes = np.ascontiguousarray(regions.boxes, "<f4")
    if fingerprint is None:
        seed = xxh3_64_intdigest(boxes.tobytes() + b"%d,%d" % regions.size)
        fingerprint = xxh3_64_intdigest(features.data, seed=seed)
    source, target, iou = overlaps(boxes)
    degrees = np.bincount(target, minlength=len(boxes))
    header = _HEADER.pack(fingerprint, *regions.size, len(boxes), len(source))
    arrays = features, boxes, iou.astype("<f4"), source.astype("<u2"), degrees.astype("<u2")
    return b"".join([header, *(array.data for array in arrays)])


def image_header(record: bytes | memoryview) -> ImageHeader:
    return ImageHeader(*_HEADER.unpack_from(record))


def pack_images(records: Sequence[memoryview], width: int, allocate: Allocator | None = None) -> PackedImages:
    """Copy records into one set of arrays. `allocate` supplies the float16 array that takes the features."""
    headers = [_HEADER.unpack_from(record)[1:] for record in records]
    table = np.array(headers, dtype=np.int64)
    counts, edge_counts = table[:, 2].copy(), table[:, 3]
    shape = (int(counts.sum()), width)
    features = allocate(shape) if allocate else np.empty(shape, np.float16)
    feature_bytes, written = features.data.cast("B"), 0
    boxes, iou, sources, degrees = bytearray(), bytearray(), bytearray(), bytearray()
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
        degrees += record[degrees_at:]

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
    )
