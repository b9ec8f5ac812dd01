"""A cache of random features and questions for the speed benchmarks, built by the real command."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dcgcn_pyg.cli.preprocess import main as preprocess
from dcgcn_pyg.demo.synthetic import tsv_row, write_vqa_files
from experiments.boxes import Boxes
from experiments.full_size import generated

ANSWERS = 3_129


def adaptive_counts(images: int) -> list[int]:
    """From 10 to 100 regions and 32 on average, as in the adaptive bottom-up features."""
    above_ten = np.random.default_rng(0).gamma(3, size=images)
    return (10 + 22 * above_ten / above_ten.mean()).round().clip(max=100).astype(int).tolist()


def build_cache(folder: Path, boxes: Boxes, region_counts: Sequence[int], questions: int) -> Path:
    """Its split is `train`, with as many questions for one image as for the next."""
    folder.mkdir(exist_ok=True)
    features, cache = folder / "regions.tsv", ["--cache", str(folder / "cache")]
    values = np.random.default_rng(0).random((1_000, generated.WIDTH), np.float32)
    with features.open("wb") as file:
        for image_id, count in enumerate(region_counts):
            pixels, first = boxes.of_an_image(count) * (generated.PHOTO_SIZE * 2), image_id % 900
            file.write(tsv_row(image_id, generated.PHOTO_SIZE, pixels, values[first : first + count]))
    preprocess(["images", str(features), *cache])
    features.unlink()
    shape = generated.Shape(len(region_counts), len(region_counts), questions, min(questions, 20_000))
    asked, answered = write_vqa_files(folder, "train", generated.questions(shape))
    preprocess(["questions", str(asked), "--annotations", str(answered), "--split", "train", *cache])
    return folder / "cache"
