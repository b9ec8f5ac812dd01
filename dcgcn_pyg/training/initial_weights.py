"""What a new model starts from, beyond random weights."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.glove import read_glove
from dcgcn_pyg.data.batching import soft_targets
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.training.corpus import Corpus
from dcgcn_pyg.training.run import Run
from dcgcn_pyg.training.text_vectors import TextEncoder

IMAGES_SAMPLED = 1_000
# Of the mean variance, added to each channel's: a channel that is nearly always zero must not be blown up.
VARIANCE_FLOOR = 0.01


def first_model(run: Run, corpus: Corpus, note: Callable[[str], None]) -> VQAModel:
    """Pretrained word vectors set the run's `model.word_width`."""
    config, vectors, encoder = run.config, {}, None
    if config.data.glove:
        vectors = word_vectors(Path(config.data.glove), corpus, note)
    if config.data.text_encoder:
        encoder, words = TextEncoder(config.data.text_encoder), corpus.vocabulary.words[1:]
        vectors = dict(zip(words, encoder.vectors(words).numpy(), strict=True))
    if vectors:
        config.model = replace(config.model, word_width=len(next(iter(vectors.values()))))
    torch.manual_seed(config.seed)
    model = run.new_model()
    if vectors:
        set_word_vectors(model, corpus, vectors)
    if encoder and getattr(config.model, "answer_vectors", False):
        model.get_buffer("meanings.answer_vectors").copy_(encoder.vectors(corpus.vocabulary.answers))
    if config.optim.prior_bias:
        set_answer_prior(model, corpus)
    if config.data.standardize:
        set_feature_statistics(model, corpus)
    return model


def word_vectors(path: Path, corpus: Corpus, note: Callable[[str], None]) -> dict[str, np.ndarray]:
    words = corpus.vocabulary.words[1:]
    vectors = read_glove(path, words)
    if not vectors:
        raise InputError(path, "has a vector for none of the training words", "Check --glove.")
    known = np.array([word in vectors for word in corpus.vocabulary.words])
    tally = corpus.train.tally(corpus.train.words)
    covered = sum(count for word, count in tally.items() if known[corpus.vocabulary.word_id(word)])
    note(
        f"GloVe covers {len(vectors):,} of {len(words):,} words ({len(vectors) / len(words):.1%}), "
        f"and {covered / sum(tally.values()):.1%} of their uses"
    )
    return vectors


@torch.no_grad()
def set_word_vectors(model: VQAModel, corpus: Corpus, vectors: dict[str, np.ndarray]) -> None:
    """The other words keep their random vectors, at the same scale."""
    known = torch.from_numpy(np.stack(list(vectors.values())))
    model.embedding.weight.mul_(known.square().mean().sqrt())
    model.embedding.weight[[corpus.vocabulary.word_id(word) for word in vectors]] = known


@torch.no_grad()
def set_answer_prior(model: VQAModel, corpus: Corpus) -> None:
    """Each answer's bias gives its mean target, so that no epoch is spent on learning that most are rare."""
    answers, scores = soft_targets(corpus.train, corpus.vocabulary)
    totals = np.bincount(answers.values, scores, len(corpus.vocabulary.answers))
    prior = torch.from_numpy((totals + 0.5) / (len(corpus.train) + 1))
    model.classifier.bias.copy_(prior.log() if model.has_softmax else prior.logit())


def set_feature_statistics(model: VQAModel, corpus: Corpus) -> None:
    image_ids = corpus.train.image_ids()
    rows, moments = 0, torch.zeros(2, corpus.images.recipe.width, dtype=torch.float64)
    for image_id in image_ids[:: max(1, len(image_ids) // IMAGES_SAMPLED)]:
        features = torch.from_numpy(corpus.images.read([image_id]).features).double()
        rows += len(features)
        moments += torch.stack([features.sum(dim=0), features.square().sum(dim=0)])
    mean, mean_square = moments / rows
    variance = (mean_square - mean.square()).clamp(min=0)
    model.feature_mean.copy_(mean)
    if variance.any():
        model.feature_scale.copy_((variance + VARIANCE_FLOOR * variance.mean()).rsqrt())
