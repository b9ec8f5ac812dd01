"""Which of a cache's questions a run trains and validates on, and its vocabulary.

A training split is a *main* split, or else an *extra* one: see `main_splits`.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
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
from dcgcn_pyg.training.holdouts import Contents, HeldOut, held_out, tied_to_fold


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
    """If `earlier` is a run with these settings, its vocabulary and its way of holding out are used again."""
    settings = config.data
    place = f"{cache.folder}, --train {settings.train}"
    images = cache.features(settings.features)
    train_splits = [cache.split(name) for name in settings.train_splits]
    val_splits = [] if settings.val in (None, NO_SPLIT) else [cache.split(str(settings.val))]
    splits = train_splits + val_splits

    # One table holds the questions of all splits, and boolean masks choose its rows.
    records = (split if earlier else _records_checked_for_language(split, cache) for split in splits)
    table = QuestionTable.read(chain(*records), settings.max_words, settings.dropped_relations)
    is_main, is_extra, is_val = _rows_by_role(train_splits, val_splits)

    holds_out_copies = earlier.origin.holds_out_copies if earlier else True
    contents: Contents = partial(_fingerprints, images) if holds_out_copies else _no_fingerprints
    held = held_out(chain(*main_splits(train_splits)), settings, contents)
    if held.fold:
        # The fold is the run's test. So it is kept out of validation too, which chooses the epoch.
        main_images = set(table.take(is_main).image_ids())
        other_records = (record for record in chain(*val_splits) if record.image_id not in main_images)
        tied = tied_to_fold(other_records, held, settings.group, contents)
        is_val &= ~_is_about(table, held.fold | tied)
        is_main &= ~_is_about(table, held.fold)
    if held.holdout:
        is_val = is_main & _is_about(table, held.holdout)
        is_main &= ~is_val
    is_main = _answered(table, is_main, place, reporter)

    answers = earlier.vocabulary.answers if earlier else _answer_list(table.take(is_main), settings)
    is_train = is_main
    if is_extra.any():
        is_train = is_main | _usable_extras(table, is_extra, is_main, is_val, answers, reporter)
    train = table.take(is_train)
    val = table.take(is_val) if is_val.any() else None
    if settings.target == "consensus":
        train = _with_known_consensus(train, answers, place, reporter)

    images.require(train.image_ids(), f"--train {settings.train}")
    if val:
        images.require(val.image_ids(), "the holdout" if settings.holdout else f"--val {settings.val}")
    vocabulary = earlier.vocabulary if earlier else _new_vocabulary(train, images, answers, config)
    origins = {split.name: SplitOrigin(split.entry.fingerprint, split.entry.parser) for split in splits}
    origin = Origin(
        features=images.recipe, splits=origins, holds_out_copies=holds_out_copies, calibrates=True
    )
    return TrainingData(train, val, images, vocabulary, origin)


def _rows_by_role(
    train_splits: list[Split], val_splits: list[Split]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Masks of the main, the extra and the validation questions, over all these splits in order."""
    main = main_splits(train_splits)
    is_main_split = [split in main for split in train_splits] + [False for _ in val_splits]
    is_val_split = [False for _ in train_splits] + [True for _ in val_splits]
    sizes = [len(split) for split in train_splits + val_splits]
    is_main = np.repeat(is_main_split, sizes)
    is_val = np.repeat(is_val_split, sizes)
    is_extra = ~is_main & ~is_val
    return is_main, is_extra, is_val


def _fingerprints(images: FeatureSet, image_ids: Sequence[str]) -> dict[str, int]:
    """The fingerprint of each of these images that the cache holds."""
    present = [image_id for image_id in image_ids if image_id in images.store_of]
    return dict(zip(present, images.contents(present), strict=True))


def _no_fingerprints(image_ids: Sequence[str]) -> dict[str, int]:
    """For runs of format 1, which held images out by their ids alone."""
    return {}


def _is_about(table: QuestionTable, image_ids: Collection[str]) -> np.ndarray:
    """A mask of the questions about these images. `table.images` holds indices into `table.texts`."""
    is_listed = np.array([text in image_ids for text in table.texts])
    return is_listed[table.images]


def _answered(table: QuestionTable, is_chosen: np.ndarray, place: str, reporter: Reporter) -> np.ndarray:
    """A mask of the chosen questions that have an answer."""
    has_answer = table.answers.counts > 0
    if unanswered := (is_chosen & ~has_answer).sum():
        reporter.note(f"leaving out {unanswered:,} training questions that have no answer")
    is_kept = is_chosen & has_answer
    if not is_kept.any():
        raise InputError(place, "has no answered question", "Add the split again with its --annotations.")
    return is_kept


