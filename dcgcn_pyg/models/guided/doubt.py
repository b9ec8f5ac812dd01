"""How far a `contextual` model trusts its own answer, and what it tells the user about a question's words."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .lexicon import Lexicon
from .meanings import Meanings
from .operations import Operations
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
    trusted = (
        chances
        * (answers.support * _certainty(parse, meanings, answers.used_phrases, scenes))
        .clamp(min=LEAST_TRUST)[:, None]
        .detach()
    )
    doubt = (1 - trusted.sum(dim=1, keepdim=True)).clamp(min=LEAST_DOUBT)
    return trusted + doubt * is_possible / is_possible.sum(dim=1, keepdim=True)


def _certainty(parse: Parse, meanings: Meanings, used_phrases: Tensor, scenes: Scenes) -> Tensor:
    """`[Q]`, from 0 to 1. It falls with each decision that was close, and each word that the scene cannot
    decide.

    `used_phrases` `[Q, L]` is how far the answer came from each word's phrase.
    """
    operations = parse.operations
    assert operations is not None
    is_link = (1 - parse.links.none) * parse.is_word
    is_used = (used_phrases + is_link).clamp(max=1)[:, None]
    by_label = parse.is_condition * operations.area[..., 0]
    by_relation = parse.links.edge * parse.is_word

    listed = torch.maximum(*meanings.relations).amax(dim=1)
    by_boxes = torch.maximum(*meanings.box_relations).amax(dim=1)
    close_calls = (
        _closeness(parse.is_condition)
        + _closeness(is_link)
        + (parse.is_condition + is_link) * _closeness(operations.is_negated)
        + parse.is_condition * (_closeness(parse.describes) * is_used).amax(dim=2)
        + is_link * (_closeness(parse.attaches) * is_used).amax(dim=2)
        + by_relation * _closeness(parse.gates.edge_direction[..., 0].sigmoid())
        + by_label * _closeness(meanings.labels).amax(dim=1)
    )

    has_boxes = scenes.has_box.any(dim=1, keepdim=True)
    has_attributes = ((scenes.labels > 0) & (scenes.is_name == 0)).any(dim=1, keepdim=True)
    has_relations = (scenes.relations > 0).any(dim=1, keepdim=True)
    is_unmatched = 1 - meanings.labels.amax(dim=1)
    needs_boxes = (
        parse.is_condition * (1 - operations.area[..., 0])
        + is_link * (1 - operations.distance[..., 0])
        + parse.superlatives[..., :-1].abs().amax(dim=2).clamp(max=1)  # The last axis needs no box.
    )
    undecidable = (
        by_label * (1 - operations.is_name) * is_unmatched * ~has_attributes
        + by_relation
        * (1 - listed)
        * (1 - by_boxes * has_boxes)
        * (1 - operations.may_be_scene)
        * ~has_relations
        + needs_boxes * ~has_boxes
    )
    return (-(close_calls + UNKNOWABLE * undecidable).sum(dim=1)).exp()


def _closeness(chances: Tensor) -> Tensor:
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
    is_name = (parse.is_condition * operations.is_name * operations.area[..., 0] * (1 - may_be_absent)) > 0.5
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
