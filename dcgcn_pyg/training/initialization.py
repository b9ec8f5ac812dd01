"""What a new model starts from: its own set-up, pretrained words, the answer prior and feature statistics."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.memos import StoredGroundings
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_preprocess.graphs.spatial import SPATIAL_CLASSES
from dcgcn_preprocess.readers.glove import read_glove
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, VQABatch
from dcgcn_pyg.data.batching import Batcher, soft_targets
from dcgcn_pyg.data.graphs import RELATIONS, SPATIAL
from dcgcn_pyg.data.training_set import TrainingSet
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.base import VQAModel, build_model
from dcgcn_pyg.models.settings import settings_of, stored
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.objective import LearnedMixin
from dcgcn_pyg.training.settings import flat_settings
from dcgcn_pyg.training.splits import TrainingData

QUESTIONS_SAMPLED = 32  # to measure the image graph's edges, and the sizes of lazy layers
_ADD_EMBEDDING = "Give it a keyword word_width, and self.embedding = nn.Embedding(num_words, word_width)."
_ADD_CLASSIFIER = "Make its last layer self.classifier = nn.Linear(width, num_answers)."


def with_model_setup(config: Config, data: TrainingData, source: Run | None) -> TrainingData:
    """Calls the model's `set_up`. Its settings go into `config`, and its vocabulary into the result."""
    name = config.model["name"]
    setup = model_class(name).set_up(_training_set(config, data, source))
    for key in setup.settings.keys() - config.model.keys():
        remedy = "Add that keyword to the constructor, so that the run can store it."
        raise InputError(f"model {name!r}", f"set_up chose {key}, which is none of its settings", remedy)
    config.model |= stored(dict(setup.settings))
    old = data.vocabulary
    words = list(dict.fromkeys([*old.words, *setup.words]))
    answers = [answer for answer in setup.answers if old.answer_id(answer, data.train.form) < 0]
    return replace(data, vocabulary=Vocabulary(words, old.answers + answers, old.relations))


def _training_set(config: Config, data: TrainingData, source: Run | None) -> TrainingSet:
    languages = {language_of(split.parser) for split in data.origin.splits.values()}
    return TrainingSet(
        settings=flat_settings(config),
        vocabulary=data.vocabulary,
        source=source.vocabulary if source else None,
        is_english=languages == {ENGLISH},
        _questions=data.train,
        _images=data.images,
        _read_weights=lambda run: Run.open(run).best_checkpoint().tensors,
    )


def new_model(run: Run, data: TrainingData, more_words: int = 0, more_answers: int = 0) -> Any:
    """Builds the run's model with random weights, which follow from its seed."""
    torch.default_generator.manual_seed(run.config.seed)
    num_words = len(run.vocabulary.words) + more_words
    num_answers = len(run.vocabulary.answers) + more_answers
    config = run.config
    model: Any = build_model(config.model, num_words, num_answers, run.origin.features.width, config.graph)
    if not more_answers:
        model.use_vocabulary(run.vocabulary)
    if any(map(nn.parameter.is_lazy, model.parameters())):  # Lazy layers learn their sizes from a batch.
        with torch.no_grad():
            model.eval()(_sample_batch(run, data, model._image_graph, model))
    if config.optim.learned_mixin:
        if not _has_classifier(model, num_answers):
            raise _lacking(run, "optim.learned_mixin", _ADD_CLASSIFIER)
        model.mixin = LearnedMixin(model.classifier.weight.size(1), model.has_softmax)
    return model


def first_model(
    run: Run, data: TrainingData, source: Run | None, chosen: Collection[str], reporter: Reporter
) -> VQAModel:
    """The model of a new run, with its first weights. `chosen` names the settings that the user gave.

    This also completes the run's settings with the sizes of the edges and the width of the word vectors.
    """
    config = run.config
    _measure_edges(run, data, reporter)
    model = new_model(run, data)
    _drop_unsupported(model, run, chosen, reporter)
    training_set = _training_set(config, data, source)

    vectors = {}
    if config.data.glove:
        vectors = _glove_vectors(Path(config.data.glove), data, reporter)
    elif not model.encodes_words and training_set.text_encoder:
        words = data.vocabulary.words[1:]
        vectors = dict(zip(words, training_set.text_encoder.vectors(words).numpy(), strict=True))
    if vectors:
        width = len(next(iter(vectors.values())))
        if "word_width" in config.model:
            config.model["word_width"] = width
            model = new_model(run, data)
        if model.embedding.embedding_dim != width:
            raise _lacking(run, f"word vectors of width {width}", _ADD_EMBEDDING)
        _set_word_vectors(model, data, vectors)

    if config.optim.prior_bias:
        _set_answer_prior(model, data)
    if config.data.standardize and run.inputs:
        model.feature_mean.copy_(torch.from_numpy(run.inputs.mean))
        model.feature_scale.copy_(torch.from_numpy(run.inputs.scale()))
    with torch.no_grad():
        model.fill_weights(training_set)
    return model


