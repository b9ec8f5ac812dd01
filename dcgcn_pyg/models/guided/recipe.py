"""The settings that `guided` trains with, and its advice to `auto`."""

from dcgcn_pyg import Advice, DataSummary

# It is five times the size of MiniLM, and much better at single words: it knows that "teal" is cyan.
TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
WHOLE_QUESTIONS = 256  # words: no question may have more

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
    "paper": _COMMON | {"max_words": WHOLE_QUESTIONS, "lr": 2e-3, "epochs": 10},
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


def advice(data: DataSummary) -> Advice:
    return Advice(
        priority=2 if data.has_scene_graphs else 0,
        preset="small",
        paper_from=1_000_000,
        questions_to_see=400_000,
    )