def _records_checked_for_language(split: Split, cache: Cache) -> Iterator[QuestionRecord]:
    """Yield the split's records, and then refuse it if an English parser read another language.

    Earlier releases wrote such caches, in which a whole Chinese question is one word.
    """
    foreign = 0
    for record in split:
        if in_another_script(record.text):
            foreign += 1
        yield record
    if foreign > FOREIGN_SHARE * len(split) and reads_only_english(split.entry.parser):
        problem = f"{foreign:,} of {len(split):,} questions are not in English, but were parsed as English"
        remedy = (
            "Add them again with their language, as in `dcgcn-preprocess questions --language zh --replace`."
        )
        raise InputError(f"{cache.folder}, split {split.name!r}", problem, remedy)


def inputs_of(run: Run, cache: Cache) -> Inputs | None:
    """The run's record of what it trained on.

    A run of the first release has none. Its record is then made from `cache`, if the run trained on that.
    """
    if run.inputs:
        return run.inputs
    try:
        run.require_its_splits(cache, run.config.data.train_splits)
        data = read_training_data(cache, run.config, Reporter(warnings=False), run)
    except InputError:
        return None
    return Inputs.of(data.images, data.train)


def _new_vocabulary(
    train: QuestionTable, images: FeatureSet, answers: list[str], config: Config
) -> Vocabulary:
    """The questions' words, and also the scenes' labels and relations if the model reads them."""
    has_features = images.recipe.width > 0  # Without features, labels are all that describes a region.
    reads_labels = model_class(config.model["name"]).reads_labels or not has_features
    reads_relations = config.model.get("image_graph") == RELATIONS
    image_ids = train.image_ids() if reads_labels or reads_relations else []
    label_counts, relation_counts = tally_scenes(images, image_ids)
    word_counts = Counter(train.tally(train.words)) + (label_counts if reads_labels else Counter())
    most_relations = config.data.max_relations if reads_relations else 0
    return Vocabulary(choose_words(word_counts), answers, choose_relations(relation_counts, most_relations))


def main_splits(splits: list[Split]) -> list[Split]:
    """The training splits other than Visual Genome's, or all of them if there are no others.

    Visual Genome's questions cover validation images too. So beside other splits they are extras, which are
    used only where they are about those splits' training images.
    """
    others = [split for split in splits if split.entry.file_format != VISUAL_GENOME]
    return others or splits


def held_out_by(run: Run, cache: Cache) -> HeldOut:
    """The images that the run held out. Its own fingerprints decide, since the cache's may have changed."""
    settings = run.config.data
    run.require_its_splits(cache, settings.train_splits)
    records = chain(*main_splits([cache.split(name) for name in settings.train_splits]))
    if run.inputs and run.origin.holds_out_copies:
        return held_out(records, settings, run.inputs.contents_of)
    return held_out(records, settings, _no_fingerprints)


def _has_listed_answer(table: QuestionTable, answers: list[str]) -> np.ndarray:
    """A mask of the questions whose target has at least one of these answers."""
    listed, _ = soft_targets(table, Vocabulary([], answers))
    return listed.counts > 0


def _answer_list(table: QuestionTable, settings: DataSettings) -> list[str]:
    """The answers in the user's `--answers` file, or else the most frequent ones."""
    if settings.answers is None:
        return choose_answers(table.tally(table.labels), settings.max_answers, table.form)
    answers = read_answer_list(Path(settings.answers))
    if not _has_listed_answer(table, answers).any():
        raise InputError(settings.answers, "lists no answer to any training question", "Check --answers.")
    return answers


def _with_known_consensus(
    table: QuestionTable, answers: list[str], place: str, reporter: Reporter
) -> QuestionTable:
    """Give each question its consensus as its only answer, and drop it if the list lacks that answer."""
    table = table.with_consensus_alone()
    is_known = _has_listed_answer(table, answers)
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
    """A mask of the extra questions that are about a training image and have a listed answer."""
    training_images = np.setdiff1d(table.images[is_main], table.images[is_val])
    usable = is_extra & np.isin(table.images, training_images) & _has_listed_answer(table, answers)
    reporter.note(
        f"keeping {usable.sum():,} of Visual Genome's {is_extra.sum():,} questions: "
        "those on training images whose answer is in the list"
    )
    return usable
