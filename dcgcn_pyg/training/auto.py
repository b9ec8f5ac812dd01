"""`--preset auto`: a model, a preset and changes to it, from what the cache holds and from the device.

Each model says which data suits it and how to train it there, in `VQAModel.advise_auto`.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_pyg.data.batch import DEFAULT_GRAPH
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.advice import Advice, DataSummary
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.runs.config import NO_SPLIT, Config
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.head_start import joint_accuracy, sampled_accuracy
from dcgcn_pyg.training.settings import AUTO, Override, flat_settings, last_value, new_config, resolved
from dcgcn_pyg.training.splits import main_splits

FEW_QUESTIONS = 15_000  # With fewer, the list holds every answer that occurs.
MOST_EPOCHS = 60
VALIDATION_NAMES = ("val", "valid", "validate", "validation", "dev")
# A holdout must be large enough to tell epochs apart, and too small a share to be missed in training.
HELD_OUT_QUESTIONS = 5_000
MOST_HELD_OUT_SHARE = 0.05
# An accuracy near 50% on n questions has a standard error of 50 / sqrt(n) points. An earlier epoch must lead
# by four of those, since the best of many epochs is lucky, and questions about one image are not independent.
MARGIN_TIMES_ROOT_N = 4 * 50
ABOUT_AS_GOOD = 0.5  # points of accuracy between two alternatives
TRIAL_HOLDOUT_SHARE = 0.25
LEAST_TRIAL_IMAGES = 20


class _Counts(NamedTuple):
    questions: int
    images: int
    answers: int


# One command asks for these several times, and counting reads every question.
_counted: WeakKeyDictionary[Cache, dict[str, _Counts]] = WeakKeyDictionary()
_joint_accuracies: WeakKeyDictionary[Cache, dict[tuple[str, str], float | None]] = WeakKeyDictionary()


def with_auto_settled(
    cache: Cache, overrides: Sequence[Override], preset: str | None = None
) -> tuple[list[Override], str]:
    """Returns the settings that `auto` stands for followed by the user's own, and a sentence that lists them.

    If `preset` is given, `auto` starts from that one.
    """
    own = _without_preset(overrides)
    data = summarize(cache, own)
    model = _choose_model(data, own)
    preset = preset or _choose_preset(model, data, own)
    changes = _changes(cache, data, model, preset, own)
    sentence = (
        f"auto: for {data.questions:,} questions on {data.images:,} "
        f"{'scene graphs' if data.has_scene_graphs else 'images with features'}, on {data.device}: "
        f"--model {model} --preset {preset}"
        + "".join(f" --set {key.rpartition('.')[2]}={value}" for key, value in changes.items())
    )
    settled = {"model.name": model, "preset": preset} | changes
    return [*(Override(key, value, f"--preset {AUTO}") for key, value in settled.items()), *own], sentence


def advised_source(cache: Cache, overrides: Sequence[Override], reporter: Reporter) -> list[Override]:
    """The `init` that the model advises, if the user has given none. `init=null` declines it."""
    if any(each.key == "init" for each in overrides):
        return []
    own = _without_preset(overrides)
    data = summarize(cache, own)
    advice = _advice(_choose_model(data, own), data, own)
    if not advice.init:
        return []
    if advice.least_init_accuracy:
        features, train = _features_and_train(own)
        splits = main_splits([cache.split(name) for name in train.split("+")])
        accuracy = sampled_accuracy(Run.open(advice.init), splits, cache.features(features))
        is_used = accuracy >= advice.least_init_accuracy
        outcome = (
            "from it" if is_used else f"from nothing. Add --init {advice.init} to start from it all the same"
        )
        reporter.note(
            f"auto: {advice.init} answers {accuracy:.0f}% of a sample of these questions, "
            f"so training starts {outcome}"
        )
        if not is_used:
            return []
    return [Override("init", advice.init, f"--preset {AUTO}")]


def advised_fine_tuning(cache: Cache, overrides: Sequence[Override]) -> list[Override]:
    """`overrides` has the settings that are inherited from the source, and so names the model."""
    own = _without_preset(overrides)
    advice = _advice(last_value(own, "model.name", "model"), summarize(cache, own), own)
    return [Override(key, value, "--init") for key, value in advice.fine_tuning.items()]


def open_choices(cache: Cache, overrides: Sequence[Override]) -> tuple[list[list[Override]], list[Override]]:
    """Returns the model's alternatives, and the settings that give their trials validation data if the run
    has none. There are no alternatives if the user has chosen any setting that they vary.
    """
    if last_value(overrides, "preset") not in (None, AUTO) or last_value(overrides, "init"):
        return [], []
    own = _without_preset(overrides)
    data = summarize(cache, own)
    model = _choose_model(data, own)
    advised = _advice(model, data, own).alternatives
    varied = {key for alternative in advised for key in alternative}
    if not advised or data.images < LEAST_TRIAL_IMAGES or varied & resolved(own, model).keys():
        return [], []
    alternatives = [[Override(key, value, AUTO) for key, value in each.items()] for each in advised]
    splits = new_config(with_auto_settled(cache, own)[0]).data
    if splits.val not in (None, NO_SPLIT) or splits.holdout:
        return alternatives, []
    share = min(TRIAL_HOLDOUT_SHARE, HELD_OUT_QUESTIONS / data.questions)
    return alternatives, [Override("data.val", NO_SPLIT, AUTO), Override("data.holdout", share, AUTO)]


def simplest_of_the_best(scores: Sequence[float]) -> int:
    """The position of the first alternative that is about as good as any. Models list the simplest first."""
    return next(at for at, score in enumerate(scores) if score >= max(scores) - ABOUT_AS_GOOD)


def summarize(cache: Cache, own: Sequence[Override]) -> DataSummary:
    name, train = _features_and_train(own)
    features = cache.features(name).entry
    counted = _counted.setdefault(cache, {})
    if train not in counted:
        counted[train] = _count(cache, train.split("+"))
    accuracies = _joint_accuracies.setdefault(cache, {})
    if (name, train) not in accuracies:
        accuracies[name, train] = joint_accuracy(
            cache.features(name), main_splits([cache.split(each) for each in train.split("+")])
        )
    return DataSummary(
        *counted[train],
        feature_width=features.recipe.width,
        has_relations=bool(features.relations),
        edge_attr_width=features.edge_attr_width,
        extractor=features.recipe.extractor,
        has_grounding=features.recipe.is_grounded,
        is_english=is_english(cache, train.split("+")),
        device=choose_device(last_value(own, "system.device", "device") or "auto").type,
        has_joint_encoder=features.recipe.has_joint_encoder,
        joint_accuracy=accuracies[name, train],
    )


def _without_preset(overrides: Sequence[Override]) -> list[Override]:
    return [each for each in overrides if each.key != "preset"]


def _features_and_train(own: Sequence[Override]) -> tuple[str, str]:
    """The values of `data.features` and `data.train`."""
    defaults = Config().data
    features = last_value(own, "data.features", "features") or defaults.features
    return features, last_value(own, "data.train", "train") or defaults.train


def _count(cache: Cache, splits: Sequence[str]) -> _Counts:
    questions = 0
    images: set[str] = set()
    answers: set[str] = set()
    for record in chain(*main_splits([cache.split(name) for name in splits])):
        if record.answers:
            questions += 1
            images.add(record.image_id)
            answers.update(record.answers)
    return _Counts(questions, len(images), len(answers))


def is_english(cache: Cache, splits: Sequence[str]) -> bool:
    return all(language_of(cache.split(name).entry.parser) == ENGLISH for name in splits)


def _advice(model: str, data: DataSummary, own: Sequence[Override]) -> Advice:
    return model_class(model).advise_auto(data, resolved(own, model))


def _choose_model(data: DataSummary, own: Sequence[Override]) -> str:
    """The model that the user named, or else the best suited one that takes the user's settings."""
    if named := last_value(own, "model.name", "model"):
        return named
    priorities = {name: _advice(name, data, []).priority for name in MODELS.names()}
    suited = sorted(filter(priorities.get, priorities), key=lambda name: -priorities[name])
    for name in suited:
        if _has_the_settings(name, own) and _advice(name, data, own).priority:
            return name
    fallback = Config().model["name"]
    if _has_the_settings(fallback, own) or not suited:
        return fallback
    return suited[0]  # No model has them all. The error should name the settings of the likeliest.


