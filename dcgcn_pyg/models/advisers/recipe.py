"""The settings that models on the advisers train with, and their advice to `auto`."""

from collections.abc import Mapping
from typing import Any

from dcgcn_pyg import Advice, DataSummary, InputError, TrainingSet

WHOLE_QUESTIONS = 256  # words: no question may have more
MEMBERS = 4
ADVISERS_ALONE = {
    "max_words": WHOLE_QUESTIONS,
    "standardize": False,
    "optimizer": "adamw",
    "epochs": 2,
    "batch_size": 64,
    "lr": 5e-3,
    "weight_decay": 0,
    "schedule": "linear",
    "prior_bias": False,
}
ADVISED = ADVISERS_ALONE | {"advised": True, "standardize": True, "epochs": 4, "lr": 2e-3, "weight_decay": 0.1}
# The members are the networks of `glimpse`, and train best with its recipe.
_WITH_MEMBERS = {"optim.batch_size": 128, "optim.label_smoothing": 0.1}
# The advisers read whole questions with their own text encoder, and have no single last layer.
_BEYOND_ADVISERS = ("data.glove", "data.text_encoder", "data.max_words", "data.dropped_relations")


def suits(data: DataSummary, chosen: Mapping[str, Any]) -> bool:
    is_declined = chosen.keys() & _BEYOND_ADVISERS or chosen.get("optim.learned_mixin")
    is_wanted = chosen.get("model.advised", not is_declined)
    return bool(is_wanted and data.has_grounding and data.is_english and not data.has_scene_graphs)


def advice(data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
    advised = Advice(priority=3, preset="advised", paper_from=10**12)
    if members := chosen.get("model.members", 0):
        return advised._replace(settings={"model.members": members} | _WITH_MEMBERS)
    # Without members, more epochs on a small set only unlearn what the advisers know.
    return advised._replace(questions_to_see=0)


def settings_from(data: TrainingSet) -> dict[str, Any]:
    place = f"model {data.settings['model.name']!r}"
    if not (data.encoders.detector or data.encoders.joint_width):
        problem = "builds on advisers, and no detector or joint encoder has read these questions"
        raise InputError(place, problem, "Ask in English about photos from the default extractor, or choose another.")
    if data.settings["data.max_words"] < WHOLE_QUESTIONS or data.settings["data.dropped_relations"]:
        raise InputError(place, "builds on advisers, which read whole questions", "Leave out max_words and dropped_relations.")
    return {
        "encoders": data.encoders,
        "open_answers": data.settings["model.open_answers"] and not data.settings["data.answers"],
        "precedents": min(data.settings["model.precedents"], data.num_questions),
    }
