"""A trained run's answers to a split of a cache."""

from typing import NamedTuple

import numpy as np
import torch

from dcgcn_preprocess.cache.reader import Cache, Split
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.evaluation.predict import batches_by_image, best_answers
from dcgcn_pyg.training.reporter import Reporter
from dcgcn_pyg.training.run import Run

BATCH_SIZES = {"cpu": 64, "cuda": 256}


class Answered(NamedTuple):
    questions: QuestionTable
    answers: list[str]


def answer_split(
    run: Run, cache: Cache, split_name: str, features: str | None, device: torch.device, reporter: Reporter
) -> Answered:
    settings = run.config.data
    split, images = cache.split(split_name), cache.features(features or settings.features)
    run.require_its_features(images)
    _warn_of_mismatch(run, split, reporter)
    table = QuestionTable.read(split, settings.max_words, settings.dropped_relations)
    images.require(table.image_ids(), f"split {split_name!r}")
    model, position = run.best_model()
    when = "part-way through" if position.batches else "from"
    reporter.note(f"{run.folder}: weights {when} epoch {len(position.history) + bool(position.batches)}")

    batcher, size = (
        Batcher(table, run.vocabulary, settings.iou_threshold, training=False),
        BATCH_SIZES[device.type],
    )
    answers = np.zeros(len(table), np.int64)
    with Loader(images, size, device) as loader, reporter.bar("answering", len(table)) as advance:
        for rows, best in best_answers(model.to(device), loader, batcher, batches_by_image(batcher, size)):
            answers[rows] = best.numpy()
            advance(len(rows))
    return Answered(table, [run.vocabulary.answers[answer] for answer in answers])


def _warn_of_mismatch(run: Run, split: Split, reporter: Reporter) -> None:
    trained_on = [
        run.origin.splits[name] for name in run.config.data.train_splits if name in run.origin.splits
    ]
    if any(origin.fingerprint == split.entry.fingerprint for origin in trained_on):
        reporter.note(f"warning: the run was trained on split {split.name!r}, so this score is no test of it")
    parser, parsers = split.entry.parser["name"], sorted({origin.parser["name"] for origin in trained_on})
    if parser not in parsers:
        reporter.note(
            f"warning: {parser} parsed this split, and {' and '.join(parsers)} the run's training questions"
        )