def _has_the_settings(model: str, own: Sequence[Override]) -> bool:
    try:
        chosen = resolved(own, model)
    except InputError:
        return False
    return "model.image_graph" not in chosen or "image_graph" in settings_of(model_class(model))


def _is_large(data: DataSummary, advice: Advice) -> bool:
    return data.device == "cuda" and advice.paper_from is not None and data.questions >= advice.paper_from


def _choose_preset(model: str, data: DataSummary, own: Sequence[Override]) -> str:
    advice = _advice(model, data, own)
    if _is_large(data, advice):
        return "paper"
    chosen = resolved(own, model)
    declines_text_encoder = chosen.get("data.glove") or chosen.get("data.text_encoder", True) is None
    return "small" if advice.preset == "plus" and declines_text_encoder else advice.preset


def _changes(
    cache: Cache, data: DataSummary, model: str, preset: str, own: Sequence[Override]
) -> dict[str, Any]:
    """The settings in which `auto` departs from the preset, leaving out those that the user chose."""
    base = new_config([Override("model", model, AUTO), *own, Override("preset", preset, AUTO)])
    chosen = resolved(own, model)
    advice = _advice(model, data, own)

    changes: dict[str, Any] = {"data.max_words": Config().data.max_words}
    if data.questions < FEW_QUESTIONS:
        changes["data.max_answers"] = max(data.answers, base.data.max_answers)
    changes |= advice.settings
    if not _is_large(data, advice):
        epochs = math.ceil(advice.questions_to_see / max(data.questions, 1) - 0.5)  # to the nearest
        changes.setdefault("optim.epochs", max(base.optim.epochs, min(epochs, MOST_EPOCHS)))
    if data.has_relations and base.model.get("image_graph") == DEFAULT_GRAPH:
        changes["model.image_graph"] = RELATIONS

    val, holdout = base.data.val, base.data.holdout
    if not chosen.keys() & {"data.val", "data.holdout"}:
        val, holdout = _validation(cache, base.data.train_splits, data)
        changes |= {"data.val": val, "data.holdout": holdout}
    validated = holdout * data.questions if val in (None, NO_SPLIT) else cache.split(val).entry.answered
    if validated:
        changes["optim.margin"] = round(MARGIN_TIMES_ROOT_N / math.sqrt(validated), 1)

    before = flat_settings(base)
    return {key: value for key, value in changes.items() if key not in chosen and value != before.get(key)}


def _validation(cache: Cache, train: Sequence[str], data: DataSummary) -> tuple[str | None, float]:
    """The values of `data.val` and `data.holdout`. A test split is never chosen."""
    for name, split in cache.manifest.splits.items():
        if name.lower() in VALIDATION_NAMES and split.answered and name not in train:
            return name, 0.0
    if data.questions * MOST_HELD_OUT_SHARE < HELD_OUT_QUESTIONS:
        return NO_SPLIT, 0.0
    return None, round(HELD_OUT_QUESTIONS / data.questions, 4)
