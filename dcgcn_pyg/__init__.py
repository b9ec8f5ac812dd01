"""Graph visual question answering on PyTorch Geometric. These names are the public interface.

Import every name from `dcgcn_pyg`, whose `__version__` is the version. The functions print nothing unless you
pass `verbose=True`, and send their warnings to the logger `dcgcn_pyg`. They work in a notebook and in any
thread, and a script needs no `__main__` guard. They leave signal handlers, thread counts and torch's random
state as they found them.

On a CPU, the commands save a few hundred megabytes by setting `ONEDNN_PRIMITIVE_CACHE_CAPACITY=16` and
`LRU_CACHE_CAPACITY=16`. To get the same, set both before you start Python.
"""

from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dcgcn_preprocess.api import add_images as add_images
    from dcgcn_preprocess.api import add_questions as add_questions
    from dcgcn_preprocess.api import split as split
    from dcgcn_preprocess.base.errors import InputError as InputError
    from dcgcn_preprocess.cache.scenes import PackedScenes as PackedScenes
    from dcgcn_preprocess.encoders import register_image_encoder as register_image_encoder
    from dcgcn_preprocess.encoders import register_joint_encoder as register_joint_encoder
    from dcgcn_preprocess.encoders import register_text_encoder as register_text_encoder
    from dcgcn_preprocess.encoders.images import ImageEncoder as ImageEncoder
    from dcgcn_preprocess.encoders.joint import JointEncoder as JointEncoder
    from dcgcn_preprocess.encoders.joint import Reading as Reading
    from dcgcn_preprocess.encoders.text import TextEncoder as TextEncoder
    from dcgcn_preprocess.encoders.text import load_text_encoder as load_text_encoder
    from dcgcn_preprocess.graphs.dependency import question_graph as question_graph
    from dcgcn_preprocess.graphs.overlap import image_graph as image_graph
    from dcgcn_preprocess.graphs.spatial import spatial_classes as spatial_classes
    from dcgcn_preprocess.records.region_parts import RegionParts as RegionParts
    from dcgcn_pyg.api.evaluation import evaluate as evaluate
    from dcgcn_pyg.api.evaluation import predict as predict
    from dcgcn_pyg.api.predictor import Predictor as Predictor
    from dcgcn_pyg.api.training import train as train
    from dcgcn_pyg.data.batch import VQABatch as VQABatch
    from dcgcn_pyg.data.dataset import Encode as Encode
    from dcgcn_pyg.data.dataset import VQADataset as VQADataset
    from dcgcn_pyg.data.encoders import Encoders as Encoders
    from dcgcn_pyg.data.example import Drawing as Drawing
    from dcgcn_pyg.data.example import Example as Example
    from dcgcn_pyg.data.example import Outline as Outline
    from dcgcn_pyg.data.graphs import register_graph as register_graph
    from dcgcn_pyg.data.grounding import GroundedWords as GroundedWords
    from dcgcn_pyg.data.training_set import Setup as Setup
    from dcgcn_pyg.data.training_set import TrainingSet as TrainingSet
    from dcgcn_pyg.data.vocabulary import Vocabulary as Vocabulary
    from dcgcn_pyg.evaluation.metrics import register_metric as register_metric
    from dcgcn_pyg.models.advice import Advice as Advice
    from dcgcn_pyg.models.advice import DataSummary as DataSummary
    from dcgcn_pyg.models.advisers import AdvisedModel as AdvisedModel
    from dcgcn_pyg.models.advisers import AdvisersAlone as AdvisersAlone
    from dcgcn_pyg.models.ban import BAN as BAN
    from dcgcn_pyg.models.base import VQAModel as VQAModel
    from dcgcn_pyg.models.base import register_model as register_model
    from dcgcn_pyg.models.butd import BUTD as BUTD
    from dcgcn_pyg.models.convs import register_conv as register_conv
    from dcgcn_pyg.models.dcgcn import DCGCN as DCGCN
    from dcgcn_pyg.models.glimpse import Glimpse as Glimpse
    from dcgcn_pyg.models.glimpse import GlimpseMembers as GlimpseMembers
    from dcgcn_pyg.models.grounded import Grounded as Grounded
    from dcgcn_pyg.models.guided import Guided as Guided
    from dcgcn_pyg.models.guided import Link as Link
    from dcgcn_pyg.models.guided import Order as Order
    from dcgcn_pyg.models.guided import Phrase as Phrase
    from dcgcn_pyg.models.guided import Plan as Plan
    from dcgcn_pyg.models.guided import Planner as Planner
    from dcgcn_pyg.models.guided_exact import GuidedExact as GuidedExact
    from dcgcn_pyg.models.hiecoatt import HieCoAtt as HieCoAtt
    from dcgcn_pyg.models.losses import collect_losses as collect_losses
    from dcgcn_pyg.models.losses import record_loss as record_loss
    from dcgcn_pyg.models.mcan import MCAN as MCAN
    from dcgcn_pyg.models.regat import ReGAT as ReGAT
    from dcgcn_pyg.models.remarks import is_asking as is_asking
    from dcgcn_pyg.models.remarks import record_drawing as record_drawing
    from dcgcn_pyg.models.remarks import record_remark as record_remark
    from dcgcn_pyg.models.settings import NonNegativeInt as NonNegativeInt
    from dcgcn_pyg.models.settings import PositiveInt as PositiveInt
    from dcgcn_pyg.models.settings import Probability as Probability
    from dcgcn_pyg.models.text_states import TextStates as TextStates
    from dcgcn_pyg.nn.conv import DCGCNConv as DCGCNConv
    from dcgcn_pyg.nn.guided import GuidedConv as GuidedConv
    from dcgcn_pyg.nn.layout import Layout as Layout
    from dcgcn_pyg.nn.recorder import is_explaining as is_explaining
    from dcgcn_pyg.nn.recorder import record_attention as record_attention
    from dcgcn_pyg.nn.vocabulary_axis import VocabularyAxis as VocabularyAxis

