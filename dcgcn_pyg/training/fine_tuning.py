"""Starting a run from another's weights, with other words, answers and relations."""

from dataclasses import replace

import msgspec
import torch

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.guided import GuidedConv
from dcgcn_pyg.runs.checkpoint import MIXIN
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.initialization import new_model
from dcgcn_pyg.training.settings import Override
from dcgcn_pyg.training.splits import TrainingData

# What the weights were shaped by. The splits, the answer list and the optimiser's settings are not inherited.
_INHERITED_DATA = (
    "features",
    "text_encoder",
    "target",
    "max_relations",
    "iou_threshold",
)
_MORE_WORDS, _MORE_ANSWERS, _MORE_RELATIONS = 3, 7, 11


def inherited_settings(source: Run) -> list[Override]:
    config = source.config
    settings = {f"model.{key}": value for key, value in config.model.items()}
    settings |= {f"data.{key}": getattr(config.data, key) for key in _INHERITED_DATA}
    # A source of format 1 read no signs. The new run learns them as it does other new words.
    settings["data.dropped_relations"] = [each for each in config.data.dropped_relations if each != SYMBOL]
    settings |= model_class(config.model["name"]).fine_tuning
    return [Override(key, value, f"--init {source.folder}, {key}") for key, value in settings.items()]


def with_words_of(source: Run, vocabulary: Vocabulary) -> Vocabulary:
    """A word or a relation that the new data lacks keeps what was learned for it."""
    words = list(dict.fromkeys([*vocabulary.words, *source.vocabulary.words]))
    relations = list(dict.fromkeys([*source.vocabulary.relations, *vocabulary.relations]))
    return Vocabulary(words, vocabulary.answers, relations)


@torch.no_grad()
def take_weights(model: VQAModel, run: Run, data: TrainingData, source: Run, reporter: Reporter) -> None:
    """Rows for words, answers and relations are matched by their text. New ones keep their first values."""
    theirs, old = source.best_checkpoint().tensors, source.vocabulary
    word_rows = {word: row for row, word in enumerate(old.words)}
    words = torch.tensor([word_rows.get(word, -1) for word in run.vocabulary.words])
    answers = torch.tensor([old.answer_id(answer) for answer in run.vocabulary.answers])
    # The axes that count words or answers are those that grow in a model with a few more of each.
    larger = new_model(run, data, _MORE_WORDS, _MORE_ANSWERS).state_dict()
    by_growth = {_MORE_WORDS: (words, len(old.words)), _MORE_ANSWERS: (answers, len(old.answers))}
    by_relation = _relation_rows(model, run, data, len(run.vocabulary.relations) - len(old.relations))

    for name, ours in model.state_dict().items():
        if name.startswith(f"{MIXIN}.") and name not in theirs:
            continue
        found, is_known = theirs.get(name), torch.ones_like(ours, dtype=torch.bool)
        for axis, size in enumerate(ours.shape):
            rows = by_relation.get((name, axis))
            if found is not None and (growth := larger[name].size(axis) - size) in by_growth:
                rows, before = by_growth[growth]
                # An axis may have more rows, such as a class token, or only those of the first answers.
                rows = torch.cat([rows, torch.arange(before, max(before, found.size(axis)))])[:size]
                rows = rows.where(rows < found.size(axis), -1)
            elif found is None or rows is None or (rows >= 0).sum() != found.size(axis):
                continue
            found = found.index_select(axis, rows.clamp(min=0))
            is_known.index_fill_(axis, (rows < 0).nonzero()[:, 0], False)
        if found is None or found.shape != ours.shape:
            problem = f"has no weights that fit {name} {list(ours.shape)}"
            raise InputError(f"--init {source.folder}", problem, "Leave the model's sizes as they were.")
        # A mark, such as that a word is a label, holds if either run has it.
        ours.copy_(
            found.where(is_known, ours) | ours if ours.dtype == torch.bool else found.where(is_known, ours)
        )
    kept = (f"{(rows >= 0).sum():,} of {len(rows):,}" for rows in (words[1:], answers))
    reporter.note("starting from {}, which knows {} words and {} answers".format(source.folder, *kept))
    if dropped := len(old.answers) - len(answers[answers >= 0].unique()):
        reporter.note(f"{dropped:,} of its answers are not in the new data, so the new run cannot give them")


def _relation_rows(
    model: VQAModel, run: Run, data: TrainingData, added: int
) -> dict[tuple[str, int], torch.Tensor]:
    """For each weight's axis that counts relations, the source's row for each of ours, or -1.

    Such an axis has a block of rows for each direction, and the added relations end each block.
    """
    types = run.config.model.get("num_relations")
    if not (added and types):
        return {}
    config = msgspec.structs.replace(
        run.config, model=run.config.model | {"num_relations": types + _MORE_RELATIONS}
    )
    larger, found = new_model(replace(run, config=config), data).state_dict(), {}
    first_rows = {
        f"{name}.lin_steer": 1 + layer.likenesses
        for name, layer in model.named_modules()
        if isinstance(layer, GuidedConv)
    }
    for name, ours in model.state_dict().items():
        for axis, size in enumerate(ours.shape):
            if blocks := (larger[name].size(axis) - size) // _MORE_RELATIONS:
                place = torch.arange(size) - first_rows.get(name.rpartition(".")[0], 0)
                is_added = (place >= 0) & (place < blocks * types) & (place % types >= types - added)
                found[name, axis] = ((~is_added).cumsum(0) - 1).masked_fill(is_added, -1)
    return found
