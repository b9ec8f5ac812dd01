"""The loader beside a bare copy out of LMDB, and evaluation with and without sharing an image's work."""

import argparse
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from dcgcn_preprocess.cache.reader import Cache, FeatureSet
from dcgcn_pyg.cli.command import start_torch
from dcgcn_pyg.data.batching import Batcher, rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary, choose_words
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.training.settings import from_assignment, new_config
from experiments.boxes import Boxes, add_boxes_flag
from experiments.generated_cache import ANSWERS, build_cache
from experiments.measuring import in_turns, spread
from experiments.reporting import RESULTS, markdown_table, publish

IMAGES, REGIONS, QUESTIONS_AN_IMAGE, BATCH_SIZE = 2_048, 36, 5, 64
EVALUATED_QUESTIONS = 320
CPU = torch.device("cpu")


def loading(
    images: FeatureSet, table: QuestionTable, vocabulary: Vocabulary, rounds: int
) -> Iterator[list[str]]:
    batcher = Batcher(table, vocabulary, targets=True)
    row_sets = np.random.default_rng(0).permutation(len(table)).reshape(-1, BATCH_SIZE)
    key_sets = [[image_id.encode() for image_id in batcher.image_ids(rows)] for rows in row_sets]
    buffer = memoryview(bytearray(2 * BATCH_SIZE * len(images.record("0"))))

    def copy() -> None:
        """With no checksum, into memory that is used again: as fast as a copy gets."""
        transaction: Any
        with images.store_of["0"]._begin() as transaction:
            for keys in key_sets:
                end = 0
                for record in map(transaction.get, keys):
                    buffer[end : (end := end + len(record))] = record

    with Loader(images, BATCH_SIZE, CPU, 0) as inline, Loader(images, BATCH_SIZE, CPU, 1) as with_worker:
        rivals = {
            "copying the records out of LMDB": copy,
            "loader, in the training process": lambda: deque(inline.batches(batcher, row_sets), 0),
            "loader, one worker": lambda: deque(with_worker.batches(batcher, row_sets), 0),
        }
        seconds = in_turns(rivals, rounds)
    for name, times in seconds.items():
        yield [name, spread(row_sets.size / times, digits=0), spread(times / next(iter(seconds.values())))]


def evaluating(
    images: FeatureSet, table: QuestionTable, vocabulary: Vocabulary, preset: str, rounds: int
) -> list[str]:
    torch.manual_seed(0)
    settings = new_config([from_assignment(f"preset={preset}")]).model
    model = build_model(settings, len(vocabulary.words), len(vocabulary.answers), images.recipe.width).eval()
    answers: dict[bool, torch.Tensor] = {}

    @torch.no_grad()
    def answer(shared: bool) -> None:
        batcher, row_sets = (
            Batcher(table, vocabulary, share_images=shared),
            rows_by_image(table.images, BATCH_SIZE),
        )
        answers[shared] = torch.cat(
            [model(batch).argmax(dim=1) for batch in loader.batches(batcher, row_sets)]
        )

    with Loader(images, BATCH_SIZE, CPU) as loader:
        seconds = in_turns({"once": lambda: answer(True), "again": lambda: answer(False)}, rounds, 1)
    rates = [spread(len(table) / times, digits=0) for times in seconds.values()]
    equal = f"{(answers[True] == answers[False]).sum()} of {len(table)}"
    return [f"`{preset}`", *rates, spread(seconds["again"] / seconds["once"]), equal]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    start_torch()
    boxes = Boxes(args.boxes)
    with TemporaryDirectory() as folder:
        cache = Cache(build_cache(Path(folder), boxes, [REGIONS] * IMAGES, QUESTIONS_AN_IMAGE * IMAGES))
        images, table = cache.features("default"), QuestionTable.read(cache.split("train"), 14)
        vocabulary = Vocabulary(choose_words(table.tally(table.words)), list(map(str, range(ANSWERS))))
        loads = list(loading(images, table, vocabulary, args.rounds))
        table = table.take(np.arange(EVALUATED_QUESTIONS))
        scores = [evaluating(images, table, vocabulary, preset, args.rounds) for preset in ("small", "paper")]
    publish(
        RESULTS / "data_speed.md",
        "Loading and evaluation",
        f"Synthetic questions and float16 features of {REGIONS} x {images.recipe.width}, on graphs from "
        f"{boxes.description}, from the page cache. Medians of {args.rounds} rounds, with quartiles.",
        markdown_table(["shuffled batches of 64", "questions a second", "time over the copy's"], loads),
        f"Evaluation of {QUESTIONS_AN_IMAGE} questions an image with random weights, in questions a second:",
        markdown_table(
            ["preset", "each image once", "again for each question", "ratio", "equal answers"], scores
        ),
    )


if __name__ == "__main__":
    main()
