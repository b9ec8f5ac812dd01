"""Each model's named recipes, as changes to the defaults."""

from typing import Any

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "dcgcn": {
        "paper": {},
        "small": {
            "model.hidden": 256,
            "model.image_layers": 2,
            "model.question_layers": 2,
            "model.alignment_levels": 2,
            "data.standardize": True,
            "optim.epochs": 6,
            "optim.lr": 3e-4,
            "optim.schedule": "linear",
            "optim.prior_bias": True,
        },
    },
}
