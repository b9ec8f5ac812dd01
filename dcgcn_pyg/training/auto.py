"""`--preset auto`: a model, a preset and changes to it, from what the cache holds and from the device."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.manifest import FeatureSetEntry
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_pyg.data.batch import DEFAULT_GRAPH
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.runs.config import NO_SPLIT, Config
from dcgcn_pyg.training.settings import AUTO, Override, flat_settings, last_value, new_config, resolved
from dcgcn_pyg.training.splits import main_splits

FEW_QUESTIONS, MANY_QUESTIONS = 15_000, 200_000
VALIDATION_NAMES = ("val", "valid", "validate", "validation", "dev")
# A holdout must be large enough to tell epochs apart, and too small a share to be missed in training.
HELD_OUT_QUESTIONS, MOST_HELD_OUT = 5_000, 0.05
# In points, times the root of the number of questions: four standard errors of an accuracy near 50%.
# Fewer would not do, since the best of many epochs is lucky, and questions about one image hang together.
NOISE = 200
MOST_EPOCHS = 60
# How many questions a run should see, repeats included.
SEEN, SEEN_BY_GUIDED = 100_000, 400_000
GUIDED = "guided", "guided_exact"
GROUNDED, MEMBERS = "grounded", 4
_PLAIN_FEATURES = ("file", "siglip", "tiles", "detr", "grid")
# Its members learn from the regions' features, as `glimpse` does, and want the same recipe.
_WITH_MEMBERS = {"optim.batch_size": 128, "optim.label_smoothing": 0.1}
_NEED_A_VOCABULARY = {"data.glove", "data.max_words", "data.dropped_relations"}
_ALTERNATIVES: tuple[dict[str, float], ...] = (
    {"members": 0},
    {"members": 0, "lean": 0.5},
    {"members": MEMBERS},
)
ABOUT_AS_GOOD = 0.5  # points
TRIAL_HOLDOUT, LEAST_TRIAL_IMAGES = 0.25, 20


class Facts(NamedTuple):
    """Of the training data."""

    questions: int  # with answers
    images: int
    answers: int
    features: FeatureSetEntry
    device: str
    is_english: bool

    @property
    def has_graphs(self) -> bool:
        return bool(self.features.relations or not self.features.recipe.width)


def candidates(facts: Facts) -> Iterator[str]:
    """The models that suit the data, the likeliest first."""
    if facts.has_graphs:
        yield "guided"
    elif facts.features.recipe.extractor not in _PLAIN_FEATURES or not facts.is_english:
        yield GROUNDED
    if not facts.has_graphs and facts.questions < FEW_QUESTIONS:
        yield "glimpse"
    yield "dcgcn"


def with_auto_settled(
    cache: Cache, overrides: Sequence[Override], preset: str | None = None
) -> tuple[list[Override], str]:
    """Plain settings, under the user's, and a sentence on them. They build on `preset` if it is given."""
    own = [each for each in overrides if each.key != "preset"]
    facts = read_facts(cache, own)
    model = _model(facts, own)
    preset = preset or _preset(model, facts, own)
    changes = _changes(cache, facts, model, preset, own)
    sentence = (
        f"auto: for {facts.questions:,} questions on {facts.images:,} "
        f"{'scene graphs' if facts.has_graphs else 'images with features'}, on {facts.device}: "
        f"--model {model} --preset {preset}"
        + "".join(f" --set {key.rpartition('.')[2]}={value}" for key, value in changes.items())
    )
    settled = {"model.name": model, "preset": preset} | changes
    return [*(Override(key, value, f"--preset {AUTO}") for key, value in settled.items()), *own], sentence


def _model(facts: Facts, own: Sequence[Override]) -> str:
    suited = list(candidates(facts))
    return last_value(own, "model.name", "model") or next(
        (name for name in suited if _takes(name, own)), suited[0]
    )


def open_choices(cache: Cache, overrides: Sequence[Override]) -> tuple[list[list[Override]], list[Override]]:
    """Alternatives that only validation can decide between, and settings that give a trial some.

    Where the pretrained networks know the kind of photo, learning from its features only overfits.
    On scans, it is most of what there is to learn.
    """
    if last_value(overrides, "preset") not in (None, AUTO) or last_value(overrides, "init"):
        return [], []
    own = [each for each in overrides if each.key != "preset"]
    features = cache.features(last_value(own, "data.features", "features") or Config().data.features)
    if not features.recipe.is_grounded:
        return [], []
    facts = read_facts(cache, own)
    if not _is(_model(facts, own), GROUNDED) or not facts.is_english or facts.images < LEAST_TRIAL_IMAGES:
        return [], []
    if resolved(own, _model(facts, own)).keys() & {"model.members", "model.lean"}:
        return [], []
    data, validation = new_config(with_auto_settled(cache, own)[0]).data, {}
    if data.val in (None, NO_SPLIT) and not data.holdout:
        validation = {
            "data.val": NO_SPLIT,
            "data.holdout": min(TRIAL_HOLDOUT, HELD_OUT_QUESTIONS / facts.questions),
        }
    alternatives = [
        [Override(f"model.{key}", value, AUTO) for key, value in each.items()] for each in _ALTERNATIVES
    ]
    return alternatives, [Override(key, value, AUTO) for key, value in validation.items()]