def _measure_edges(run: Run, data: TrainingData, reporter: Reporter) -> None:
    """Fills in `edge_attr_width` and `num_relations`, if the model has these settings."""
    settings = run.config.model
    graph = settings.get("image_graph", DEFAULT_GRAPH)
    if not settings.keys() & {"edge_attr_width", "num_relations"}:
        return
    batch = _sample_batch(run, data, graph)
    measured = {"edge_attr_width": 0 if batch.region_edge_attr is None else batch.region_edge_attr.size(1)}
    if graph == RELATIONS:
        types = len(run.vocabulary.relations) + 1
        measured = {"edge_attr_width": data.images.entry.edge_attr_width, "num_relations": types}
    elif graph == SPATIAL or batch.region_edge_type is None:
        measured["num_relations"] = SPATIAL_CLASSES * (graph == SPATIAL)
    elif settings.get("num_relations") == 0:
        reporter.warn(f"graph {graph!r} has edge types, but num_relations is 0: add --set num_relations=N")
    settings |= {key: value for key, value in measured.items() if key in settings}


def _drop_unsupported(model: VQAModel, run: Run, chosen: Collection[str], reporter: Reporter) -> None:
    """Turns off a preset's settings that the model does not support. The user's own are an error."""
    config = run.config
    has_embedding = isinstance(getattr(model, "embedding", None), nn.Embedding)
    can_resize = "word_width" in config.model or "data.text_encoder" in chosen
    for key, off, is_supported, remedy in (
        ("data.glove", None, has_embedding, _ADD_EMBEDDING),
        ("data.text_encoder", None, (has_embedding and can_resize) or model.encodes_words, _ADD_EMBEDDING),
        ("optim.prior_bias", False, _has_classifier(model, len(run.vocabulary.answers)), _ADD_CLASSIFIER),
    ):
        section, name = key.split(".")
        if getattr(getattr(config, section), name) and not is_supported:
            if key in chosen:
                raise _lacking(run, key, remedy)
            setattr(getattr(config, section), name, off)
            reporter.note(f"leaving out the preset's {key}, which this model does not support")
    is_ours = config.model["name"] in MODELS.built_in
    if is_ours and "model.image_graph" in chosen and "image_graph" not in settings_of(type(model)):
        reporter.warn(f"{config.model['name']} reads no image graph, so model.image_graph changes nothing")


def _has_classifier(model: nn.Module, answers: int) -> bool:
    bias = getattr(getattr(model, "classifier", None), "bias", None)
    return isinstance(bias, Tensor) and bias.shape == (answers,)


def _lacking(run: Run, what: str, remedy: str) -> InputError:
    return InputError(f"model {run.config.model['name']!r}", f"does not support {what}", remedy)


def _sample_batch(run: Run, data: TrainingData, image_graph: str, model: VQAModel | None = None) -> VQABatch:
    """Some evenly spaced training questions. With a `model`, they have the grounding that it reads."""
    sample = data.train.take(np.unique(np.linspace(0, len(data.train) - 1, QUESTIONS_SAMPLED, dtype=int)))
    batcher = Batcher(
        sample,
        run.vocabulary,
        image_graph=image_graph,
        graph_settings=run.config.graph,
        grounding=bool(model and model.reads_grounding),
    )
    rows = np.arange(len(sample))
    groundings = None
    if model is not None and run.needs_groundings(model):
        groundings = StoredGroundings(data.images).read(batcher.asked(rows))
    return batcher.assemble(rows, data.images.read(batcher.image_ids(rows)), groundings)


def _glove_vectors(path: Path, data: TrainingData, reporter: Reporter) -> dict[str, np.ndarray]:
    words = data.vocabulary.words[1:]
    vectors = read_glove(path, words)
    if not vectors:
        raise InputError(path, "has a vector for none of the training words", "Check --glove.")
    known = np.array([word in vectors for word in data.vocabulary.words])
    tally = data.train.tally(data.train.words)
    covered = sum(count for word, count in tally.items() if known[data.vocabulary.word_id(word)])
    reporter.note(
        f"GloVe covers {len(vectors):,} of {len(words):,} words ({len(vectors) / len(words):.1%}), "
        f"and {covered / sum(tally.values()):.1%} of their uses"
    )
    return vectors


@torch.no_grad()
def _set_word_vectors(model: Any, data: TrainingData, vectors: dict[str, np.ndarray]) -> None:
    """Words without a pretrained vector keep their random ones, which are scaled to the same size."""
    known = torch.from_numpy(np.stack(list(vectors.values())))
    model.embedding.weight.mul_(known.square().mean().sqrt())
    model.embedding.weight[[data.vocabulary.word_id(word) for word in vectors]] = known


@torch.no_grad()
def _set_answer_prior(model: Any, data: TrainingData) -> None:
    """Starts each answer at its mean target, so that no epoch is spent on learning that most are rare."""
    answers, scores = soft_targets(data.train, data.vocabulary)
    totals = np.bincount(answers.values, scores, len(data.vocabulary.answers))
    prior = torch.from_numpy((totals + 0.5) / (len(data.train) + 1))  # smoothed, so that none is 0 or 1
    model.classifier.bias.copy_(prior.log() if model.has_softmax else prior.logit())
