"""Starting a run from the weights of another, the *source*, which has other words, answers and relations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec
import torch
from torch import Tensor

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.graphs.parsing.symbols import SYMBOL
from dcgcn_pyg.data.vocabulary import Vocabulary
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.base import VQAModel
from dcgcn_pyg.nn.vocabulary_axis import VocabularyAxis
from dcgcn_pyg.runs.checkpoint import MIXIN
from dcgcn_pyg.runs.folder import Run
from dcgcn_pyg.training.initialization import new_model
from dcgcn_pyg.training.settings import Override, last_value
from dcgcn_pyg.training.splits import TrainingData

# These shaped the weights. The splits, the answer list and the optimiser's settings are not inherited.
_INHERITED_DATA = ("features", "text_encoder", "target", "max_relations", "iou_threshold")
NEW = -1  # in place of the source's row, for a row that the source lacks
# A larger model has this many more rows of each kind. They are primes, so an axis's growth tells its kind.
_MORE_WORDS = 3
_MORE_ANSWERS = 7
_MORE_RELATIONS = 11


def inherited_settings(source: Run, overrides: Sequence[Override]) -> list[Override]:
    """The source's settings that the new run starts from. `overrides` are the user's own."""
    config = source.config
    settings = {f"model.{key}": value for key, value in config.model.items()}
    settings |= {f"data.{key}": getattr(config.data, key) for key in _INHERITED_DATA}
    if last_value(overrides, "model.image_graph", "image_graph") in (None, config.model.get("image_graph")):
        settings |= {f"graph.{key}": value for key, value in config.graph.items()}
    # A source of format 1 read no signs. The new run learns them as it does other new words.
    settings["data.dropped_relations"] = [each for each in config.data.dropped_relations if each != SYMBOL]
    settings |= model_class(config.model["name"]).fine_tuning
    return [Override(key, value, f"--init {source.name}, {key}") for key, value in settings.items()]


def with_words_of(source: Run, vocabulary: Vocabulary) -> Vocabulary:
    """Adds the source's words and relations, so that what it learned about them is kept."""
    words = list(dict.fromkeys([*vocabulary.words, *source.vocabulary.words]))
    relations = list(dict.fromkeys([*source.vocabulary.relations, *vocabulary.relations]))
    return Vocabulary(words, vocabulary.answers, relations)


@torch.no_grad()
def take_weights(model: VQAModel, run: Run, data: TrainingData, source: Run, reporter: Reporter) -> None:
    """Copies the source's weights into the model. Rows for words, answers and relations go by their text."""
    inherited = source.best_checkpoint().tensors
    matching = _RowMatching(run, source)
    axes = vocabulary_axes(model, run, data)
    for name, own in model.state_dict().items():
        if name.startswith(f"{MIXIN}.") and name not in inherited:
            continue
        aligned = _aligned(own, inherited[name], axes[name], matching) if name in inherited else None
        if aligned is None:
            problem = f"has no weights that fit {name} {list(own.shape)}"
            raise InputError(f"--init {source.name}", problem, "Leave the model's sizes as they were.")
        own.copy_(aligned)

    words, answers = matching.words[1:], matching.answers
    reporter.note(
        f"starting from {source.name}, which knows {(words != NEW).sum():,} of {len(words):,} words "
        f"and {(answers != NEW).sum():,} of {len(answers):,} answers"
    )
    if dropped := sum(
        run.vocabulary.answer_id(each, data.train.form) < 0 for each in source.vocabulary.answers
    ):
        reporter.note(
            f"{dropped:,} of its answers are not in the run's list, so the new run cannot give them"
        )


