"""How far a `contextual` model trusts its own answer, and what it tells the user about a question's words."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .lexicon import Lexicon
from .meanings import Meanings
from .operations import Areas, Distances, Operations
from .parse import Parse
from .readout import Answers
from .scenes import Scenes

UNKNOWABLE = 3  # nats of doubt for a word that the scene has no means to decide
LEAST_TRUST = 0.01  # Below this, rounding could change the order of the answers.
LEAST_DOUBT = 1e-4
OTHER_WORDS_SHOWN = 4
# These stand for any person, so it is no news which one they were read as.
PRONOUNS = frozenset(
    [
        *(start + end for start in ("some", "any", "every") for end in ("one", "body")),
        "nobody",
        "no one",
        "who",
        "whom",
    ]
)


def with_doubt(
    chances: Tensor, is_possible: Tensor, parse: Parse, meanings: Meanings, answers: Answers, scenes: Scenes
) -> Tensor:
    """Spreads the share of `chances` `[Q, answers]` that is in doubt over all the answers that are possible.

    The order of the answers stays, and the best one's confidence falls.
    """
    assert answers.support is not None
    assert answers.used_phrases is not None
    nats = _close_calls(parse, meanings, answers.used_phrases) + UNKNOWABLE * _undecidable(
        parse, meanings, scenes
    )
    trust = (answers.support * (-nats.sum(dim=1)).exp()).clamp(min=LEAST_TRUST).detach()
    trusted = chances * trust[:, None]
    doubt = (1 - trusted.sum(dim=1, keepdim=True)).clamp(min=LEAST_DOUBT)
    return trusted + doubt * is_possible / is_possible.sum(dim=1, keepdim=True)


def _close_calls(parse: Parse, meanings: Meanings, used_phrases: Tensor) -> Tensor:
    """`[Q, L]`: about how many decisions about each word were toss-ups.

    `used_phrases` `[Q, L]` is how far the answer came from each word's phrase.
    """
    assert parse.operations is not None
    is_link = (1 - parse.links.none) * parse.is_word
    is_used = (used_phrases + is_link).clamp(max=1)[:, None]
    by_label = parse.is_condition * Areas(*parse.operations.area.unbind(dim=2)).none
    return (
        _unsureness(parse.is_condition)
        + _unsureness(is_link)
        + (parse.is_condition + is_link) * _unsureness(parse.is_negated)
        + parse.is_condition * (_unsureness(parse.describes) * is_used).amax(dim=2)
        + is_link * (_unsureness(parse.attaches) * is_used).amax(dim=2)
        + parse.links.edge * parse.is_word * _unsureness(parse.gates.edge_direction[..., 0].sigmoid())
        + by_label * _unsureness(meanings.labels).amax(dim=1)
    )


def _undecidable(parse: Parse, meanings: Meanings, scenes: Scenes) -> Tensor:
    """`[Q, L]`: whether a word needs attributes, relations or boxes, and its scene has none at all."""
    operations = parse.operations
    assert operations is not None
    has_boxes = scenes.has_box.any(dim=1, keepdim=True)
    has_attributes = ((scenes.labels > 0) & (scenes.is_name == 0)).any(dim=1, keepdim=True)
    has_relations = (scenes.relations > 0).any(dim=1, keepdim=True)

    by_label = parse.is_condition * Areas(*operations.area.unbind(dim=2)).none
    needs_attributes = by_label * (1 - operations.names_a_thing) * (1 - meanings.labels.amax(dim=1))
    boxes_decide = torch.maximum(*meanings.box_relations).amax(dim=1) * has_boxes
    needs_relations = parse.links.edge * parse.is_word * (1 - boxes_decide) * (1 - operations.may_be_scene)
    by_image_part = parse.is_condition - by_label
    by_distance = (
        parse.is_word * (1 - parse.links.none) * (1 - Distances(*operations.distance.unbind(dim=2)).none)
    )
    # The last axis is commonness.
    by_superlative = parse.superlatives[..., :-1].abs().amax(dim=2).clamp(max=1)
    needs_boxes = by_image_part + by_distance + by_superlative
    return needs_attributes * ~has_attributes + needs_relations * ~has_relations + needs_boxes * ~has_boxes


def _unsureness(chances: Tensor) -> Tensor:
    """0 for a sure yes or no, and 1 for a toss-up."""
    return 2 * torch.minimum(chances, 1 - chances).clamp(min=0)


def remarks(
    terms: Sequence[str], parse: Parse, meanings: Meanings, lexicon: Lexicon
) -> Iterator[tuple[int, str]]:
    """For each name that matches no object or was read as another word: its question's place, and a sentence.

    `terms` has the term of each of the batch's words.
    """
    operations: Operations[Tensor] | None = parse.operations
    assert operations is not None
    # The place that a whole scene shows, as in "in the kitchen", need not be one of its objects.
    may_be_absent = (parse.describes @ operations.may_be_scene[..., None])[..., 0]
    is_name = (
        parse.is_condition * operations.names_a_thing * operations.area[..., 0] * (1 - may_be_absent)
    ) > 0.5
    for term, (question, word) in zip(terms, parse.is_word.nonzero().tolist(), strict=True):
        if not is_name[question, word] or term in PRONOUNS:
            continue
        is_spelled_so = meanings.is_spelled_so[question, :, word] > 0.5
        columns = ((meanings.labels[question, :, word] > 0.5) & ~is_spelled_so).nonzero()[:, 0].tolist()
        others = [f'"{lexicon.terms[lexicon.labels[question, column]]}"' for column in columns]
        if len(others) > OTHER_WORDS_SHOWN:
            others[OTHER_WORDS_SHOWN:] = [f"{len(others) - OTHER_WORDS_SHOWN} more"]
        if others:
            yield (
                question,
                f'"{term}" was {"also " if is_spelled_so.any() else ""}read as {", ".join(others)}',
            )
        elif not is_spelled_so.any():
            yield question, f'"{term}" matches no object'
