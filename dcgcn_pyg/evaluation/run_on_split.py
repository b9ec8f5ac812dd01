"""A trained run's answers to a split of a cache."""

import sys

import numpy as np
import torch

from dcgcn_preprocess.cache.reader import Cache, Split
from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.evaluation.predict import answer_logits, batches_by_image
from dcgcn_pyg.evaluation.sheet import Sheet
from dcgcn_pyg.training.reporter import Reporter
from dcgcn_pyg.training.run import Run

BATCH_SIZES = {"cpu": 64, "cuda": 256}


def answer_split(
    run: Run,
    cache: Cache,
    split_name: str,
    device: torch.device,
    reporter: Reporter,
    features: str | None = None,
    multiple_choice: bool = False,
) -> Sheet:
    settings = run.config.data
    split, images = cache.split(split_name), cache.features(features or settings.features)
    run.require_its_features(images)
    _warn_of_mismatch(run, split, reporter)
    choices = _choices(split, cache) if multiple_choice else None
    table = QuestionTable.read(split, settings.max_words, settings.dropped_relations)
    images.require(table.image_ids(), f"split {split_name!r}")
    model, position = run.best_model()
    when = "part-way through" if position.batches else "from"
    reporter.note(f"{run.folder}: weights {when} epoch {len(position.history) + bool(position.batches)}")

    batcher = Batcher(table, run.vocabulary, settings.iou_threshold, training=False)
    size, answers = BATCH_SIZES[device.type], np.empty(len(table), object)
    with Loader(images, size, device) as loader, reporter.bar("answering", len(table)) as advance:
        for rows, logits in answer_logits(model.to(device), loader, batcher, batches_by_image(batcher, size)):
            if choices:
                scored = zip(rows, logits.cpu().numpy(), strict=True)
                answers[rows] = [_best_choice(choices[row], scores, run.vocabulary) for row, scores in scored]
            else:
                answers[rows] = [run.vocabulary.answers[best] for best in logits.argmax(dim=1).tolist()]
            advance(len(rows))
    return table.sheet(answers.tolist())


def _choices(split: Split, cache: Cache) -> list[tuple[str, ...]]:
    choices = [tuple(map(sys.intern, record.choices)) for record in split]
    if lacking := choices.count(()):
        problem = f"{lacking:,} questions of split {split.name!r} have no choices"
        raise InputError(cache.folder, problem, "Give a multiple-choice split, or drop --multiple-choice.")
    return choices


def _best_choice(choices: tuple[str, ...], logits: np.ndarray, vocabulary: Vocabulary) -> str:
    """The first, if the run knows none of them."""
    ids = np.array([vocabulary.answer_id(choice) for choice in choices])
    return choices[np.where(ids >= 0, logits[ids], -np.inf).argmax()]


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
