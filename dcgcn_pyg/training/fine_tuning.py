"""Starting a run from another's weights, with other words and answers."""

from collections.abc import Callable

import msgspec
import torch
from torch import nn

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.training.choices import Choice
from dcgcn_pyg.training.run import Run

# What the weights were shaped by. The splits, the answer list and the optimiser's settings are not inherited.
_INHERITED_DATA = ("features", "text_encoder", "target", "max_words", "dropped_relations", "iou_threshold")


def inherited_choices(source: Run) -> list[Choice]:
    config = source.config
    settings = {"preset": config.preset}
    settings |= {f"model.{key}": value for key, value in msgspec.to_builtins(config.model).items()}
    settings |= {f"data.{key}": getattr(config.data, key) for key in _INHERITED_DATA}
    return [Choice(key, value, f"--init {source.folder}, {key}") for key, value in settings.items()]


def with_words_of(source: Run, vocabulary: Vocabulary) -> Vocabulary:
    """A word that the new questions lack keeps what was learned for it."""
    return Vocabulary(list(dict.fromkeys([*vocabulary.words, *source.vocabulary.words])), vocabulary.answers)


@torch.no_grad()
def take_weights(model: VQAModel, vocabulary: Vocabulary, source: Run, note: Callable[[str], None]) -> None:
    """Rows for words and answers are matched by their text. The others keep their first values."""
    theirs = source.best_model()[0].state_dict()
    word_rows = {word: row for row, word in enumerate(source.vocabulary.words)}
    words = torch.tensor([word_rows.get(word, -1) for word in vocabulary.words])
    answers = torch.tensor([source.vocabulary.answer_id(answer) for answer in vocabulary.answers])
    rows = {f"{name}.weight": words for name, part in model.named_modules() if isinstance(part, nn.Embedding)}
    rows |= dict.fromkeys(("classifier.weight", "classifier.bias", "meanings.answer_vectors"), answers)

    for name, ours in model.state_dict().items():
        if name.startswith("mixin.") and name not in theirs:
            continue
        by_row = name in rows
        if name not in theirs or theirs[name].shape[by_row:] != ours.shape[by_row:]:
            problem = f"has no weights that fit {name} {list(ours.shape)}"
            raise InputError(f"--init {source.folder}", problem, "Leave the model's sizes as they were.")
        if by_row:
            ours[rows[name] >= 0] = theirs[name][rows[name][rows[name] >= 0]]
        else:
            ours.copy_(theirs[name])
    kept = (f"{(found >= 0).sum():,} of {len(found):,}" for found in (words[1:], answers))
    note("starting from {}, which knows {} words and {} answers".format(source.folder, *kept))
