"""Which of a cache's questions a run trains, validates and calibrates on, and its vocabulary."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache, FeatureSet, Split
from dcgcn_preprocess.graphs.parsing.language import FOREIGN_SHARE, in_another_script, reads_only_english
from dcgcn_preprocess.readers.answer_lists import read_answer_list
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.scenes import tally_scenes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary, choose_answers, choose_relations, choose_words
from dcgcn_pyg.models import model_class
from dcgcn_pyg.runs.config import NO_SPLIT, Config, DataSettings
from dcgcn_pyg.runs.division import Division
from dcgcn_pyg.runs.folder import Origin, Run, SplitOrigin
from dcgcn_pyg.runs.inputs import Inputs, Seen
from dcgcn_pyg.training.dividing import Divider, HeldOut, division_of
from dcgcn_pyg.training.dividing import main_splits as main_splits
from dcgcn_pyg.training.holdouts import FEWEST_CALIBRATION_QUESTIONS


@dataclass(frozen=True)
class TrainingData:
    train: QuestionTable
    val: QuestionTable | None
    calibration: QuestionTable | None  # what was set aside from the training splits, for lack of `val`
    images: FeatureSet
    vocabulary: Vocabulary
    origin: Origin
    division: Division


class Start(NamedTuple):
    """What else decides the data of a new run."""

    source: Run | None = None  # the run that it fine-tunes
    other_fold: Run | None = None  # a run of the same study that has started already
    most_repeated: float = 1.0  # A validation split is left out if training has a larger share of it.


class _Roles(NamedTuple):
    """Masks of one table's rows."""

    main: np.ndarray
    val: np.ndarray
    calibration: np.ndarray

    def divided(self, table: QuestionTable, division: Division, settings: DataSettings) -> "_Roles":
        held = HeldOut.of(division, settings)
        is_holdout = self.main & _is_about(table, held.holdout)
        return _Roles(
            main=self.main & ~_is_about(table, held.all()),
            val=is_holdout | (self.val & ~_is_about(table, division.unvalidated)),
            calibration=self.main & _is_about(table, held.calibration),
        )


def read_training_data(
    cache: Cache, config: Config, reporter: Reporter, precedent: Run | Start
) -> TrainingData:
    """If `precedent` is a run with these settings, its vocabulary and its division are used again."""
    earlier = precedent if isinstance(precedent, Run) else None
    settings = config.data
    place = f"{cache.folder}, --train {settings.train}"
    images = cache.features(settings.features)
    train_splits = [cache.split(name) for name in settings.train_splits]
    val_splits = [] if settings.val in (None, NO_SPLIT) else [cache.split(str(settings.val))]

    # One table holds the questions of all splits, and boolean masks choose its rows.
    records = (
        split if earlier else _records_checked_for_language(split, cache)
        for split in train_splits + val_splits
    )
    table = QuestionTable.read(chain(*records), settings.max_words, settings.dropped_relations)
    is_main, is_extra, is_val = _rows_by_role(train_splits, val_splits)
    roles = _Roles(is_main, is_val, calibration=np.zeros_like(is_val))
    if isinstance(precedent, Run):
        division = division_of(precedent, cache, val_splits)
    else:
        divider = Divider(cache, settings, images, val_splits, reporter)
        division, validates = _new_division(table, roles, divider, precedent, place)
        if not validates:
            roles = roles._replace(val=np.zeros_like(is_val))
            val_splits = []
    roles = roles.divided(table, division, settings)
    is_main = _answered(table, roles.main, place, reporter)

    if isinstance(precedent, Run):
        answers = precedent.vocabulary.answers
    else:
        answers = _answer_list(table.take(is_main), settings, precedent.source)
    is_train = is_main
    if is_extra.any():
        is_train = is_main | _usable_extras(table, is_extra, is_main, roles.val, answers, reporter)
    train = table.take(is_train)
    if settings.target == "consensus":
        train = _with_known_consensus(train, answers, place, reporter)
    val = table.take(roles.val) if roles.val.any() else None
    calibration = table.take(roles.calibration) if roles.calibration.any() else None

    _require_images(images, train, val, settings)
    vocabulary = earlier.vocabulary if earlier else _new_vocabulary(train, images, answers, config)
    origins = {
        split.name: SplitOrigin(split.entry.fingerprint, split.entry.parser)
        for split in train_splits + val_splits
    }
    holds_out_copies = earlier.origin.holds_out_copies if earlier else True
    origin = Origin(
        features=images.recipe, splits=origins, holds_out_copies=holds_out_copies, calibrates=True
    )
    return TrainingData(train, val, calibration, images, vocabulary, origin, division)


def _new_division(
    table: QuestionTable, whole: _Roles, divider: Divider, start: Start, place: str
) -> tuple[Division, bool]:
    """Also returns whether the run keeps its validation split."""
    settings = divider.settings
    images = divider.images
    division = divider.folds_and_holdout(start.other_fold)
    roles = whole.divided(table, division, settings)
    train = table.take(_answered(table, roles.main, place, Reporter(warnings=False)))
    val = table.take(roles.val) if roles.val.any() else None
    _require_images(images, train, val, settings)
    inherited = inputs_of(start.source, divider.cache) if start.source else None
    seen_by_source = inherited.trained if inherited else Seen()

    is_usable_val = np.zeros(0, bool)
    validates = True
    if val:
        has_image, has_question = Seen.of(images, train).joined(seen_by_source).has(images, val)
        # A validation split repeats the training questions if it was cut from their split.
        validates = bool(settings.holdout) or has_question.mean() <= start.most_repeated
        if validates:
            unvalidated = division.unvalidated | divider.val_of_training_groups()
            division = division._replace(unvalidated=unvalidated)
            is_usable_val = ~has_image & ~_is_about(val, unvalidated) & (val.answers.counts > 0)
        else:
            divider.reporter.note(
                f"not validating on split {settings.val!r}: its questions are also training questions"
            )
    if is_usable_val.sum() < FEWEST_CALIBRATION_QUESTIONS:
        is_new_to_source = ~seen_by_source.has(images, train)[0]
        division = division._replace(calibration=divider.calibration(train, is_new_to_source))
    return division, validates


def _require_images(
    images: FeatureSet, train: QuestionTable, val: QuestionTable | None, settings: DataSettings
) -> None:
    images.require(train.image_ids(), f"--train {settings.train}")
    if val:
        images.require(val.image_ids(), "the holdout" if settings.holdout else f"--val {settings.val}")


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


def _has_listed_answer(table: QuestionTable, answers: list[str]) -> np.ndarray:
    """A mask of the questions whose target has at least one of these answers."""
    listed, _ = soft_targets(table, Vocabulary([], answers))
    return listed.counts > 0


def _answer_list(table: QuestionTable, settings: DataSettings, source: Run | None) -> list[str]:
    """The answers in the user's `--answers` file. Or else the most frequent ones, and then the source's."""
    if settings.answers is None:
        answers = choose_answers(table.tally(table.labels), settings.max_answers, table.form)
        by_form = {table.form(answer): answer for answer in answers}
        for answer in source.vocabulary.answers if source else ():
            by_form.setdefault(table.form(answer), answer)
        return list(by_form.values())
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
