"""What a model is, and the hooks by which it takes part in training and explaining."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad
from torch_geometric.data import HeteroData

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.plugins import Part
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, VQABatch
from dcgcn_pyg.data.example import Drawing, Example
from dcgcn_pyg.data.graphs import require_graph, with_image_graph
from dcgcn_pyg.data.size_groups import Group, SceneBytes, scene_sizes, size_groups
from dcgcn_pyg.data.training_set import Setup, TrainingSet
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.advice import Advice, DataSummary
from dcgcn_pyg.models.grouping import forward_in_groups
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.nn.recorder import current_recording, recording
from dcgcn_pyg.nn.vocabulary_axis import VocabularyAxis

_COMMON_SETTINGS = {"image_graph", "question_only"}  # Every model has these, even without the keywords.


class VQAModel(nn.Module):
    """The base class of all models.

    Your constructor takes `(num_words, num_answers, feature_width)`, followed by the model's settings as
    keywords. A value is checked against its keyword's annotation, or else the type of its default. Describe
    the settings under `Args:` in the class's docstring. `forward` turns a `VQABatch` into logits `[questions,
    answers]`. Use torch's random numbers, since no others are seeded.

    If you have the keywords `word_width`, `num_relations` or `edge_attr_width`, training fills them in from
    the pretrained word vectors and the image graph. Only for a graph of your own must you set `num_relations`
    yourself. If you have the keyword `image_graph`, pass it on. The attributes and methods below are
    optional.

    Attributes:
        presets: The settings that each preset changes, such as `{"small": {"hidden": 32, "lr": 3e-3}}`. A new
            name makes a new preset.
        fine_tuning: The settings that `--init` changes, such as `{"optim.lr": 1e-4}`.
        embedding: The word vectors. With this and `word_width`, they can start from GloVe or a text encoder.
        classifier: The last linear layer. `optim.prior_bias` and `optim.learned_mixin` need it.
        has_softmax: Set this to train with a softmax over the answers, instead of a sigmoid for each.
        shares_images: Set this for faster evaluation. The batch then holds each image once. Do the work that
            needs no question first, and then call `batch.per_question`.
        reads_labels: Set this to False for faster loading, if you ignore the names of regions that have
            features.
        reads_pairs: Set this to get `batch.region_pairs` and `batch.pair_of_edge`.
        reads_grounding: Set this to get `batch.grounding`.
        reads_answers: Set this too if you read `batch.grounding.answers`. An older cache then gets them
            added.
        needs_photo: With `reads_grounding`, set this to False if you use neither the joint encoder's states
            nor the detector's matches. They are then left empty, and asking is faster.
        encodes_words: Set this if the model runs `data.text_encoder` itself. Training then does not fill
            `embedding` from it.
        knows_every_word: Set this if a text encoder reads the words, so that none is reported as unknown.
        takes_static_shapes: Set this to False if the model cannot take batches that are padded with blank
            questions. `system.static_shapes` is then ignored.
        can_replay: Set this if a training step never reads from the host, so that a CUDA graph can replay it.
        scene_bytes: If you pad scenes to one size, define the method `scene_bytes(regions, labels, relations,
            edges)`. It returns about how many bytes a training step needs for one question, such as `40 *
            regions**2`. It gets NumPy arrays: the padded numbers of regions, of distinct labels and of
            distinct relations, and the mean number of edges. A batch that is mostly padding, or over 512 MB,
            then goes through `forward` and its hooks in several groups. A question's logits must not depend
            on the other questions. The `more_answers` that its group lacks get the logit -10,000.
    """

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    fine_tuning: ClassVar[Mapping[str, Any]] = {}
    has_softmax = False
    shares_images = False
    reads_labels = True
    reads_pairs = False
    reads_grounding = False
    reads_answers = False
    needs_photo = True
    encodes_words = False
    knows_every_word = False
    takes_static_shapes = True
    can_replay = False
    scene_bytes: SceneBytes | None = None
    _question_only = False
    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self, feature_width: int, image_graph: str = DEFAULT_GRAPH) -> None:
        super().__init__()
        self._image_graph = image_graph
        self._graph_settings: Mapping[str, Any] = {}
        self.register_buffer("feature_mean", torch.zeros(feature_width))
        self.register_buffer("feature_scale", torch.ones(feature_width))

    def __call__(self, batch: VQABatch | HeteroData, *arguments: Any, **options: Any) -> Any:
        batch = self.prepare_batch(batch)
        # Further arguments may hold a value for each question, and cannot be divided.
        if not (arguments or options) and (groups := groups_of(self, batch)):
            return forward_in_groups(super().__call__, self.more_answers, batch, groups)
        if not self._question_only:
            return super().__call__(batch, *arguments, **options)
        batch = batch.without_images()
        if not (shown := current_recording()):
            return super().__call__(batch, *arguments, **options)
        # The model sees one blank region. Attention on that must not be drawn on the real image.
        with recording(len(batch.tokens), 1) as attention:
            logits = super().__call__(batch, *arguments, **options)
        shown.attention.extend(one for one in attention if "regions" not in (one.rows, one.columns))
        return logits

    def prepare_batch(self, batch: VQABatch | HeteroData) -> VQABatch:
        """What `forward` gets: a `VQABatch` with the model's image graph, and standardised features."""
        if not isinstance(batch, VQABatch):
            batch = VQABatch.from_pyg(batch, grounding=self.reads_grounding)
        if batch.image_graph == DEFAULT_GRAPH != self._image_graph:
            batch = with_image_graph(batch, self._image_graph, self._graph_settings)
        batch = batch.without_empty_images()
        if self.reads_pairs:
            batch = batch.paired()
        if batch.is_standardized:
            return batch
        return replace(batch, features=self.standardize_features(batch.features), is_standardized=True)

    def standardize_features(self, features: Tensor) -> Tensor:
        """Return `features` less `self.feature_mean`, times `self.feature_scale`. Override this to get them
        as they are stored, as you need the detector's keys.
        """
        features = features.to(self.feature_mean.dtype, copy=True)
        return features.sub_(self.feature_mean).mul_(self.feature_scale)

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return each question's loss, `[questions]`. Override this to replace the cross-entropy."""
        target = as_wide(target, logits)
        if self.has_softmax:
            return cross_entropy(logits.float(), target, reduction="none")
        return binary_cross_entropy_with_logits(logits.float(), target, reduction="none").sum(dim=1)

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        """Override this to tell `auto` which data suits the model, and how to train it there.

        `chosen` has the settings that the user gave, by their full names, such as `optim.lr`.
        """
        return Advice()

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        """Override this to choose settings, words and answers from the data, before a new run is built."""
        return Setup()

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Override this to see the run's `vocabulary.words` and `vocabulary.answers`, before any batch."""

    def fill_weights(self, data: TrainingSet) -> None:
        """Override this to give weights their first values from the data. It is called once for a new run,
        without gradients. With `--init`, the earlier run's weights are copied in afterwards.
        """

    def vocabulary_axes(self) -> Iterable[VocabularyAxis]:
        """Override this to tell `--init` which rows of your weights stand for words, answers or relations. A
        submodule may define it too.

        For a weight that you leave out, these are the axes that grow if the model is built with more of each.
        """
        return []

    def more_answers(self, batch: VQABatch) -> list[str]:
        """Override this to give answers that the run's list lacks. `forward` adds a last column for each."""
        return []

    @property
    def has_more_answers(self) -> bool:
        """Whether `more_answers` may give any. Override this if that depends on your settings."""
        return type(self).more_answers is not VQAModel.more_answers

    def parameter_groups(self) -> Iterable[Mapping[str, Any]]:
        """Override this to give some weights their own learning rate. A submodule may define it too.

        Return a dict for each group, with `params`, optionally `weight_decay`, and either `lr` or
        `lr_factor`, which multiplies the run's rate. Every rate follows the schedule.
        """
        return []

    def own_figures(self, example: Example) -> Iterable[Drawing]:
        """Override this to add figures to an explanation, from the attention that `forward` recorded."""
        return []

    def compile_parts(self) -> None:
        """Apply `torch.compile` where it helps. `system.compile` calls this."""


def groups_of(model: VQAModel, batch: VQABatch) -> list[Group]:
    """The groups in which the model takes a prepared batch. There are none if it takes the batch whole."""
    if model.scene_bytes is None or model._question_only or batch.static:
        return []
    groups = size_groups(scene_sizes(batch), model.scene_bytes)
    return groups if len(groups) > 1 else []


def as_wide(of_listed: Tensor, logits: Tensor) -> Tensor:
    """Pads `[questions, listed answers]` with zeros for the columns of a model's `more_answers`."""
    more = logits.size(1) - of_listed.size(1)
    return pad(of_listed, (0, more)) if more else of_listed


def answers_of(model: VQAModel, vocabulary: Vocabulary, batch: VQABatch) -> list[str]:
    """What each column of the model's logits for this batch stands for."""
    more = model.more_answers(batch.without_images() if model._question_only else batch)
    return vocabulary.answers + more if more else vocabulary.answers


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
    settings: Mapping[str, Any],
    num_words: int,
    num_answers: int,
    feature_width: int,
    graph_settings: Mapping[str, Any] | None = None,
) -> VQAModel:
    """Builds the model that the `model` section of a run's settings describes."""
    given = dict(settings)
    name = given.pop("name")
    place = f"model {name!r}"
    kind = model_class(name)
    known = settings_of(kind)
    for key in given.keys() - known.keys() - _COMMON_SETTINGS:
        problem = f"has no setting {key}, which the run was trained with"
        raise InputError(place, problem, "Use the version of its code that trained the run.")
    image_graph = given.get("image_graph", DEFAULT_GRAPH)
    require_graph(image_graph, graph_settings or {})
    values = {key: known[key].convert(key, value, place) for key, value in given.items() if key in known}
    # Defaults are not passed, so that a subclass may fix some of its parent's keywords.
    keywords = {key: value for key, value in values.items() if value != known[key].default}
    model = kind(num_words, num_answers, feature_width, **keywords)
    if image_graph != DEFAULT_GRAPH:
        model._image_graph = image_graph
    model._graph_settings = graph_settings or {}
    model._question_only = bool(given.get("question_only"))
    model.register_forward_hook(partial(_check_logits, place, num_answers))
    return model


def _check_logits(place: str, answers: int, model: VQAModel, inputs: tuple[VQABatch], logits: object) -> None:
    expected = [inputs[0].num_questions, answers + len(model.more_answers(inputs[0]))]
    found = f"shape {list(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
    if found != f"shape {expected}":
        remedy = f"Return logits of shape [questions, answers], here {expected}."
        raise InputError(place, f"forward returned {found}", remedy)


def best_answers(model: VQAModel, vocabulary: Vocabulary, batch: VQABatch, logits: Tensor) -> list[str]:
    """Each question's best answer, from the model's `logits` `[questions, answers]` for this batch."""
    answers = answers_of(model, vocabulary, batch)
    return [answers[column] for column in logits.argmax(dim=1).tolist()]
