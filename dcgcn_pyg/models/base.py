"""What a model is, and building one from its settings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.data import HeteroData

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, VQABatch
from dcgcn_pyg.data.graphs import require_graph, with_image_graph
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.nn.recorder import current_recording, recording

_COMMON_SETTINGS = {"image_graph", "question_only"}  # They need no keyword.


class VQAModel(nn.Module):
    """A model takes `(num_words, num_answers, feature_width)` and its settings as keywords.

    Its `forward` turns a `VQABatch` into logits `[questions, answers]`. The rest is optional:

    - `presets` maps a preset's name to the settings that it changes.
    - `self.embedding` and a `word_width` setting let words start from pretrained vectors.
    - `self.classifier`, the last linear layer, allows the answer prior and the learned-mixin loss.
    - `shares_images` gives it each image once in evaluation. It then calls `batch.per_question`.
    - `has_softmax` makes the answers compete in a softmax. Otherwise each has a sigmoid.
    - `reads_labels = False` spares it the regions' names wherever they have features.
    - `reads_pairs` gives it `batch.paired()`.
    - `knows_every_word` says that a text encoder reads the words, so that `Predictor` calls none unknown.
    - The settings `num_relations` and `edge_attr_width` are filled in from the image graph.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    shares_images = False
    has_softmax = False
    reads_labels = True
    reads_pairs = False
    knows_every_word = False
    reads_grounding = needs_groundings = False  # `grounded` gets `batch.grounding`, and its memos.
    _image_graph = DEFAULT_GRAPH
    _question_only = False
    _can_replay = False  # Its step reads nothing from the host, so a CUDA graph can hold it.
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(feature_width))
        self.register_buffer("feature_scale", torch.ones(feature_width))

    def __call__(self, batch: VQABatch | HeteroData, *arguments: Any, **options: Any) -> Any:
        batch = self.prepare_batch(batch)
        if self._question_only:
            batch = batch.without_images()
        if not (self._question_only and (shown := current_recording())):
            return super().__call__(batch, *arguments, **options)
        with recording(len(batch.tokens), 1) as attention:  # The blank region is none of the image's.
            logits = super().__call__(batch, *arguments, **options)
        shown.attention.extend(one for one in attention if "regions" not in (one.rows, one.columns))
        return logits

    def prepare_batch(self, batch: VQABatch | HeteroData) -> VQABatch:
        """What `forward` gets: a `VQABatch` with the model's image graph, and standardised features."""
        if not isinstance(batch, VQABatch):
            batch = VQABatch.from_pyg(batch)
        if batch.image_graph == DEFAULT_GRAPH != self._image_graph:
            batch = with_image_graph(batch, self._image_graph)
        batch = batch.without_empty_images()
        if self.reads_pairs:
            batch = batch.paired()
        if batch.is_standardized:
            return batch
        features = batch.features.to(self.feature_mean.dtype, copy=True)
        features.sub_(self.feature_mean).mul_(self.feature_scale)
        return replace(batch, features=features, is_standardized=True)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """In float32, `[questions]`: the softmax's cross-entropy, or each answer's binary one, summed."""
        if self.has_softmax:
            return cross_entropy(logits.float(), target, reduction="none")
        return binary_cross_entropy_with_logits(logits.float(), target, reduction="none").sum(dim=1)

    def parameter_groups(self) -> Iterable[Mapping[str, Any]]:
        """Dicts as torch's optimisers take them, for the weights that do not follow the run's settings.

        Each has `params`, and maybe `weight_decay` and either `lr` or `lr_factor`, a factor on the run's
        rate. The schedule scales every rate. A part of the model may have this method too.
        """
        return []

    def compile_parts(self) -> None:
        """Apply `torch.compile` where it helps. `system.compile` calls this."""


def answer_scores(model: VQAModel, logits: Tensor) -> Tensor:
    """From 0 to 1, `[questions, answers]`."""
    return logits.softmax(dim=1) if model.has_softmax else logits.sigmoid()


def register_model(name: str) -> Callable[[Part], Part]:
    """Make a subclass of `VQAModel` the model of `--model NAME`."""
    register = MODELS.register(name)

    def decorate(model: Part) -> Part:
        if not (isinstance(model, type) and issubclass(model, VQAModel)):
            raise InputError(f"model {name!r}", "is not a VQAModel", "Derive its class from VQAModel.")
        if "name" in settings_of(model):
            raise InputError(f"model {name!r}", "has a keyword `name`, which model.name hides", "Rename it.")
        return register(model)

    return decorate


def build_model(
    settings: Mapping[str, Any], num_words: int, num_answers: int, feature_width: int
) -> VQAModel:
    """From the `model` section of a run's settings. What that lacks takes the constructor's default."""
    given = dict(settings)
    name, image_graph = given.pop("name"), given.get("image_graph", DEFAULT_GRAPH)
    kind, place = model_class(name), f"model {name!r}"
    known = settings_of(kind)
    for key in given.keys() - known.keys() - _COMMON_SETTINGS:
        problem = f"has no setting {key}, which the run was trained with"
        raise InputError(place, problem, "Use the version of its code that trained the run.")
    require_graph(image_graph)
    values = {key: known[key].convert(key, value, place) for key, value in given.items() if key in known}
    # Defaults are not passed, so that a subclass may fix some of its parent's keywords.
    keywords = {key: value for key, value in values.items() if value != known[key].default}
    model = kind(num_words, num_answers, feature_width, **keywords)
    if image_graph != DEFAULT_GRAPH:
        model._image_graph = image_graph
    model._question_only = bool(given.get("question_only"))
    model.register_forward_hook(partial(_check_logits, place, num_answers))
    return model


def _check_logits(
    place: str, answers: int, model: nn.Module, inputs: tuple[VQABatch], logits: object
) -> None:
    expected = [inputs[0].num_questions, answers]
    found = f"shape {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if found != f"shape {expected}":
        remedy = f"Return logits of shape [questions, answers], here {expected}."
        raise InputError(place, f"forward returned {found}", remedy)
