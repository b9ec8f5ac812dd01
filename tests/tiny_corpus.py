"""A generated corpus in the official formats, with images and questions of unequal sizes."""

import numpy as np

from dcgcn_pyg.cli.preprocess import main as preprocess
from dcgcn_pyg.demo.synthetic import AskedQuestion, tsv_row, write_vqa_files

WIDTH = 8
IMAGES = {"train": range(1, 12), "val": range(12, 17)}
COLORS = ["red", "green", "blue"]
LONG = "Is the man's very old and very dirty shirt on the small table next to the big window red or not?"


def questions(split):
    """Three for each image."""
    for image_id in IMAGES[split]:
        color, other = COLORS[image_id % 3], COLORS[image_id % 2]
        asked = [
            ("What color is the shirt?", [color] * 8 + [other, "Dark."], "other", "what color is the"),
            (LONG, ["yes" if color == "red" else "no"] * 10, "yes/no", "is the"),
            ("How many?" if image_id % 2 else "Count!", ["two"] * 7 + ["2", "3", "3"], "number", "how many"),
        ]
        for number, fields in enumerate(asked):
            yield AskedQuestion(10 * image_id + number, image_id, *fields)


def build_cache(folder):
    random, cache = np.random.default_rng(0), ["--cache", str(folder / "cache")]
    with (folder / "regions.tsv").open("wb") as tsv:
        for image_id in (*IMAGES["train"], *IMAGES["val"]):
            corners = random.uniform(0, 50, (1 + image_id % 7, 2))
            boxes = np.hstack([corners, corners + random.uniform(10, 50, corners.shape)])
            features = random.normal(np.eye(WIDTH)[image_id % 3] * 3 + 1, 0.3, (len(boxes), WIDTH))
            tsv.write(tsv_row(image_id, (100, 100), boxes, features))
    preprocess(["images", str(folder / "regions.tsv"), *cache])
    for split in IMAGES:
        asked, answered = write_vqa_files(folder, split, questions(split))
        preprocess(["questions", str(asked), "--annotations", str(answered), "--split", split, *cache])
    return folder / "cache"