__version__: str
# Each name is imported on first use, so the layer comes without spaCy, lmdb or transformers.
_EXPORTS = {
    "dcgcn_preprocess.api": ["add_images", "add_questions", "split"],
    "dcgcn_preprocess.base.errors": ["InputError"],
    "dcgcn_preprocess.encoders": [
        "register_image_encoder",
        "register_joint_encoder",
        "register_text_encoder",
    ],
    "dcgcn_preprocess.encoders.images": ["ImageEncoder"],
    "dcgcn_preprocess.encoders.joint": ["JointEncoder", "Reading"],
    "dcgcn_preprocess.encoders.text": ["TextEncoder", "load_text_encoder"],
    "dcgcn_preprocess.graphs.overlap": ["image_graph"],
    "dcgcn_preprocess.graphs.dependency": ["question_graph"],
    "dcgcn_pyg.api.evaluation": ["evaluate", "predict"],
    "dcgcn_pyg.api.predictor": ["Predictor"],
    "dcgcn_pyg.api.training": ["train"],
    "dcgcn_pyg.data.batch": ["VQABatch"],
    "dcgcn_pyg.data.dataset": ["Encode", "VQADataset"],
    "dcgcn_pyg.data.graphs": ["register_graph"],
    "dcgcn_pyg.evaluation.metrics": ["register_metric"],
    "dcgcn_pyg.models.ban": ["BAN"],
    "dcgcn_pyg.models.base": ["VQAModel", "register_model"],
    "dcgcn_pyg.models.butd": ["BUTD"],
    "dcgcn_pyg.models.convs": ["register_conv"],
    "dcgcn_pyg.models.dcgcn": ["DCGCN"],
    "dcgcn_pyg.models.glimpse": ["Glimpse", "GlimpseMembers"],
    "dcgcn_pyg.models.grounded": ["Grounded"],
    "dcgcn_pyg.models.guided": ["Link", "Order", "Phrase", "Plan", "Planner", "Guided"],
    "dcgcn_pyg.models.guided_exact": ["GuidedExact"],
    "dcgcn_pyg.models.hiecoatt": ["HieCoAtt"],
    "dcgcn_pyg.models.losses": ["collect_losses", "record_loss"],
    "dcgcn_pyg.models.remarks": ["record_drawing", "is_asking", "record_remark"],
    "dcgcn_pyg.models.mcan": ["MCAN"],
    "dcgcn_pyg.models.regat": ["ReGAT"],
    "dcgcn_pyg.models.settings": ["NonNegativeInt", "PositiveInt", "Probability"],
    "dcgcn_pyg.models.text_states": ["TextStates"],
    "dcgcn_pyg.nn.conv": ["DCGCNConv"],
    "dcgcn_pyg.nn.guided": ["GuidedConv"],
    "dcgcn_pyg.nn.layout": ["Layout"],
    "dcgcn_pyg.nn.recorder": ["record_attention", "is_explaining"],
    "dcgcn_preprocess.graphs.spatial": ["spatial_classes"],
    "dcgcn_preprocess.cache.scenes": ["PackedScenes"],
    "dcgcn_preprocess.records.region_parts": ["RegionParts"],
    "dcgcn_pyg.data.example": ["Drawing", "Example", "Outline"],
    "dcgcn_pyg.data.grounding": ["GroundedWords"],
    "dcgcn_pyg.data.training_set": ["Setup", "TrainingSet"],
    "dcgcn_pyg.data.vocabulary": ["Vocabulary"],
    "dcgcn_pyg.models.advice": ["Advice", "DataSummary"],
    "dcgcn_pyg.nn.vocabulary_axis": ["VocabularyAxis"],
    "dcgcn_pyg.models.advisers": ["AdvisedModel", "AdvisersAlone"],
    "dcgcn_pyg.data.encoders": ["Encoders"],
}
__all__ = sorted(name for names in _EXPORTS.values() for name in names)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return metadata.version("dcgcn-pyg")
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *__all__, "__version__"])
