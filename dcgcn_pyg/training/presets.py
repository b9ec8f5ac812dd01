"""Each model's named recipes, as changes to the defaults."""

from typing import Any

_ON_A_CPU = {
    "model.hidden": 128,
    "data.standardize": True,
    "optim.epochs": 4,
    "optim.lr": 1e-3,
    "optim.schedule": "linear",
    "optim.prior_bias": True,
}
_TWO_BLOCKS = {"model.image_layers": 2, "model.question_layers": 2, "model.alignment_levels": 2}
_ONE_OF_A_THOUSAND = {"data.max_words": 26, "data.max_answers": 1000, "data.target": "consensus"}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "dcgcn": {
        "paper": {},
        "small": {**_ON_A_CPU, **_TWO_BLOCKS},
        "plus": {
            **_ON_A_CPU,
            **_TWO_BLOCKS,
            "model.gated_graphs": True,
            "model.answer_vectors": True,
            "data.text_encoder": "sentence-transformers/all-MiniLM-L6-v2",
        },
    },
    "hiecoatt": {
        "paper": {
            **_ONE_OF_A_THOUSAND,
            "optim.optimizer": "rmsprop",
            "optim.epochs": 256,
            "optim.patience": 5,
            "optim.batch_size": 300,
            "optim.lr": 4e-4,
            "optim.schedule": "constant",
        },
        "small": {
            **_ON_A_CPU,
            **_ONE_OF_A_THOUSAND,
            "model.word_width": 128,
            "model.dropout": 0.1,
            "optim.lr": 2e-3,
        },
    },
    "butd": {
        "paper": {
            "optim.optimizer": "adamax",
            "optim.epochs": 13,
            "optim.batch_size": 512,
            "optim.lr": 2e-3,
            "optim.betas": (0.9, 0.999),
            "optim.max_gradient_norm": 0.25,
        },
        "small": {
            **_ON_A_CPU,
            "model.hidden": 256,
            "model.word_width": 128,
            "model.answer_hidden": 1024,
            "model.dropout": 0.1,
            "model.answer_dropout": 0.1,
            "model.layer_norm": True,
        },
    },
}