class _RowMatching:
    """For each row of an axis of the new run, the source's row or `NEW`."""

    def __init__(self, run: Run, source: Run) -> None:
        self._old = source.vocabulary
        old_rows = {word: row for row, word in enumerate(self._old.words)}
        self.words = torch.tensor([old_rows.get(word, NEW) for word in run.vocabulary.words])
        self.answers = torch.tensor([self._old.answer_id(answer) for answer in run.vocabulary.answers])
        self._added_types = len(run.vocabulary.relations) - len(self._old.relations)
        self._old_types = source.config.model.get("num_relations", 0)

    def rows(self, axis: VocabularyAxis, size: int, old_size: int) -> Tensor:
        """`[size]`. If the sizes differ for another reason than the vocabulary, it has another length."""
        if axis.rows == "relations":
            matched, old_count = self._relation_rows(size - old_size)
        elif axis.rows == "words":
            matched, old_count = self.words, len(self._old.words)
        else:
            matched, old_count = self.answers, len(self._old.answers)
        before = torch.arange(axis.start)
        matched = matched.where(matched == NEW, matched + axis.start)
        after = torch.arange(min(axis.start + old_count, old_size), old_size)
        rows = torch.cat([before, matched, after])
        if axis.rows != "relations":  # The axis may hold only the first answers, in either run.
            rows = rows[:size]
        return rows.where(rows < old_size, NEW)

    def _relation_rows(self, growth: int) -> tuple[Tensor, int]:
        """The types may repeat. Each repeat keeps the source's types in order, and ends in the added ones."""
        repeats = max(growth, 0) // self._added_types if self._added_types else 0
        old_rows = torch.arange(repeats * self._old_types).view(repeats, self._old_types)
        added = torch.full((repeats, self._added_types), NEW)
        return torch.cat([old_rows, added], dim=1).flatten(), old_rows.numel()


def _aligned(
    own: Tensor, inherited: Tensor, axes: Sequence[VocabularyAxis], matching: _RowMatching
) -> Tensor | None:
    """The source's weight in the shape of `own`, whose values fill the new rows. None if it does not fit."""
    if any(axis.rows == "questions" for axis in axes):
        return own
    if inherited.dim() != own.dim():
        return None
    new_rows = {}
    for axis in axes:
        rows = matching.rows(axis, own.size(axis.dim), inherited.size(axis.dim))
        inherited = inherited.index_select(axis.dim, rows.clamp(min=0))
        new_rows[axis.dim] = (rows == NEW).nonzero()[:, 0]
    if inherited.shape != own.shape:
        return None
    is_new = torch.zeros_like(own, dtype=torch.bool)
    for dim, rows in new_rows.items():
        is_new.index_fill_(dim, rows, True)
    merged = own.where(is_new, inherited)
    keep = {axis.keep for axis in axes}
    if "own" in keep:
        return own
    return merged.maximum(own) if "either" in keep else merged


def vocabulary_axes(model: VQAModel, run: Run, data: TrainingData) -> Mapping[str, list[VocabularyAxis]]:
    """By the weight's name: the axes that the model and its submodules declare, or else those that grow."""
    weights = model.state_dict()
    axes = defaultdict(list)
    for prefix, module in model.named_modules():
        for axis in module.vocabulary_axes() if hasattr(module, "vocabulary_axes") else ():
            name = f"{prefix}.{axis.weight}".removeprefix(".")
            if name not in weights:
                problem = f"declares an axis of {name}, which is none of its weights"
                remedy = "Give VocabularyAxis a name from the state_dict."
                raise InputError(f"model {run.config.model['name']!r}", problem, remedy)
            axes[name].append(axis)
    declared = set(axes)
    for axis in _growing_axes(weights, run, data):
        if axis.weight not in declared:
            axes[axis.weight].append(axis)
    return axes


def _growing_axes(weights: Mapping[str, Tensor], run: Run, data: TrainingData) -> Iterator[VocabularyAxis]:
    """Finds the axes by building the model again, with more words, answers and relation types."""
    settings = dict(run.config.model)
    if run.vocabulary.relations and settings.get("num_relations"):
        settings["num_relations"] += _MORE_RELATIONS
    larger_run = replace(run, config=msgspec.structs.replace(run.config, model=settings))
    larger = new_model(larger_run, data, _MORE_WORDS, _MORE_ANSWERS).state_dict()
    for name, weight in weights.items():
        for dim, size in enumerate(weight.shape):
            growth = larger[name].size(dim) - size
            if growth == _MORE_WORDS:
                yield VocabularyAxis(name, "words", dim)
            elif growth == _MORE_ANSWERS:
                yield VocabularyAxis(name, "answers", dim)
            elif growth and growth % _MORE_RELATIONS == 0:
                yield VocabularyAxis(name, "relations", dim)
