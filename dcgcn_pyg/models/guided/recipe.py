"""The settings that `guided` trains with, and its advice to `auto`."""

from collections.abc import Mapping
from typing import Any

from dcgcn_pyg import Advice, DataSummary

# It is five times the size of MiniLM, and much better at single words: it knows that "teal" is cyan.
TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
MOST_QUESTION_WORDS = 256  # words: no question may have more

_COMMON = {
    "data.text_encoder": TEXT_ENCODER,
    "standardize": True,
    "optimizer": "muon",
    "epochs": 4,
    "lr": 8e-3,
    "weight_decay": 0.3,
    "batch_size": 128,
    "max_gradient_norm": 1.0,
    "schedule": "plateau",
    "curriculum": (0.5,),
    "prior_bias": False,
}
PRESETS = {
    "paper": _COMMON | {"max_words": MOST_QUESTION_WORDS, "lr": 2e-3, "epochs": 10},
    "small": _COMMON | {"hidden": 64, "dropout": 0.0},
}
# Muon takes steps of equal size in every direction, so on a few hundred questions it would also fit the
# noise.
FINE_TUNING = {
    "optim.optimizer": "adamw",
    "optim.lr": 2e-3,
    "optim.weight_decay": 0.1,
    "optim.batch_size": 64,
    "optim.epochs": 20,
    "optim.curriculum": (),
    "model.dropout": 0.2,
}


BUILTIN = "builtin:scenes"
# Fine-tuning mends a taught parse only slowly. Where the built-in run starts far off, as on CLEVR, a plain
# model overtakes it from about this many questions on.
ENOUGH_FOR_A_PLAIN_MODEL = 2_000
LEAST_BUILTIN_ACCURACY = 75  # percent
# A contextual model already answers most questions. It sees about this many more, whatever the set's size.
SEEN_IN_FINE_TUNING = 10_000
MOST_FINE_TUNING_EPOCHS = 10
TAUGHT_RATE = 0.1  # Its taught weights learn at this share of the rate, so that they forget nothing.


def advice(data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
    """`auto` asks twice: first with the user's settings, and after an `init` also with that run's."""
    advised = Advice(
        priority=2 if data.has_scene_graphs else 0,
        preset="small",
        paper_from=1_000_000,
        questions_to_see=400_000,
        init=BUILTIN if _can_start_from_builtin(data, chosen) else None,
        least_init_accuracy=LEAST_BUILTIN_ACCURACY if data.questions >= ENOUGH_FOR_A_PLAIN_MODEL else 0,
    )
    if not chosen.get("model.contextual"):
        return advised
    epochs = min(max(round(SEEN_IN_FINE_TUNING / max(data.questions, 1)), 1), MOST_FINE_TUNING_EPOCHS)
    return advised._replace(
        fine_tuning={"optim.epochs": epochs, "optim.batch_size": 32, "model.dropout": 0.1}
    )


def _can_start_from_builtin(data: DataSummary, chosen: Mapping[str, Any]) -> bool:
    """Its weights read English and labels. A user who shapes the model wants other weights."""
    shapes_model = any(key.startswith("model.") and key != "model.name" for key in chosen)
    chooses_words = chosen.keys() & {"data.text_encoder", "data.glove"}
    has_features = data.feature_width or data.edge_attr_width
    return data.is_english and not (has_features or shapes_model or chooses_words)
