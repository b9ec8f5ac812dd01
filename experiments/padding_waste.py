"""How many shapes `static_shapes` uses in an epoch of real questions, and how many rows it wastes."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.questions import read_questions
from dcgcn_preprocess.records import Question
from dcgcn_pyg.cli.preprocess import main as preprocess
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.static_shapes import Sizes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import UNKNOWN, Vocabulary
from dcgcn_pyg.demo.synthetic import tsv_row
from experiments.boxes import Boxes, add_boxes_flag
from experiments.full_size.generated import PHOTO_SIZE
from experiments.generated_cache import adaptive_counts
from experiments.reporting import RESULTS, markdown_table, publish

BATCH_SIZE, MAX_WORDS = 64, 14


def write_regions(path: Path, image_ids: Sequence[str], counts: Sequence[int], boxes: Boxes) -> Path:
    with path.open("wb") as file:
        for image_id, count in zip(image_ids, counts, strict=True):
            pixels = boxes.of_an_image(count) * (PHOTO_SIZE * 2)
            file.write(tsv_row(int(image_id), PHOTO_SIZE, pixels, np.ones((count, 1))))
    return path


def waste(cache: Cache, features: str, table: QuestionTable) -> list[str]:
    batcher = Batcher(table, Vocabulary([UNKNOWN], []))
    order = np.random.default_rng(0).permutation(len(table))
    row_sets = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
    with Loader(cache.features(features), BATCH_SIZE, torch.device("cpu"), 0) as loader:
        shapes = loader.static_shapes(batcher, table.words.counts, BATCH_SIZE)
        real, padded = (
            [Sizes.of(batch) for batch in loader.batches(batcher, row_sets, each)] for each in (None, shapes)
        )
    shares = 1 - np.sum(real, axis=0)[:4] / np.sum(padded, axis=0)[:4]
    return [features, str(len(set(padded))), *(f"{share:.1%}" for share in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="a file of VQA's questions")
    add_boxes_flag(parser)
    args = parser.parse_args()
    boxes, asked = Boxes(args.boxes), read_questions(args.questions).questions
    ids = sorted({question.image_id for question in asked if isinstance(question, Question)})
    sets = {"36": [36] * len(ids), "10-100": adaptive_counts(len(ids))}
    with TemporaryDirectory() as folder:
        where = ["--cache", f"{folder}/cache"]
        for name, counts in sets.items():
            regions = write_regions(Path(folder, "regions.tsv"), ids, counts, boxes)
            preprocess(["images", str(regions), "--features", name, *where])
        preprocess(["questions", str(args.questions), "--split", "train", *where])
        cache = Cache(where[1])
        table = QuestionTable.read(cache.split("train"), MAX_WORDS)
        rows = [waste(cache, name, table) for name in sets]
    publish(
        RESULTS / "padding_waste.md",
        "What static shapes waste",
        "The share of the rows that are padding, "
        f"over an epoch of {len(table):,} questions from VQA v2 in batches of "
        f"{BATCH_SIZE}, on graphs from {boxes.description}.",
        markdown_table(["boxes", "shapes", "words", "regions", "word edges", "region edges"], rows),
    )


if __name__ == "__main__":
    main()
