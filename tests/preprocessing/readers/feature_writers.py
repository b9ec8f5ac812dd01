"""Writes images in each format of region features. A writer returns the files to read."""

import base64
import json
import pickle
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from tests.preprocessing.readers.scratch import write


class Image(NamedTuple):
    number: int
    features: np.ndarray
    boxes: np.ndarray
    width: int
    height: int

    @property
    def stem(self):
        return f"COCO_val2014_{self.number:012}"

    @property
    def fractions(self):
        corners = self.boxes / np.float32([self.width, self.height] * 2)
        return np.hstack([corners, corners[:, 2:] - corners[:, :2]])


def make_images(counts=(3, 3, 3), width=8, seed=0):
    random = np.random.default_rng(seed)
    images = []
    for position, count in enumerate(counts):
        size = random.integers(50, 4000, 2)
        corners = np.sort(random.random((count, 2, 2)), axis=1) * size
        features = random.normal(size=(count, width)).astype(np.float32)
        images.append(
            Image(900 - position, features, corners.reshape(-1, 4).astype(np.float32), *size.tolist())
        )
    return images


def encode(array):
    return base64.b64encode(array.tobytes()).decode()


def write_tsv(path, rows):
    return write(path, "".join("\t".join(map(str, row)) + "\r\n" for row in rows))


def bottom_up_row(image):
    return [
        image.number,
        image.width,
        image.height,
        len(image.boxes),
        encode(image.boxes),
        encode(image.features),
    ]


def bottom_up(folder, images):
    return [write_tsv(folder / "features.tsv.0", map(bottom_up_row, images))]


def lxmert(folder, images):
    def row(image):
        labels = [encode(np.ones(len(image.boxes), kind)) for kind in ("i8", "f4", "i8", "f4")]
        return [image.stem, image.height, image.width, *labels, *bottom_up_row(image)[3:]]

    return [write_tsv(folder / "val2014_obj36.tsv", map(row, images))]


def vinvl(folder, images):
    sizes = ([i.number, json.dumps({"image_h": i.height, "image_w": i.width, "objects": []})] for i in images)
    write_tsv(folder / "predictions.tsv", sizes)
    rows = ([i.number, len(i.boxes), encode(np.hstack([i.features, i.fractions]))] for i in images)
    return [write_tsv(folder / "features.tsv", rows)]


def oscar(folder, images):
    def row(image):
        features = encode(np.hstack([image.features, image.fractions]))
        return [image.number, json.dumps({"num_boxes": len(image.boxes), "features": features})]

    write_tsv(
        folder / "val.hw.tsv",
        ([i.number, json.dumps([{"height": i.height, "width": i.width}])] for i in images),
    )
    return [write_tsv(folder / "val.feature.tsv", map(row, images))]


def npz(arrays, folder, images):
    paths = [folder / f"{image.stem}.jpg.npz" for image in images]
    for path, image in zip(paths, images, strict=True):
        np.savez_compressed(path, **arrays(image))
    return paths


def ban(folder, images, adaptive=True):
    h5py = pytest.importorskip("h5py")
    join = np.concatenate if adaptive else np.stack
    with h5py.File(folder / "val.hdf5", "w") as file:
        file["image_features"] = join([image.features for image in images])
        file["image_bb"] = join([image.boxes for image in images])
        file["spatial_features"] = join([image.fractions for image in images])
        if adaptive:
            ends = np.cumsum([0] + [len(image.boxes) for image in images])
            file["pos_boxes"] = np.stack([ends[:-1], ends[1:]], axis=1).astype(np.int32)
    rows = {image.number: row for row, image in reversed(list(enumerate(images)))}
    write(folder / ("imgids" if adaptive else "") / "val_imgid2idx.pkl", pickle.dumps(rows, protocol=0))
    return [folder / "val.hdf5"]


def mmf(folder, images):
    for image in images:
        np.save(folder / f"{image.stem}.npy", image.features)
        info = {
            "bbox": image.boxes,
            "num_boxes": 1,
            "image_width": image.width,
            "image_height": np.int64(image.height),
        }
        np.save(folder / f"{image.stem}_info.npy", info)
    return [folder / f"{image.stem}.npy" for image in images]


WRITERS = {
    "bottom-up": bottom_up,
    "lxmert": lxmert,
    "vinvl": vinvl,
    "oscar": oscar,
    "openvqa": partial(
        npz, lambda i: {"x": i.features.T, "bbox": i.boxes, "image_w": i.width, "image_h": i.height}
    ),
    "gqa": partial(npz, lambda i: {"x": i.features, "bbox": i.boxes, "width": i.width, "height": i.height}),
    "bottom-up-pytorch": partial(
        npz, lambda i: {"x": i.features, "bbox": i.boxes, "image_w": i.width, "image_h": i.height, "info": {}}
    ),
    "rosita": partial(
        npz, lambda i: {"x": i.features, "boxes": i.boxes, "image_w": i.width, "image_h": i.height}
    ),
    "ban-adaptive": ban,
    "ban-fixed": partial(ban, adaptive=False),
    "mmf": mmf,
}
