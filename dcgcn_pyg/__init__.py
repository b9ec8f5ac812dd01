"""Graph visual question answering on PyTorch Geometric. These names are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcgcn_preprocess.errors import InputError
    from dcgcn_preprocess.image_graph import image_graph
    from dcgcn_preprocess.question_graph import question_graph
    from dcgcn_pyg.asking.predictor import Predictor
    from dcgcn_pyg.data.dataset import VQADataset
    from dcgcn_pyg.data.transforms import Encode
    from dcgcn_pyg.models.dcgcn import DCGCN
    from dcgcn_pyg.nn.conv import DCGCNConv

__all__ = [
    "DCGCN",
    "DCGCNConv",
    "Encode",
    "InputError",
    "Predictor",
    "VQADataset",
    "image_graph",
    "question_graph",
]

# Each name is imported on first use, so the layer comes without spaCy, lmdb or transformers.
_MODULES = {
    "DCGCN": "dcgcn_pyg.models.dcgcn",
    "DCGCNConv": "dcgcn_pyg.nn.conv",
    "Encode": "dcgcn_pyg.data.transforms",
    "InputError": "dcgcn_preprocess.errors",
    "Predictor": "dcgcn_pyg.asking.predictor",
    "VQADataset": "dcgcn_pyg.data.dataset",
    "image_graph": "dcgcn_preprocess.image_graph",
    "question_graph": "dcgcn_preprocess.question_graph",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__])
