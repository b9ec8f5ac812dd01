"""Which of a cache's questions a run trains and validates on, and its vocabulary."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache, FeatureSet, Split
from dcgcn_preprocess.graphs.parsing.language import FOREIGN_SHARE, in_another_script, reads_only_english
from dcgcn_preprocess.readers.answer_lists import read_answer_list
from dcgcn_preprocess.readers.questions import VISUAL_GENOME
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.scenes import tally_scenes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary, choose_answers, choose_relations, choose_words
from dcgcn_pyg.models import model_class
from dcgcn_pyg.runs.config import NO_SPLIT, Config, DataSettings
from dcgcn_pyg.runs.folder import Origin, Run, SplitOrigin
from dcgcn_pyg.runs.inputs import Inputs
from dcgcn_pyg.training.holdouts import HeldOut, held_out, tied_to_fold


@dataclass(frozen=True)
class TrainingData:
    train: QuestionTable
    val: QuestionTable | None
    images: FeatureSet
    vocabulary: Vocabulary
    origin: Origin


def read_training_data(
    cache: Cache, config: Config, reporter: Reporter, earlier: Run | None = None
) -> TrainingData:
    """An earlier run with these settings brings its vocabulary and its holdout."""
    settings, vocabulary = config.data, earlier.vocabulary if earlier else None
    by_content = not earlier or earlier.origin.holds_out_copies
    images, splits = cache.features(settings.features), [cache.split(name) for name in settings.train_splits]
    val_splits = [] if settings.val in (None, NO_SPLIT) else [cache.split(str(settings.val))]
    place = f"{cache.folder}, --train {settings.train}"

    records = (split if earlier else _in_its_language(split, cache) for split in splits + val_splits)
    table = QuestionTable.read(chain(*records), settings.max_words, settings.dropped_relations)
    sizes = [len(split) for split in splits + val_splits]
    is_val = np.arange(len(table)) >= sum(map(len, splits))
    is_extra = np.repeat(
        [split not in main_splits(splits) for split in splits] + [False] * len(val_splits), sizes
    )
    is_main = ~is_val & ~is_extra

    def contents(image_ids: Sequence[str]) -> dict[str, int]:
        present = [image_id for image_id in image_ids if by_content and image_id in images.store_of]
        return dict(zip(present, images.contents(present), strict=True))

    def is_about(image_ids: Collection[str]) -> np.ndarray:
        return np.array([text in image_ids for text in table.texts])[table.images]

    held = held_out(chain(*main_splits(splits)), settings, contents)
    if held.fold:  # It is the run's test, so it must not choose the epoch either.
        divided = set(table.take(is_main).image_ids())
        others = (record for record in chain(*val_splits) if record.image_id not in divided)
        is_val &= ~is_about(held.fold | tied_to_fold(others, held, settings.group, contents))
        is_main &= ~is_about(held.fold)
    if held.holdout:
        is_val = is_main & is_about(held.holdout)
        is_main &= ~is_val
    if unanswered := (is_main & (table.answers.counts == 0)).sum():
        reporter.note(f"leaving out {unanswered:,} training questions that have no answer")
    is_main &= table.answers.counts > 0
    if not is_main.any():
        raise InputError(place, "has no answered question", "Add the split again with its --annotations.")

    answers = vocabulary.answers if vocabulary else _answers(table.take(is_main), settings)
    is_train = is_main
    if is_extra.any():
        is_train = is_main | _usable_extras(table, is_extra, is_main, is_val, answers, reporter)
    train, val = table.take(is_train), table.take(is_val) if is_val.any() else None
    if settings.target == "consensus":
        train = _with_known_consensus(train, answers, place, reporter)
    images.require(train.image_ids(), f"--train {settings.train}")
    if val:
        images.require(val.image_ids(), "the holdout" if settings.holdout else f"--val {settings.val}")
    vocabulary = vocabulary or _vocabulary(train, images, answers, config)
    origins = {
        split.name: SplitOrigin(split.entry.fingerprint, split.entry.parser) for split in splits + val_splits
    }
    origin = Origin(features=images.recipe, splits=origins, holds_out_copies=by_content, calibrates=True)
    return TrainingData(train, val, images, vocabulary, origin)


def _in_its_language(split: Split, cache: Cache) -> Iterator[QuestionRecord]:
    """Earlier releases let an English parser make one word of a whole Chinese question."""
    foreign = 0
    for record in split:
        foreign += in_another_script(record.text)
        yield record
    if foreign > FOREIGN_SHARE * len(split) and reads_only_english(split.entry.parser):
        problem = f"{foreign:,} of {len(split):,} questions are not in English, but were parsed as English"
        remedy = (
            "Add them again with their language, as in `dcgcn-preprocess questions --language zh --replace`."
        )
        raise InputError(f"{cache.folder}, split {split.name!r}", problem, remedy)


def inputs_of(run: Run, cache: Cache) -> Inputs | None:
    """A run of the first release stored none, so they are read again if this is its cache."""
    if run.inputs:
        return run.inputs
    try:
        run.require_its_splits(cache, run.config.data.train_splits)
        data = read_training_data(cache, run.config, Reporter(warnings=False), run)
    except InputError:
        return None
    return Inputs.of(data.images, data.train)


def _vocabulary(train: QuestionTable, images: FeatureSet, answers: list[str], config: Config) -> Vocabulary:
    """With the labels and the relations, if the model reads them."""
    reads_labels = model_class(config.model["name"]).reads_labels or not images.recipe.width
    reads_relations = config.model.get("image_graph") == RELATIONS
    labels, relations = tally_scenes(images, train.image_ids() if reads_labels or reads_relations else [])
    words = choose_words(Counter(train.tally(train.words)) + (labels if reads_labels else Counter()))
    return Vocabulary(
        words, answers, choose_relations(relations, config.data.max_relations * reads_relations)
    )


def main_splits(splits: list[Split]) -> list[Split]:
    """Visual Genome's questions cover validation images too, so they only add to other splits' images."""
    return [split for split in splits if split.entry.file_format != VISUAL_GENOME] or splits


def held_out_by(run: Run, cache: Cache) -> HeldOut:
    """As it was when the run started, whatever has become of the cache's images."""
    settings, inputs = run.config.data, run.inputs if run.origin.holds_out_copies else None
    run.require_its_splits(cache, settings.train_splits)
    records = chain(*main_splits([cache.split(name) for name in settings.train_splits]))
    return held_out(records, settings, inputs.contents_of if inputs else lambda _: {})


