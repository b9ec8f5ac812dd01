"""The settings that models on the advisers train with, and their advice to `auto`."""

from collections.abc import Mapping
from typing import Any

from dcgcn_pyg import Advice, DataSummary, InputError, TrainingSet

WHOLE_QUESTIONS = 256  # words: no question may have more
MOST_PRECEDENTS = 20_000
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
ADVISED = ADVISERS_ALONE | {"advised": True, "standardize": True, "lr": 2e-3, "weight_decay": 0.1}

# The joint encoder's accuracy on open questions is 37 on GQA, 23 on DAQUAR and 9 on SLAKE's scans. Where it
# knows the photos, members only overfit. Where it does not, they do most of the work. Between these,
# validation decides.
KNOWS_THE_PHOTOS = 20
KNOWS_LITTLE = 12
# The members are the networks of `glimpse`, and train best with its recipe.
_WITH_MEMBERS = {"optim.batch_size": 128, "optim.label_smoothing": 0.1}
# The advisers read whole questions with their own text encoder, and have no single last layer.
_BEYOND_ADVISERS = ("data.glove", "data.text_encoder", "data.max_words", "data.dropped_relations")


def suits(data: DataSummary, chosen: Mapping[str, Any]) -> bool:
    is_declined = chosen.keys() & _BEYOND_ADVISERS or chosen.get("optim.learned_mixin")
    is_wanted = chosen.get("model.advised", not is_declined)
    return bool(is_wanted and data.has_grounding and data.is_english and not data.has_scene_graphs)


def advice(data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
    accuracy = data.joint_accuracy
    is_clear = accuracy is not None and not KNOWS_LITTLE <= accuracy < KNOWS_THE_PHOTOS
    alternatives = () if is_clear else [{"model.members": 0}, {"model.members": MEMBERS}]
    advised = Advice(priority=3, preset="advised", paper_from=None, alternatives=alternatives)
    # This serves where there are too few images for a trial.
    knows_little = accuracy < KNOWS_LITTLE if accuracy is not None else not data.has_joint_encoder
    usual_members = MEMBERS if knows_little else 0
    if members := chosen.get("model.members", usual_members):
        return advised._replace(settings={"model.members": members} | _WITH_MEMBERS)
    # Without members, more epochs only unlearn what the advisers know.
    return advised._replace(questions_to_see=0)


def settings_from(data: TrainingSet) -> dict[str, Any]:
    place = f"model {data.settings['model.name']!r}"
    encoders = data.encoders
    if not (encoders.detector or encoders.joint_width):
        problem = "builds on advisers, and no detector or joint encoder has read these questions"
        raise InputError(
            place, problem, "Ask in English about photos from the default extractor, or choose another."
        )
    if data.settings["data.max_words"] < WHOLE_QUESTIONS or data.settings["data.dropped_relations"]:
        raise InputError(
            place,
            "builds on advisers, which read whole questions",
            "Leave out max_words and dropped_relations.",
        )
    precedents = data.settings["model.precedents"]
    if data.source and precedents:  # The number is the source's, whose precedents stay.
        precedents = max(precedents, min(precedents + data.num_questions, MOST_PRECEDENTS))
    else:
        precedents = min(precedents, data.num_questions)
    is_open = data.settings["model.open_answers"] and not data.settings["data.answers"]
    return {"encoders": encoders, "open_answers": is_open, "precedents": precedents}
