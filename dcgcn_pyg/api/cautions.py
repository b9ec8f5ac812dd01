"""What makes a run's score on some questions mean less than it seems to."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.encoding import PackedImages
from dcgcn_preprocess.cache.pictures import pixel_hash
from dcgcn_preprocess.cache.reader import Cache, FeatureSet, Split
from dcgcn_preprocess.encoders.blip import training_overlap
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.models import model_class
from dcgcn_pyg.runs.familiarity import FEWEST_IMAGES
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.splits import inputs_of

# A warning is given above these shares.
MANY_UNKNOWN = 0.05  # of the questions
MANY_UNANSWERABLE = 0.1  # of the questions
MANY_UNFAMILIAR = 0.25  # of the images
_IMAGES_SAMPLED = 50


def cautions(
    run: Run, cache: Cache, splits: Sequence[Split], table: QuestionTable, images: FeatureSet
) -> list[str]:
    """Returns the warnings. Raises if the images that the run was trained on have since been replaced."""
    trained_in = language_of(run.origin.splits[run.config.data.train_splits[0]].parser)
    for split in splits:
        if (language := language_of(split.entry.parser)) != trained_in:
            problem = f"is in language {language}, and {run.name} was trained on {trained_in}"
            raise InputError(f"split {split.name!r}", problem, "Train a run for each language.")
    is_its_cache = all(
        name in cache.manifest.splits and cache.manifest.splits[name].fingerprint == origin.fingerprint
        for name, origin in run.origin.splits.items()
        if name in run.config.data.train_splits
    )
    is_its_set = is_its_cache and images.entry is cache.manifest.features.get(run.config.data.features)
    changed = run.changed_images(images, table.image_ids())
    if changed and is_its_set:
        raise changed
    may_read_blip = model_class(run.config.model["name"]).reads_grounding and trained_in == ENGLISH
    found = [
        *_shared(run, cache, is_its_set, splits, table, images),
        changed and f"{changed.place}: {changed.problem}. Check that they come from the same detector",
        None if is_its_set else unfamiliar_images(run, images, table.image_ids()),
        *(run.other_parser(split.entry.parser, f"split {split.name!r}") for split in splits),
        *(
            f"{split.entry.skipped:,} bad rows were skipped when split {split.name!r} was added, "
            "and are not scored. Correct them, and add it again"
            for split in splits
            if split.entry.skipped
        ),
        training_overlap(images.recipe, (file for _, file in images.files())) if may_read_blip else None,
        cut_short(table, run),
        *_unknown(run, table),
    ]
    return [caution for caution in found if caution]


def _shared(
    run: Run,
    cache: Cache,
    is_its_set: bool,
    splits: Sequence[Split],
    table: QuestionTable,
    images: FeatureSet,
) -> Iterator[str]:
    inputs = inputs_of(run, cache) if is_its_set else run.inputs
    shared, repeated = inputs.shared(images, table) if inputs else (0, 0)
    trained_on = {run.origin.splits[name].fingerprint for name in run.config.data.train_splits}
    is_whole = len(table) == len(splits[0]) and splits[0].entry.fingerprint in trained_on
    if shared or is_whole:
        counts = (
            f"{shared:,} of these {len(table.image_ids()):,} images and {repeated:,} of these "
            f"{len(table):,} questions"
        )
        meaning = "is not a test score" if is_whole else "is too optimistic for new images"
        yield (
            f"the run was trained on {counts if inputs else 'this split'}, so the result {meaning}. "
            "Use `dcgcn-preprocess split` to make splits that share no image"
        )


def chose_its_epoch(run: Run, splits: Sequence[Split], table: QuestionTable, images: FeatureSet) -> int:
    """How many of these questions the run validated on. A run of format 1 recognises only a whole split."""
    if run.inputs and run.inputs.validated_questions.size:
        return run.inputs.validated(images, table)
    data, first = run.config.data, splits[0]
    is_holdout = data.holdout and len(table) < sum(map(len, splits))
    val = run.origin.splits.get(data.val or "")
    return len(table) if is_holdout or (val and val.fingerprint == first.entry.fingerprint) else 0


def is_unfamiliar(run: Run, image: PackedImages, photo: Image.Image | None = None) -> bool | None:
    """Whether its features are unlike training's, or most of its objects' names are new. None if unknown."""
    settings = run.config.model
    is_joined = settings.get("image_graph") == RELATIONS and model_class(settings["name"]).reads_labels
    if image.scenes and (is_joined or not run.origin.features.width) and not run.knows_every_word:
        names = list(filter(None, map(run.vocabulary.label_ids, image.scenes.unpacked().names)))
        if 2 * sum(map(any, names)) < len(names):
            return True
    if not image.features.size:
        return False
    if not run.inputs:
        return None
    verdict = run.inputs.is_unfamiliar(image.features)
    # The oddest training photos lie beyond the limit too. A fine-tuned run's hashes include its source's.
    if verdict and photo and not run.config.init:
        return np.uint64(pixel_hash(photo)) not in run.inputs.trained_images
    return verdict


def unfamiliar_warning(run: Run, what: str) -> str:
    """`what` ends in its verb, as in "kitchen.jpg looks"."""
    recipe = run.origin.features
    cause = ""
    if not recipe.width:
        cause = ": most of the objects have names that it does not know"
    elif recipe.extractor == "file":
        cause = ". Check that the features come from the same detector"
    return f"{what} unlike the images that {run.name} was trained on, so do not trust the answers{cause}"


def cannot_tell_warning(run: Run) -> str:
    return (
        f"{run.name} cannot tell whether an image is unlike its training images: "
        f"it was trained by an earlier version, or on fewer than {FEWEST_IMAGES} images"
    )


def unfamiliar_images(run: Run, images: FeatureSet, image_ids: Sequence[str]) -> str | None:
    sample = image_ids[:: len(image_ids) // _IMAGES_SAMPLED + 1]
    count = sum(bool(is_unfamiliar(run, images.read([image_id]))) for image_id in sample)
    if count <= MANY_UNFAMILIAR * len(sample):
        return None
    return unfamiliar_warning(run, f"{images.place}: {count} of {len(sample)} sampled images look")


def foreign_features(source: Run, images: FeatureSet, image_ids: Sequence[str]) -> str | None:
    """For fine-tuning, where new images are the point, but files from another detector are a mistake."""
    is_from_files = images.recipe.width and images.recipe.extractor == "file"
    if not (is_from_files and unfamiliar_images(source, images, image_ids)):
        return None
    return (
        f"{images.place}: the features look unlike those that {source.name} was trained on. "
        "Check that they come from the same detector"
    )


def cut_short(table: QuestionTable, run: Run) -> str | None:
    if not table.was_cut.any():
        return None
    return (
        f"{table.was_cut.sum():,} of {len(table):,} questions are cut short at "
        f"{run.config.data.max_words} words. "
        f"Train with --set max_words={MAX_QUESTION_WORDS} to read them whole"
    )


def _unknown(run: Run, table: QuestionTable) -> Iterator[str]:
    tally = table.tally(table.words)
    unknown = sorted(
        (word for word in tally if not run.vocabulary.word_id(word)), key=tally.__getitem__, reverse=True
    )
    is_unknown = np.fromiter(map(set(unknown).__contains__, table.texts), bool, len(table.texts))
    count = len(np.unique(table.words.row_of_value()[is_unknown[table.words.flat()]]))
    model = model_class(run.config.model["name"])
    tells_them_apart = run.knows_every_word or (model.encodes_words and run.config.data.text_encoder)
    if count > MANY_UNKNOWN * len(table) and not tells_them_apart:
        yield (
            f"{count:,} of {len(table):,} questions have unknown words, such as {', '.join(unknown[:5])}, "
            "which all look alike to the model. Train on questions like these"
        )
    answered = table.answers.counts > 0
    count = (answered & (soft_targets(table, run.vocabulary)[0].counts == 0)).sum()
    if count > MANY_UNANSWERABLE * answered.sum() and not run.has_more_answers:
        is_list_full = len(run.vocabulary.answers) >= run.config.data.max_answers
        yield (
            f"{count:,} of {answered.sum():,} questions have no answer that the run can give, "
            "and count as wrong. Train on such answers"
            + (", or with a higher --set max_answers=N" if is_list_full else "")
        )
