"""From parsed questions to what each of the model's gates should say."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_pyg.models.guided.checks import NUM_CHECKS, Checks, Counts
from dcgcn_pyg.models.guided.contextual_readout import SetChecks
from dcgcn_pyg.models.guided.fixed_answers import Forms
from dcgcn_pyg.models.guided.gates import Links, Roles
from dcgcn_pyg.models.guided.operations import Areas, Distances, LinkTerms
from dcgcn_pyg.models.guided.readout import Ways
from experiments.builtin_scenes.grammar import ROLES, ParsedQuestion, Phrase, Word

IGNORED = -100  # torch's cross-entropy skips this class.
CATEGORIES = ("name", "any", "colour", "material", "shape", "size", "pattern", "texture", "state", "activity")
AXES = ("x", "y", "area", "width", "height", "outwards", "common")  # in the order of the model's
CHECKS = (*Checks._fields, *[""] * (NUM_CHECKS - len(Checks._fields)), *SetChecks._fields)
SUPERLATIVE_WEIGHT = 7.0
CHECK_WEIGHT = 3.5
MENTION = 4.0
GENERIC = {"thing", "things", "object", "objects", "item", "items", "one", "ones"}
GENERIC |= {"detection", "element", "entity", "component", "part", "finding", "instance"}
DEFINITE = {"the", "this", "that"}
PLACE_PREPOSITIONS = {"in", "on", "at", "inside", "within", "around", "across"}

# For each kind of yes-or-no question, the check that answers it and that check's sign.
CLAIMS = {
    "any": ("any_object", 1),
    "none": ("any_object", -1),
    "both": ("both_sets", 1),
    "more": ("more", 1),
    "not_more": ("more", -1),
    "fewer": ("fewer", 1),
    "not_fewer": ("fewer", -1),
    "unequal": ("unequal", 1),
    "equal": ("unequal", -1),
    "same": ("same_label", 1),
    "differ": ("same_label", -1),
    "not_all_alike": ("several_kinds", 1),
    "all_alike": ("several_kinds", -1),
    "overlap": ("overlap", 1),
    "all": ("contained", 1),
    "not_all": ("contained", -1),
}
COUNTS = {"count": "objects", "kinds": "distinct_labels", "difference": "surplus"}
WAYS = {"label": "label", "choice": "label", "relation": "relation"}
FORMS = {
    "side_x": "left_or_right",
    "side_y": "top_or_bottom",
    "beside_x": "left_or_right_of",
    "beside_y": "above_or_below",
    "unknown": "unanswerable",
}
LINKS = {"to": "edge", "from": "edge", "same": "shared_label"}  # Any other is `near`.


class WordTargets(NamedTuple):
    """A value for each word. A chance that is not taught is NaN, and a class that is not is IGNORED."""

    is_condition: float
    joins: float
    names_a_thing: float
    is_negated: float
    is_alternative: float
    is_required: float
    is_number: float
    may_be_scene: float
    from_subject: float
    mention: float
    link: int
    area: int
    link_term: int
    distance: int
    category: int
    axis: int  # of a superlative, counted from 1, and negative for the low end


class Targets(NamedTuple):
    """For one question of `L` words, or with a first axis for a padded batch. What is not taught is NaN."""

    words: Tensor  # [L, WordTargets]
    describes: Tensor  # [L, L]
    attaches: Tensor  # [L, L]
    roles: Tensor  # [Roles]: each role's word
    choices: Tensor  # [3]: the form, the way and the count
    check_weights: Tensor  # [CHECKS]


def targets_of(question: ParsedQuestion, places: Collection[str]) -> Targets | None:
    """`places` are nouns that may be a whole scene. None if a role has no word that could stand for it."""
    words = question.words
    if question.ask == "unknown":
        return _only_the_form(len(words))
    heads = {phrase: _head(phrase, words) for phrase in question.roles.values()}
    if None in heads.values() or not heads:
        return None
    # A link stands for the phrase that it sends, and a role's word for its own.
    stands_for = {word: word.link.sender for word in words if word.link}
    stands_for |= {word: phrase for phrase, word in heads.items() if word}
    main = next(iter(question.roles.values()))
    by_role = {role: heads[question.roles.get(role, main)] for role in ROLES.values()}
    by_role["other"] = heads[question.roles.get("other", question.roles.get("either", main))]
    categories = _categories(question, by_role["subject"])
    by_role["category"] = next((word for word in categories if not word.link), None)

    describes = np.full((len(words), len(words)), np.nan, np.float32)
    attaches = describes.copy()
    for column, phrase in ((words.index(word), phrase) for word, phrase in stands_for.items()):
        for row, word in enumerate(words):
            if row != column and (word.condition or word.superlative):
                describes[row, column] = phrase in (word.phrase, word.also)
            if word.link:
                attaches[row, column] = phrase is word.link.receiver
    if "subject" in question.roles:
        question.roles["subject"].is_given = True
    rows = [_word_targets(word, words, stands_for.get(word), categories, places) for word in words]
    roles = [words.index(head) if (head := by_role.get(role)) else IGNORED for role in Roles._fields]
    choices, check_weights = _kind_of_answer(question.ask)
    arrays = np.array(rows, np.float32), describes, attaches, np.array(roles), choices, check_weights
    return Targets(*map(torch.from_numpy, arrays))


def _only_the_form(length: int) -> Targets:
    pairs = torch.full((length, length), torch.nan)
    choices, check_weights = _kind_of_answer("unknown")
    return Targets(
        torch.full((length, len(WordTargets._fields)), torch.nan),
        pairs,
        pairs,
        torch.full((len(Roles._fields),), IGNORED),
        torch.from_numpy(choices),
        torch.from_numpy(check_weights),
    )


def _head(phrase: Phrase, words: Sequence[Word]) -> Word | None:
    """The word by which the phrase is known: the marked one, or else its noun, or else what there is."""
    own = [word for word in words if word.phrase is phrase and not word.link]
    ranked = [
        *([phrase.head] if phrase.head else []),
        *(word for word in own if word.condition == "name" and "not" not in word.flags),
        *(word for word in own if word.text in GENERIC),
        *(word for word in own if word.condition),
        *(word for word in own if not word.joins),
    ]
    return ranked[0] if ranked else None


def _categories(question: ParsedQuestion, subject: Word | None) -> dict[Word, str]:
    """The words whose category queries are used. A `same` link takes the category that follows it."""
    found = {}
    open_link = None
    for word in question.words:
        if word.link and word.link.kind == "same":
            open_link = word
        elif word.category:
            found[open_link or word] = word.category
            open_link = None
    if subject and question.ask in ("label", "choice") and all(word.link for word in found):
        found[subject] = "name" if question.ask == "label" else "any"
    return found


def _word_targets(
    word: Word,
    words: Sequence[Word],
    phrase: Phrase | None,
    categories: dict[Word, str],
    places: Collection[str],
) -> WordTargets:
    """`phrase` is the one that the word stands for, if any."""

    def only_if(is_taught: object, value: float) -> float:
        return value if is_taught else np.nan

    link = word.link
    sent = [each for each in words if link and each.phrase is link.sender]
    is_definite = bool(sent) and sent[0].text in DEFINITE
    is_a_place = " ".join(each.text for each in sent[1:]) in places
    may_be_scene = "scene" in word.flags or (is_definite and is_a_place and word.text in PLACE_PREPOSITIONS)
    kind = LINKS.get(link.kind, "near") if link else "none"
    distance = link.kind if link and link.kind in Distances._fields else "none"
    axis = AXES.index(word.superlative[1:]) + 1 if word.superlative else 0
    return WordTargets(
        is_condition=bool(word.condition),
        joins=word.joins,
        names_a_thing=only_if(word.condition, word.condition == "name"),
        is_negated=only_if(word.condition or link, "not" in word.flags),
        is_alternative=only_if(word.condition, bool(word.flags & {"alt", "offered"})),
        is_required=bool(phrase and phrase.is_given) or is_definite,
        is_number="number" in word.flags,
        may_be_scene=may_be_scene and bool(link and link.kind == "to"),
        from_subject=only_if(kind == "edge", bool(link and link.kind == "from")),
        mention=MENTION * ("offered" in word.flags),
        link=Links._fields.index(kind),
        area=Areas._fields.index(word.area) if word.condition else IGNORED,
        link_term=LinkTerms._fields.index(word.link_term) if kind == "edge" else IGNORED,
        distance=Distances._fields.index(distance),
        category=CATEGORIES.index(categories[word]) if word in categories else IGNORED,
        axis=-axis if word.superlative.startswith("-") else axis,
    )


def _kind_of_answer(ask: str) -> tuple[np.ndarray, np.ndarray]:
    """`Targets.choices` and `Targets.check_weights`."""
    way = "listed" if ask in CLAIMS else "counted" if ask in COUNTS else WAYS.get(ask)
    choices = [
        Forms._fields.index(FORMS.get(ask, "by_ways")),
        Ways._fields.index(way) if way else IGNORED,
        Counts._fields.index(COUNTS[ask]) if ask in COUNTS else IGNORED,
    ]
    weights = np.full(len(CHECKS), 0 if ask in CLAIMS else np.nan, np.float32)
    if ask in CLAIMS:
        check, sign = CLAIMS[ask]
        weights[CHECKS.index(check)] = sign * CHECK_WEIGHT
    return np.array(choices), weights


def padded(questions: Sequence[Targets]) -> Targets:
    longest = max(len(each.words) for each in questions)

    def joined(parts: Sequence[Tensor], axes: int) -> Tensor:
        table = torch.full((len(parts), longest, longest if axes == 2 else parts[0].size(1)), torch.nan)
        for row, part in zip(table, parts, strict=True):
            row[: part.size(0), : part.size(1)] = part
        return table

    words, describes, attaches, *whole = zip(*questions, strict=True)
    return Targets(joined(words, 1), joined(describes, 2), joined(attaches, 2), *map(torch.stack, whole))
