"""The models, each a `VQAModel` in a file of its own."""

from importlib import import_module
from typing import TYPE_CHECKING

import msgspec

from dcgcn_pyg.models.settings import ModelSettings

if TYPE_CHECKING:
    from dcgcn_pyg.models.base import VQAModel

# By name, so that listing them imports no torch.
MODELS = {"dcgcn": "dcgcn.DCGCN", "hiecoatt": "hiecoatt.HieCoAtt", "butd": "butd.BUTD"}


def build_model(settings: ModelSettings, num_words: int, num_answers: int, feature_width: int) -> "VQAModel":
    options = msgspec.to_builtins(settings)
    module, _, kind = MODELS[options.pop("name")].partition(".")
    return getattr(import_module(f"{__name__}.{module}"), kind)(
        num_words, num_answers, feature_width, **options
    )
