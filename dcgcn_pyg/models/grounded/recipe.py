"""The settings that `grounded` trains with, and its advice to `auto`."""

from collections.abc import Mapping
from typing import Any

from dcgcn_pyg import Advice, DataSummary

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WHOLE_QUESTIONS = 256  # words: no question may have more
MEMBERS = 4

_COMMON = {
    "data.text_encoder": TEXT_ENCODER,
    "max_words": WHOLE_QUESTIONS,
    "standardize": True,
    "optimizer": "adamw",
    "epochs": 4,
    "batch_size": 64,
    "lr": 2e-3,
    "weight_decay": 0.1,
    "schedule": "linear",
    "prior_bias": False,
}
PRESETS = {"paper": _COMMON, "small": _COMMON}

# The members are the networks of `glimpse`, and train best with its recipe.
_WITH_MEMBERS = {"optim.batch_size": 128, "optim.label_smoothing": 0.1}
# On everyday photos, which the pretrained networks know, members only overfit. On scans, they do most of the
# work. They take five times as long to train, so they come last.
_ALTERNATIVES: list[dict[str, Any]] = [
    {"model.members": 0},
    {"model.members": 0, "model.lean": 0.5},
    {"model.members": MEMBERS},
]
# These extractors give region features and nothing else.
_PLAIN_EXTRACTORS = ("file", "siglip", "tiles", "detr", "grid")


def advice(data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
    is_suited = not data.has_scene_graphs and (data.extractor not in _PLAIN_EXTRACTORS or not data.is_english)
    advised = Advice(
        priority=2 if is_suited and _can_honour(chosen) else 0,
        alternatives=_ALTERNATIVES if data.has_grounding and data.is_english else (),
    )
    if members := chosen.get("model.members", MEMBERS):
        return advised._replace(settings={"model.members": members} | _WITH_MEMBERS)
    # Without members, more epochs on a small set only unlearn what the joint encoder knows.
    return advised._replace(questions_to_see=0)


def _can_honour(chosen: Mapping[str, Any]) -> bool:
    """The model reads whole questions with a text encoder, and has no single last layer."""
    changes_words = chosen.keys() & {"data.glove", "data.max_words", "data.dropped_relations"}
    declines_text_encoder = chosen.get("data.text_encoder", TEXT_ENCODER) is None
    return not (changes_words or declines_text_encoder or chosen.get("optim.learned_mixin"))
