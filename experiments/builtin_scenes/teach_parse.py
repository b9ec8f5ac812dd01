"""Teaches the reader and the readout's decisions on generated questions. It needs no scene."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from random import Random
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_preprocess.encoders.text import word_states
from dcgcn_pyg import Guided, Layout, Vocabulary
from dcgcn_pyg.models.guided.categories import SCALE, THRESHOLD
from dcgcn_pyg.models.guided.contextual_readout import ContextualReadout
from dcgcn_pyg.models.guided.tokens import QuestionTokens
from experiments.builtin_scenes import slots
from experiments.builtin_scenes.grammar import Drawer, ParsedQuestion, Word, read_rules
from experiments.builtin_scenes.lexicon import Lexicon
from experiments.builtin_scenes.optimizing import optimize
from experiments.builtin_scenes.targets import (
    AXES,
    CATEGORIES,
    IGNORED,
    SUPERLATIVE_WEIGHT,
    Targets,
    WordTargets,
    padded,
    targets_of,
)

BATCH_SIZE = 64
SORTED_TOGETHER = 16  # batches, so that each has questions of about one length
LEARNING_RATE = 3e-3
LABELS_A_STEP = 96
ALSO_NOUNS_SHARE = 0.08
FORWARDS = 0.8  # "What is X doing with Y?" mostly asks for a relation from X to Y.
FILLER_CHANCE = 0.12
FILLERS = """
    actually currently really still just also even now exactly clearly definitely possibly maybe perhaps like
    um there here presently apparently seemingly basically approximately please kindly simply
"""
HIDDEN_WORD_CHANCE = 0.06  # of a word's own vector, so that its context must do for one that is new
NO_ARTICLES_CHANCE = 0.04
NO_APOSTROPHE_CHANCE = 0.15
SLIP_CHANCE = 0.015
SLIPS = {"are": "r", "you": "u", "the": "teh", "is": "are", "does": "do", "n't": "nt", "there": "their"}


class Lesson(NamedTuple):
    """A batch of questions."""

    lengths: np.ndarray
    words: Tensor  # [W]: rows of the table of word vectors
    context: Tensor  # [W, width], in half precision
    targets: Targets


def questions(
    lexicon: Lexicon, tokenizer: Any, rng: Random, also_nouns: Sequence[str] = ()
) -> Iterator[tuple[list[str], Targets]]:
    """`also_nouns` take the place of a share of the lexicon's."""
    pieces = tokenizer.get_vocab()
    fillers = slots.make_slots(lexicon, pieces.__contains__, rng)
    if also_nouns:
        usual = fillers["noun"]
        fillers["noun"] = lambda: rng.choice(also_nouns) if rng.random() < ALSO_NOUNS_SHARE else usual()
    drawer = Drawer(read_rules(), fillers, rng)
    places = {text.replace("_", " ") for text in slots.PLACES.split()}
    places |= {each.name for each in lexicon.of_kind("room", "place")}
    while True:
        question = _made_sloppy(drawer.draw(), rng)
        if question.words and (targets := targets_of(question, places)):
            yield [word.text for word in question.words], targets


def _made_sloppy(question: ParsedQuestion, rng: Random) -> ParsedQuestion:
    words = question.words
    if rng.random() < NO_ARTICLES_CHANCE:
        words[:] = [word for word in words if word.text not in ("a", "the") or word.joins or word.link]
    for article, following in pairwise(words):
        if article.text in ("a", "an"):
            article.text = "an" if following.text[0] in "aeiou" else "a"
    for word in words:
        if word.text in SLIPS and rng.random() < SLIP_CHANCE:
            word.text = SLIPS[word.text]
        elif word.text[1:].endswith("'s") and rng.random() < NO_APOSTROPHE_CHANCE:
            word.text = word.text.replace("'", "")
    at = rng.randint(0, len(words))
    if rng.random() < FILLER_CHANCE and not (at < len(words) and (words[at].joins or "'" in words[at].text)):
        words.insert(at, Word(rng.choice(FILLERS.split()), None))
    return question


