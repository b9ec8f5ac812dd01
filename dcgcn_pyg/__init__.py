"""Graph visual question answering on PyTorch Geometric. These names are the public interface."""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcgcn_preprocess.errors import InputError
    from dcgcn_preprocess.image_graph import image_graph
    from dcgcn_preprocess.question_graph import question_graph
    from dcgcn_pyg.api.evaluation import evaluate, predict
    from dcgcn_pyg.api.predictor import Predictor
    from dcgcn_pyg.api.training import train
    from dcgcn_pyg.data.batch import VQABatch
    from dcgcn_pyg.data.dataset import Encode, VQADataset
    from dcgcn_pyg.data.graphs import register_graph
    from dcgcn_pyg.models.base import VQAModel, register_model
    from dcgcn_pyg.models.convs import register_conv
    from dcgcn_pyg.models.dcgcn import DCGCN
    from dcgcn_pyg.models.settings import PositiveInt, Probability
    from dcgcn_pyg.nn.conv import DCGCNConv
    from dcgcn_pyg.nn.layout import Layout
    from dcgcn_pyg.nn.recorder import record_attention
    from dcgcn_pyg.nn.spatial import spatial_classes

__version__: str
# Each name is imported on first use, so the layer comes without spaCy, lmdb or transformers.
_EXPORTS = {
    "dcgcn_preprocess.errors": ["InputError"],
    "dcgcn_preprocess.image_graph": ["image_graph"],
    "dcgcn_preprocess.question_graph": ["question_graph"],
    "dcgcn_pyg.api.evaluation": ["evaluate", "predict"],
    "dcgcn_pyg.api.predictor": ["Predictor"],
    "dcgcn_pyg.api.training": ["train"],
    "dcgcn_pyg.data.batch": ["VQABatch"],
    "dcgcn_pyg.data.dataset": ["Encode", "VQADataset"],
    "dcgcn_pyg.data.graphs": ["register_graph"],
    "dcgcn_pyg.models.base": ["VQAModel", "register_model"],
    "dcgcn_pyg.models.convs": ["register_conv"],
    "dcgcn_pyg.models.dcgcn": ["DCGCN"],
    "dcgcn_pyg.models.settings": ["PositiveInt", "Probability"],
    "dcgcn_pyg.nn.conv": ["DCGCNConv"],
    "dcgcn_pyg.nn.layout": ["Layout"],
    "dcgcn_pyg.nn.recorder": ["record_attention"],
    "dcgcn_pyg.nn.spatial": ["spatial_classes"],
}
__all__ = [
    "DCGCN",
    "DCGCNConv",
    "Encode",
    "InputError",
    "Layout",
    "PositiveInt",
    "Predictor",
    "Probability",
    "VQABatch",
    "VQADataset",
    "VQAModel",
    "evaluate",
    "image_graph",
    "predict",
    "question_graph",
    "record_attention",
    "register_conv",
    "register_graph",
    "register_model",
    "spatial_classes",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version("dcgcn-pyg")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__, "__version__"])
