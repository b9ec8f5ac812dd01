"""What `grounded` takes from the pretrained networks before it trains: more answers, and their vectors."""

from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np
import torch

from dcgcn_preprocess import encoders
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.memos import StoredGroundings
from dcgcn_preprocess.encoders.composed import ComposedExtractor
from dcgcn_preprocess.encoders.pretrained import model_name
from dcgcn_preprocess.encoders.text import load_text_encoder
from dcgcn_preprocess.encoders.things import THINGS
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of
from dcgcn_preprocess.graphs.spatial import DIRECTIONS
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_pyg.data.answers import plain
from dcgcn_pyg.data.batching import Batcher, soft_targets
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.models.grounded import Grounded
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.training.splits import TrainingData

QUESTIONS_SAMPLED, MOST_UNSEEN = 20_000, 3_000
_ANSWER_DIRECTIONS = ("left", "right", "top", "bottom", "above", "below")


def with_grounded_settings(config: Config, data: TrainingData) -> TrainingData:
    """Measures the model's settings. The list gains answers that the pretrained networks can recognise."""
    recipe, settings = data.images.recipe, config.data
    if settings.max_words < MAX_QUESTION_WORDS or settings.dropped_relations or not recipe.width:
        problem = "reads whole questions about regions with features"
        raise InputError(
            "model 'grounded'", problem, "Leave out max_words and dropped_relations, or choose another."
        )
    is_english = {language_of(split.parser) for split in data.origin.splits.values()} == {ENGLISH}
    if not (settings.text_encoder or config.init):
        raise InputError(
            "model 'grounded'", "needs a text encoder", "Leave out text_encoder=null, or choose glimpse."
        )
    if not config.init:
        name = model_name(settings.text_encoder or "")
        text = load_text_encoder(name)
        width = text.vectors(["a"]).size(1)
        config.model |= {
            "encoder": name,
            "encoder_revision": text.pretrained.revisions.get(name, ""),
            "text_width": width,
        }

    answers, joint_width, unseen = data.vocabulary.answers, 0, list[str]()
    extractor = _extractor(recipe) if recipe.is_grounded else None
    detector = extractor and extractor.detector
    if extractor and is_english:
        rows = np.arange(0, len(data.train), len(data.train) // QUESTIONS_SAMPLED + 1)
        groundings = StoredGroundings(data.images).read(Batcher(data.train, data.vocabulary).asked(rows))
        summaries = torch.from_numpy(np.stack([each.summary for each in groundings])).float()
        joint_width, words = summaries.size(1), [word for word in data.vocabulary.words[1:] if word.isalnum()]
        unseen = [
            *THINGS * bool(detector),
            *sorted(extractor.joint.proposals(summaries) if extractor.joint else ()),
            *words,
        ]
    form, is_listed = data.train.form, settings.answers is not None
    unseen = list(
        {
            form(each): each for each in unseen if form(each) and data.vocabulary.answer_id(each, form) < 0
        }.values()
    )
    unseen = unseen[: MOST_UNSEEN * (not is_listed)]
    config.model |= {
        "graph": bool(config.model["graph"] and detector and is_english),
        "joint_width": joint_width,
        "key_width": detector.key_width if detector else 0,
        "tiles": len(extractor.tiles) if extractor else 0,
        "unseen_answers": len(unseen),
    }
    return replace(data, vocabulary=Vocabulary(data.vocabulary.words, answers + unseen))


@torch.no_grad()
def fill_grounded(model: VQAModel, data: TrainingData, keep_mean: bool) -> None:
    """With `keep_mean`, the words keep the mean that the weights were trained with."""
    assert isinstance(model, Grounded)
    vocabulary, texts = data.vocabulary, list(map(plain, data.vocabulary.answers))
    if not keep_mean:
        model.word_mean.copy_(model.text_encoder.encode(vocabulary.words[1:]).mean(dim=0))
    model.answer_vectors.copy_(model.text_encoder.vectors(texts))
    answers, scores = soft_targets(data.train, vocabulary)
    pairs = np.stack([answers.values, data.train.images[answers.row_of_value()]])[:, scores > 0]
    model.answer_images.copy_(
        torch.from_numpy(np.bincount(np.unique(pairs, axis=1)[0], minlength=len(texts)))
    )
    if not model.needs_groundings:
        return
    extractor = _extractor(data.images.recipe)
    if model.joint and extractor.joint and (tokens := extractor.joint.answer_vectors(texts)) is not None:
        model.answer_tokens.copy_(tokens)
    if model.graph and extractor.detector:
        model.graph.queries.copy_(extractor.detector.queries(texts))
        model.graph.kinds.copy_(torch.tensor(list(map(_kind, texts))))


def _kind(answer: str) -> tuple[float, ...]:
    direction = DIRECTIONS[answer] if answer in _ANSWER_DIRECTIONS else (0, 0)
    is_number = answer.isdecimal() and len(answer) < 4
    return *direction, {"yes": 1, "no": -1}.get(answer, 0), int(answer) if is_number else -1


def _extractor(recipe: FeatureRecipe) -> ComposedExtractor:
    return _loaded(msgspec.json.encode(recipe))


@lru_cache(maxsize=1)
def _loaded(recipe: bytes) -> ComposedExtractor:
    """Kept for the next seed. In float32 on the CPU, its weights stay in their files until they are read."""
    options = encoders.ExtractorOptions(device="cpu", precision="fp32")
    extractor = encoders.load_extractor(options, msgspec.json.decode(recipe, type=FeatureRecipe))
    assert isinstance(extractor, ComposedExtractor)
    return extractor