@torch.no_grad()
def lessons(
    source: Iterator[tuple[list[str], Targets]], batches: int, encoder: Any, row_of: Callable[[str], int]
) -> Iterator[Lesson]:
    """`encoder` has a tokenizer and a network. It runs in bfloat16, which is three times as fast."""
    network = encoder.network.to(torch.bfloat16)
    for _ in range(batches // SORTED_TOGETHER):
        some = sorted(islice(source, SORTED_TOGETHER * BATCH_SIZE), key=lambda each: len(each[0]))
        for start in range(0, len(some), BATCH_SIZE):
            texts, targets = zip(*some[start : start + BATCH_SIZE], strict=True)
            yield Lesson(
                np.array(list(map(len, texts))),
                torch.tensor([row_of(Vocabulary.base_word(word)) for words in texts for word in words]),
                word_states(encoder.tokenizer, network, texts),
                padded(targets),
            )


class Labels(NamedTuple):
    """The lexicon's labels, for teaching the categories."""

    vectors: Tensor  # [n, width]
    is_name: Tensor  # [n]
    is_of_category: Tensor  # [CATEGORIES, n]
    chances: Tensor  # [n], of being drawn


@torch.no_grad()
def labels_of(lexicon: Lexicon, model: Guided) -> Labels:
    concepts = [*lexicon.nouns.values(), *lexicon.attributes.values()]
    texts, categories = zip(
        *((text, each.category) for each in concepts for text, _ in each.spellings), strict=True
    )
    model.unit_vectors(
        sorted({word for text in texts for word in text.split()})
    )  # One call encodes them all.
    sums = torch.stack([model.unit_vectors(text.split()).sum(dim=0) for text in texts])
    is_of_category = torch.tensor([[name in (each, "any") for each in categories] for name in CATEGORIES])
    is_name = is_of_category[CATEGORIES.index("name")]
    chances = torch.where(is_name, 0.3 / is_name.sum(), 0.7 / (~is_name).sum())
    return Labels(functional.normalize(sums, dim=1), is_name.float(), is_of_category.float(), chances)


def teach_parse(
    model: Guided,
    lexicon: Lexicon,
    encoder: Any,
    source: Iterator[tuple[list[str], Targets]],
    count: int,
    epochs: int,
    rng: Random,
    rate: float = LEARNING_RATE,
) -> None:
    """On `count` of the `source`'s questions."""
    rows: defaultdict[str, int] = defaultdict(lambda: len(rows))
    course = list(lessons(source, count // BATCH_SIZE, encoder, rows.__getitem__))
    table = model.unit_vectors(list(rows))
    labels = labels_of(lexicon, model)

    def losses() -> Iterator[dict[str, Tensor]]:
        for _ in range(epochs):
            for lesson in rng.sample(course, len(course)):
                yield _losses(model, lesson, table, labels)

    assert isinstance(model.readout, ContextualReadout)
    parts = [model.reader, model.readout.question, model.readout.decide, model.readout.decide_more]
    parts += [model.term_key, model.word_category, model.state_category]
    weights = [model.name_key, *(weight for part in parts for weight in part.parameters())]
    optimize("parse", weights, losses(), epochs * len(course), rate)


def _losses(model: Guided, lesson: Lesson, table: Tensor, labels: Labels) -> dict[str, Tensor]:
    layout = Layout(lesson.lengths, table.device, "words")
    rows, is_word = layout.pad(torch.arange(len(lesson.words))[:, None])
    vectors = table[lesson.words] * (torch.rand(len(lesson.words), 1) > HIDDEN_WORD_CHANCE)
    tokens = QuestionTokens(vectors, vectors, rows[..., 0], is_word, layout)
    unmarked = torch.zeros(is_word.shape)
    parse = model.reader(tokens, unmarked, unmarked, lesson.context.float())
    assert isinstance(model.readout, ContextualReadout)
    plan = model.readout.plan(tokens, parse)

    targets = lesson.targets
    words = SimpleNamespace(**dict(zip(WordTargets._fields, targets.words.unbind(dim=2), strict=True)))
    operations = parse.operations
    form, way, count = targets.choices.unbind(dim=1)
    is_superlative = words.axis.abs().clamp(max=1)
    axes = functional.one_hot(words.axis.nan_to_num().abs().long(), 1 + len(AXES))[..., 1:]
    axes = axes * (SUPERLATIVE_WEIGHT * words.axis / words.axis.abs())[..., None]  # NaN without a superlative
    check_weights = torch.cat([plan.decisions.check_weights, plan.set_check_weights], dim=1)
    flags = (
        "joins",
        "names_a_thing",
        "is_negated",
        "is_alternative",
        "is_required",
        "is_number",
        "may_be_scene",
    )
    losses: dict[str, Any] = {
        "conditions": _binary(parse.is_condition, words.is_condition),
        "links": _choice(torch.stack(parse.links, dim=2), words.link),
        "direction": _binary(parse.gates.edge_direction[..., 0].sigmoid(), words.from_subject),
        "flags": sum(_binary(getattr(operations, name), getattr(words, name)) for name in flags),
        "classes": sum(
            _choice(getattr(operations, name), getattr(words, name))
            for name in ("area", "link_term", "distance")
        ),
        "describes": _binary(parse.describes, targets.describes),
        "attaches": _binary(parse.attaches, targets.attaches),
        "roles": _choice(torch.stack(plan.roles, dim=1), targets.roles) / 3,  # Most roles share a word.
        "kind": _choice(plan.form_logits.softmax(dim=1), form)
        + _choice(plan.decisions.ways.softmax(dim=1), way)
        + _choice(plan.decisions.count_choice.softmax(dim=1), count),
        "checks": _distance(check_weights, targets.check_weights) / 6,
        "superlatives": _binary(parse.gates.extreme[..., 0].sigmoid(), is_superlative)
        + _distance(parse.gates.extreme_axes, axes) / 5,
        "mention": _distance(parse.gates.mention[..., 0], words.mention) / 20,
        "forwards": (plan.decisions.forwards.sigmoid() - FORWARDS).square().sum(),
        "categories": _category_loss(model, model.category_queries(tokens, parse), words.category, labels),
    }
    return {name: loss / len(is_word) for name, loss in losses.items()}


def _binary(chances: Tensor, targets: Tensor) -> Tensor:
    is_taught = ~targets.isnan()
    chances, targets = chances[is_taught], targets[is_taught]
    return -(chances.where(targets > 0, 1 - chances).clamp(min=0) + 1e-7).log().sum()


def _choice(chances: Tensor, classes: Tensor) -> Tensor:
    """`chances` are `[..., n]`."""
    classes = classes.float().nan_to_num(IGNORED).long().flatten()
    return functional.nll_loss((chances + 1e-9).log().flatten(0, -2), classes, reduction="sum")


def _distance(values: Tensor, targets: Tensor) -> Tensor:
    is_taught = ~targets.isnan()
    return functional.mse_loss(values[is_taught], targets[is_taught], reduction="sum")


def _category_loss(model: Guided, queries: Tensor, categories: Tensor, labels: Labels) -> Tensor:
    """Each query that is used must accept the labels of its category, and no others."""
    is_taught = categories >= 0
    drawn = torch.multinomial(labels.chances, LABELS_A_STEP)
    vectors = functional.dropout(labels.vectors[drawn], 0.1)
    keys = model.term_key(vectors) + labels.is_name[drawn, None] * model.name_key
    logits = SCALE * queries[is_taught] @ keys.T - THRESHOLD
    fits = labels.is_of_category[categories[is_taught].long()][:, drawn]
    return functional.binary_cross_entropy_with_logits(logits, fits, reduction="sum") * 8 / LABELS_A_STEP
