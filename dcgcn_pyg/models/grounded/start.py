"""The settings that `grounded` measures before it trains, and the answers that it adds to the run's list."""

from typing import Any

from dcgcn_pyg import InputError, Setup, TrainingSet

from .recipe import WHOLE_QUESTIONS

QUESTIONS_SAMPLED = 20_000  # for the joint encoder's suggestions
MOST_UNSEEN_ANSWERS = 3_000


def set_up(data: TrainingSet) -> Setup:
    _require_suitable(data)
    settings: dict[str, Any] = {}
    if not data.source:  # A run that is fine-tuned keeps its encoder.
        name, revision, width = data.text_encoder_choice()
        settings = {"encoder": name, "encoder_revision": revision, "text_width": width}

    # The pretrained networks know only English. They can recognise answers that training never had.
    joint_width = 0
    candidates: list[str] = []
    if data.is_english and (data.joint_encoder or data.key_width):
        summaries = data.joint_summaries(QUESTIONS_SAMPLED)
        joint_width = summaries.size(1)
        suggested = sorted(data.joint_encoder.proposals(summaries)) if data.joint_encoder else []
        question_words = [word for word in data.vocabulary.words[1:] if word.isalnum()]
        candidates = [*data.detector_names, *suggested, *question_words]
    still_unseen = _still_unseen(data)
    unseen = data.new_answers(candidates)[: MOST_UNSEEN_ANSWERS - still_unseen]

    settings |= {
        "graph": bool(data.settings["model.graph"] and data.key_width and data.is_english),
        "joint_width": joint_width,
        "key_width": data.key_width,
        "tiles": data.tiles,
        "unseen_answers": still_unseen + len(unseen),
    }
    return Setup(settings, answers=unseen)


def _still_unseen(data: TrainingSet) -> int:
    """How many of the list's last answers occur in neither the source's training data nor the new."""
    if not (data.source and data.settings["model.unseen_answers"]):
        return 0
    unseen_by_source = set(data.source.answers[-data.settings["model.unseen_answers"] :])
    count = 0
    for answer, images in reversed(list(zip(data.vocabulary.answers, data.images_per_answer(), strict=True))):
        if images or answer not in unseen_by_source:
            break
        count += 1
    return count


def _require_suitable(data: TrainingSet) -> None:
    place = f"model {data.settings['model.name']!r}"
    cuts_words = data.settings["data.max_words"] < WHOLE_QUESTIONS or data.settings["data.dropped_relations"]
    if cuts_words or not data.feature_width:
        remedy = "Leave out max_words and dropped_relations, or choose another."
        raise InputError(place, "reads whole questions about regions with features", remedy)
    if not (data.settings["data.text_encoder"] or data.source):
        raise InputError(place, "needs a text encoder", "Leave out text_encoder=null, or choose glimpse.")