def simplest_of_the_best(scores: Sequence[float]) -> int:
    """The first alternative that is about as good as any. Members take five times as long to train."""
    return next(at for at, score in enumerate(scores) if score >= max(scores) - ABOUT_AS_GOOD)


def read_facts(cache: Cache, own: Sequence[Override]) -> Facts:
    usual, questions, images, answers = Config().data, 0, set(), set[str]()
    features = cache.features(last_value(own, "data.features", "features") or usual.features).entry
    train = (last_value(own, "data.train", "train") or usual.train).split("+")
    for record in chain(*main_splits([cache.split(name) for name in train])):
        if record.answers:
            questions += 1
            images.add(record.image_id)
            answers.update(record.answers)
    device = choose_device(last_value(own, "system.device", "device") or "auto").type
    return Facts(questions, len(images), len(answers), features, device, is_english(cache, train))


def is_english(cache: Cache, splits: Sequence[str]) -> bool:
    return all(language_of(cache.split(name).entry.parser) == ENGLISH for name in splits)


def _takes(model: str, own: Sequence[Override]) -> bool:
    """Whether the model has a use for all that the user set."""
    try:
        chosen = resolved(own, model)
    except InputError:
        return False
    if "model.image_graph" in chosen and "image_graph" not in settings_of(model_class(model)):
        return False
    if _is(model, GROUNDED) and (
        chosen.keys() & _NEED_A_VOCABULARY or chosen.get("data.text_encoder", True) is None
    ):
        return False
    return not (
        _is(model, "glimpse", GROUNDED) and chosen.get("optim.learned_mixin")
    )  # They have no one last layer.


def _is(model: str, *names: str) -> bool:
    """A plug-in that derives from one of our models gets the same treatment."""
    return issubclass(model_class(model), tuple(map(model_class, names)))


def _is_large(model: str, facts: Facts) -> bool:
    return facts.device == "cuda" and facts.questions >= MANY_QUESTIONS * (5 if _is(model, *GUIDED) else 1)


def _preset(model: str, facts: Facts, own: Sequence[Override]) -> str:
    chosen = resolved(own, model)
    has_words = (
        _is(model, *GUIDED) or chosen.get("data.glove") or chosen.get("data.text_encoder", True) is None
    )
    return "paper" if _is_large(model, facts) else "small" if has_words else "plus"


def _changes(cache: Cache, facts: Facts, model: str, preset: str, own: Sequence[Override]) -> dict[str, Any]:
    """To the preset, where the user has not chosen."""
    base = new_config([Override("model", model, AUTO), *own, Override("preset", preset, AUTO)])
    chosen, data = resolved(own, model), base.data
    changes: dict[str, Any] = {"data.max_words": Config().data.max_words}
    if facts.questions < FEW_QUESTIONS:
        changes["data.max_answers"] = max(facts.answers, data.max_answers)
    members = chosen.get("model.members", MEMBERS)
    if _is(model, GROUNDED) and members:
        changes |= {"model.members": members} | _WITH_MEMBERS
    # Without members it keeps the preset's epochs: on a small set, more only unlearn what BLIP knows.
    if not _is_large(model, facts) and (members or not _is(model, GROUNDED)):
        needed = math.ceil((SEEN_BY_GUIDED if _is(model, *GUIDED) else SEEN) / max(facts.questions, 1) - 0.5)
        changes["optim.epochs"] = max(base.optim.epochs, min(needed, MOST_EPOCHS))
    if facts.features.relations and base.model.get("image_graph") == DEFAULT_GRAPH:
        changes["model.image_graph"] = RELATIONS
    val, holdout = data.val, data.holdout
    if not chosen.keys() & {"data.val", "data.holdout"}:
        val, holdout = _validation(cache, data.train_splits, facts)
        changes |= {"data.val": val, "data.holdout": holdout}
    validated = holdout * facts.questions if val in (None, NO_SPLIT) else cache.split(val).entry.answered
    if validated:
        changes["optim.margin"] = round(NOISE / math.sqrt(validated), 1)
    before = flat_settings(base)
    return {key: value for key, value in changes.items() if key not in chosen and value != before.get(key)}


def _validation(cache: Cache, train: Sequence[str], facts: Facts) -> tuple[str | None, float]:
    """A split, which is never a test split, or a share to hold out."""
    for name, split in cache.manifest.splits.items():
        if name.lower() in VALIDATION_NAMES and split.answered and name not in train:
            return name, 0.0
    if facts.questions * MOST_HELD_OUT < HELD_OUT_QUESTIONS:
        return NO_SPLIT, 0.0
    return None, round(HELD_OUT_QUESTIONS / facts.questions, 4)