def _answers(table: QuestionTable, settings: DataSettings) -> list[str]:
    if settings.answers is None:
        return choose_answers(table.tally(table.labels), settings.max_answers, table.form)
    answers = read_answer_list(Path(settings.answers))
    if not soft_targets(table, Vocabulary([], answers))[0].counts.any():
        raise InputError(settings.answers, "lists no answer to any training question", "Check --answers.")
    return answers


def _with_known_consensus(
    table: QuestionTable, answers: list[str], place: str, reporter: Reporter
) -> QuestionTable:
    table = table.with_consensus_alone()
    is_known = soft_targets(table, Vocabulary([], answers))[0].counts > 0
    if not is_known.any():
        raise InputError(place, "has no question whose consensus is in the answer list", "Check --answers.")
    if not is_known.all():
        reporter.note(f"leaving out {(~is_known).sum():,} training questions whose answer is not in the list")
    return table.take(is_known)


def _usable_extras(
    table: QuestionTable,
    is_extra: np.ndarray,
    is_main: np.ndarray,
    is_val: np.ndarray,
    answers: list[str],
    reporter: Reporter,
) -> np.ndarray:
    on_training_images = np.isin(table.images, np.setdiff1d(table.images[is_main], table.images[is_val]))
    usable = is_extra & on_training_images & (soft_targets(table, Vocabulary([], answers))[0].counts > 0)
    reporter.note(
        f"keeping {usable.sum():,} of Visual Genome's {is_extra.sum():,} questions: "
        "those on training images whose answer is in the list"
    )
    return usable
