"""What a new model starts from: pretrained words, the answer prior and the features' statistics."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.encoders.text import load_text_encoder
from dcgcn_preprocess.graphs.spatial import SPATIAL_CLASSES
from dcgcn_preprocess.readers.glove import read_glove
from dcgcn_pyg.data.batch import DEFAULT_GRAPH, VQABatch
from dcgcn_pyg.data.batching import Batcher, soft_targets
from dcgcn_pyg.data.graphs import RELATIONS, SPATIAL
from dcgcn_pyg.data.scenes import tally_scenes
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.models.base import VQAModel, build_model
from dcgcn_pyg.models.guided import Guided
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.objective import LearnedMixin
from dcgcn_pyg.training.splits import TrainingData

QUESTIONS_SAMPLED = 32
_ADD_EMBEDDING = "Give it a keyword word_width, and self.embedding = nn.Embedding(num_words, word_width)."
_ADD_CLASSIFIER = "Make its last layer self.classifier = nn.Linear(width, num_answers)."


def new_model(run: Run, data: TrainingData, more_words: int = 0, more_answers: int = 0) -> Any:
    """With random weights from the run's seed."""
    torch.default_generator.manual_seed(run.config.seed)
    sizes = len(run.vocabulary.words) + more_words, len(run.vocabulary.answers) + more_answers
    model: Any = build_model(run.config.model, *sizes, run.origin.features.width)
    if not more_answers:
        model.use_vocabulary(run.vocabulary)
    if any(map(nn.parameter.is_lazy, model.parameters())):  # Lazy layers learn their sizes from a batch.
        with torch.no_grad():
            model.eval()(_sample_batch(run, data, model._image_graph))
    if run.config.optim.learned_mixin:
        if not _has_classifier(model, sizes[1]):
            raise _lacking(run, "optim.learned_mixin", _ADD_CLASSIFIER)
        model.mixin = LearnedMixin(model.classifier.weight.size(1), model.has_softmax)
    return model


def first_model(run: Run, data: TrainingData, chosen: Collection[str], reporter: Reporter) -> VQAModel:
    """The image graph settles the sizes of its edges, and pretrained vectors `model.word_width`."""
    config, vectors, encoder = run.config, {}, None
    _measure_edges(run, data, reporter)
    model = new_model(run, data)

    _drop_unsupported(model, run, chosen, reporter)
    if config.data.glove:
        vectors = _glove_vectors(Path(config.data.glove), data, reporter)
    if config.data.text_encoder and not (model.reads_grounding or isinstance(model, Guided)):
        encoder, words = load_text_encoder(config.data.text_encoder), data.vocabulary.words[1:]
        vectors = dict(zip(words, encoder.vectors(words).numpy(), strict=True))
    if vectors:
        width = len(next(iter(vectors.values())))
        if "word_width" in config.model:
            config.model["word_width"] = width
            model = new_model(run, data)
        if model.embedding.embedding_dim != width:
            raise _lacking(run, f"word vectors of width {width}", _ADD_EMBEDDING)
        _set_word_vectors(model, data, vectors)
    for name, buffer in model.named_buffers():
        if encoder and name.endswith("answer_vectors"):
            buffer.copy_(encoder.vectors(data.vocabulary.answers))
    if isinstance(model, Guided):
        model.start(tally_scenes(data.images, data.train.image_ids())[0], has_vectors=bool(vectors))
    if config.optim.prior_bias:
        _set_answer_prior(model, data)
    if config.data.standardize and run.inputs:
        model.feature_mean.copy_(torch.from_numpy(run.inputs.mean))
        model.feature_scale.copy_(torch.from_numpy(run.inputs.scale()))
    return model


def _measure_edges(run: Run, data: TrainingData, reporter: Reporter) -> None:
    settings, graph = run.config.model, run.config.model.get("image_graph", DEFAULT_GRAPH)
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
    """What the model does not support is an error if the user chose it. A preset goes without."""
    config, has_embedding = run.config, isinstance(getattr(model, "embedding", None), nn.Embedding)
    can_resize = "word_width" in config.model or "data.text_encoder" in chosen
    for key, off, is_supported, remedy in (
        ("data.glove", None, has_embedding, _ADD_EMBEDDING),
        ("data.text_encoder", None, (has_embedding and can_resize) or model.reads_grounding, _ADD_EMBEDDING),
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


def _sample_batch(run: Run, data: TrainingData, image_graph: str) -> VQABatch:
    rows = np.unique(np.linspace(0, len(data.train) - 1, QUESTIONS_SAMPLED, dtype=int))
    batcher, rows = (
        Batcher(data.train.take(rows), run.vocabulary, image_graph=image_graph),
        np.arange(len(rows)),
    )
    return batcher.assemble(rows, data.images.read(batcher.image_ids(rows)))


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
    """The other words keep their random vectors, at the same scale."""
    known = torch.from_numpy(np.stack(list(vectors.values())))
    model.embedding.weight.mul_(known.square().mean().sqrt())
    model.embedding.weight[[data.vocabulary.word_id(word) for word in vectors]] = known


@torch.no_grad()
def _set_answer_prior(model: Any, data: TrainingData) -> None:
    """Each answer's bias gives its mean target, so that no epoch is spent on learning that most are rare."""
    answers, scores = soft_targets(data.train, data.vocabulary)
    totals = np.bincount(answers.values, scores, len(data.vocabulary.answers))
    prior = torch.from_numpy((totals + 0.5) / (len(data.train) + 1))
    model.classifier.bias.copy_(prior.log() if model.has_softmax else prior.logit())
