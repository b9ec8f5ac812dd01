"""The models, each a `VQAModel` in a file or a folder of its own, with its settings, recipe and figures."""

from importlib import import_module
from typing import Any

from dcgcn_preprocess.base.plugins import Registry

MODELS = Registry(
    "model",
    "dcgcn",
    "hiecoatt",
    "butd",
    "mcan",
    "regat",
    "ban",
    "guided",
    "guided_exact",
    "glimpse",
    "grounded",
    "advisers",
)


def model_class(name: str) -> Any:
    """Ours are imported on first use, so that listing them loads no torch."""
    if name in MODELS.built_in:
        import_module(f"{__name__}.{name}")
    return MODELS[name]
