"""From the likeliest value of each decision in a parse to a `Plan`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import contextual_readout
from .checks import NUM_CHECKS, Checks, Counts
from .contextual_readout import SetChecks
from .doubt import PRONOUNS
from .fixed_answers import Forms
from .gates import Links, Roles
from .geometry import BoxRelations
from .operations import Areas
from .parse import Parse
from .plans import Link, Order, Phrase, Plan
from .readout import Ways

LIKELY = 0.5
LEAST_SUPERLATIVE = 3  # The taught weight is 7.
LEAST_MENTION = 2  # The taught gate of an offered answer is 4.
LONGEST_CHAIN = 4
_PERSONS = PRONOUNS | {"he", "she", "him", "her"}
_CHECKS = (*Checks._fields, *[""] * (NUM_CHECKS - len(Checks._fields)), *SetChecks._fields)
_SUPERLATIVE_AXES = ("x", "y", "area", "width", "height")  # the first of `scenes.AXES`
_AREAS = {"left": Order("x", -1), "right": Order("x", 1), "top": Order("y", -1), "bottom": Order("y", 1)}
# Each relation between boxes, as its source lies to its target. That is a direction, or else a relation and
# its converse.
_ORDERS = {
    "left_of": Order("x", -1),
    "above": Order("y", -1),
    "over": Order("y", -1),
    "larger": Order("area", 1),
    "taller": Order("height", 1),
    "wider": Order("width", 1),
}
_RELATIONS: dict[str, Any] = {"on": ("on", "carries"), "inside": ("inside", "contains")}
# The direction that each form tests, its answer if that holds, and its other answer.
_SIDES = {
    "left_or_right": (_AREAS["left"], "left", "right"),
    "top_or_bottom": (_AREAS["top"], "top", "bottom"),
    "left_or_right_of": (_AREAS["left"], "left", "right"),
    "above_or_below": (_AREAS["top"], "above", "below"),
}


class SoftPlan(NamedTuple):
    """One question's decisions, on the host. All but the last six have a value for each word."""

    is_condition: list[bool]
    names_a_thing: list[bool]
    is_negated: list[bool]
    is_alternative: list[bool]
    is_offered: list[bool]
    is_required: list[bool]
    may_be_scene: list[bool]
    area: list[int]  # a place in `Areas`
    link: list[int]  # a place in `Links`
    box_relation: list[int]  # a place in `BoxRelations` twice over: as its source, then as its target. Or -1.
    superlatives: list[list[float]]
    describes: list[list[bool]]
    attaches: list[list[bool]]
    roles: list[int]  # the word of each of `Roles`
    form: int
    way: int
    count_choice: int
    check_weights: list[float]
    takes_a_name: bool

    @classmethod
    def of(
        cls,
        parse: Parse,
        plan: contextual_readout.Plan,
        as_source: Tensor,
        as_target: Tensor,
        takes_a_name: Tensor,
    ) -> list["SoftPlan"]:
        """`as_source` `[Q, L, BoxRelations]` is how far a link needs its receiver as each one's source."""
        operations = parse.operations
        assert operations is not None
        chance, box_relation = torch.cat([as_source, as_target], dim=2).max(dim=2)
        columns = {
            "is_condition": parse.is_condition > LIKELY,
            "names_a_thing": operations.names_a_thing > LIKELY,
            "is_negated": operations.is_negated > LIKELY,
            "is_alternative": operations.is_alternative > LIKELY,
            "is_offered": parse.gates.mention[..., 0] > LEAST_MENTION,
            "is_required": operations.is_required > LIKELY,
            "may_be_scene": operations.may_be_scene > LIKELY,
            "area": operations.area.argmax(dim=2),
            "link": torch.stack(parse.links, dim=2).argmax(dim=2),
            "box_relation": box_relation.where(chance > LIKELY, -1),
            "superlatives": parse.superlatives[..., : len(_SUPERLATIVE_AXES)],
            "describes": parse.describes > LIKELY,
            "attaches": parse.attaches > LIKELY,
            "roles": torch.stack(plan.roles, dim=1).argmax(dim=2),
            "form": plan.form_logits.argmax(dim=1),
            "way": plan.decisions.ways.argmax(dim=1),
            "count_choice": plan.decisions.count_choice.argmax(dim=1),
            "check_weights": torch.cat([plan.decisions.check_weights, plan.set_check_weights], dim=1),
            "takes_a_name": takes_a_name,
        }
        as_lists = (columns[name].tolist() for name in cls._fields)
        return [cls(*values) for values in zip(*as_lists, strict=True)]


class PlanBuilder:
    """Builds one question's plan. `terms` has the term of each of its words."""

    def __init__(self, soft: SoftPlan, terms: list[str]) -> None:
        self._soft = soft
        self._terms = terms
        self._roles = Roles(*soft.roles)
        self._used: set[int] = set()  # A condition or a link is in one phrase.
        self._is_partial = False

    def plan(self) -> Plan:
        return self._plan_by_form()._replace(is_partial=self._is_partial, is_plural="are" in self._terms)

    def _plan_by_form(self) -> Plan:
        soft, roles = self._soft, self._roles
        form, way = Forms._fields[soft.form], Ways._fields[soft.way]
        if form in _SIDES:
            return self._side(form)
        if form == "unanswerable":
            return Plan("other")
        if way == "listed":
            return self._claim()._replace(options=("yes", "no"))
        if way == "counted":
            counts_objects = Counts._fields[soft.count_choice] == "objects" and roles.either == roles.other
            return Plan("count" if counts_objects else "other", self._phrase(roles.either))
        if way == "relation":
            return Plan("other", self._phrase(roles.first), is_definite=True)
        offered = [
            word for word in range(len(self._terms)) if soft.is_condition[word] and soft.is_offered[word]
        ]
        asks_for_name = all(soft.names_a_thing[word] for word in offered) if offered else soft.takes_a_name
        options = tuple(dict.fromkeys(self._terms[word] for word in offered))
        kind: Any = "name" if asks_for_name else "other"
        return Plan(kind, self._phrase(roles.subject), is_definite=True, options=options)

    def _side(self, form: str) -> Plan:
        order, *options = _SIDES[form]
        order = order._replace(is_tested=True)
        if form in ("left_or_right", "top_or_bottom"):
            subject = _in_areas(self._phrase(self._roles.subject), [order])
        else:
            subject = self._phrase(self._roles.first)
            link = Link("order", self._phrase(self._roles.second), options[0], order)
            subject = subject._replace(links=(*subject.links, link))
        return Plan("side", subject, is_definite=True, options=tuple(options))

    def _claim(self) -> Plan:
        roles = self._roles
        weight, check = max(
            zip(self._soft.check_weights, _CHECKS, strict=True), key=lambda each: abs(each[0])
        )
        if check == "any_object" and roles.either == roles.other:
            return Plan("claim", self._phrase(roles.either), is_denied=weight < 0)
        if check == "both_sets" and weight > 0:
            first = self._phrase(roles.either)
            second = Link("anywhere", self._phrase(roles.other), "and")
            return Plan("claim", first._replace(links=(*first.links, second)))
        if check not in ("overlap", "contained") or weight < 0:
            return Plan("other", self._phrase(roles.first if check == "same_label" else roles.either))
        subject = self._phrase(roles.either)
        predicate = self._phrase(roles.other)
        predicate = _in_areas(predicate, predicate.areas)  # "On the left" may also be read as "leftmost".
        self._is_partial |= check == "contained" or bool(predicate.words or predicate.superlatives)
        tested_links = (
            link._replace(order=link.order and link.order._replace(is_tested=True))
            for link in predicate.links
        )
        subject = _in_areas(subject, [area._replace(is_tested=True) for area in predicate.areas])
        return Plan("claim", subject._replace(links=(*subject.links, *tested_links)), is_definite=True)

    def _phrase(self, head: int, depth: int = 0) -> Phrase:
        """The phrase that a role's word stands for, or that a link's word sends."""
        soft = self._soft
        own = [
            word for word in range(len(self._terms)) if soft.describes[word][head] and word not in self._used
        ]
        conditions = [word for word in own if soft.is_condition[word] and not soft.is_offered[word]]
        self._used.update(conditions)
        labels = [word for word in conditions if not soft.area[word] and not soft.is_negated[word]]
        areas = [self._area(word) for word in conditions if soft.area[word]]
        self._is_partial |= None in areas or len(labels) + len(areas) < len(conditions)
        superlatives = [
            Order(axis, 1 if weight > 0 else -1)  # type: ignore[arg-type]
            for word in own
            for axis, weight in zip(_SUPERLATIVE_AXES, soft.superlatives[word], strict=True)
            if abs(weight) > LEAST_SUPERLATIVE
        ]
        links = [
            self._link(word, depth)
            for word in range(len(self._terms))
            if soft.link[word] and soft.attaches[word][head] and word not in (head, *self._used)
        ]
        names = self._names([word for word in labels if soft.names_a_thing[word]])
        # Only the phrases of conditions were taught, so a pronoun is found by its place.
        following = next((term for term in self._terms[head:] if term != self._terms[head]), "")
        if set(names or [following if depth else self._terms[head]]) & _PERSONS or (
            depth and not names and {self._terms[word] for word in own} & _PERSONS
        ):
            names = ("person",)
        return Phrase(
            names=names,
            attributes=tuple(self._terms[word] for word in labels if not soft.names_a_thing[word]),
            areas=tuple(filter(None, areas)),
            superlatives=tuple(superlatives),
            links=tuple(filter(None, links)),
            words=tuple(labels),
        )

    def _names(self, words: list[int]) -> tuple[str, ...]:
        """Nouns that follow each other are one name, such as "tennis racket"."""
        runs = [
            [word for _, word in run] for _, run in groupby(enumerate(words), lambda each: each[1] - each[0])
        ]
        return tuple(" ".join(dict.fromkeys(self._terms[word] for word in run)) for run in runs)

    def _area(self, word: int) -> Order | None:
        order = _AREAS.get(Areas._fields[self._soft.area[word]])
        return order and _turned(order, self._soft.is_negated[word])

    def _link(self, word: int, depth: int) -> Link | None:
        """None for a link that boxes cannot check."""
        soft = self._soft
        self._used.add(word)
        is_target, place = divmod(soft.box_relation[word], len(BoxRelations._fields))
        kind = Links._fields[soft.link[word]]
        name = BoxRelations._fields[place] if kind == "edge" and soft.box_relation[word] >= 0 else ""
        if (
            depth == LONGEST_CHAIN
            or kind == "shared_label"
            or (soft.is_negated[word] and name not in _ORDERS)
        ):
            self._is_partial = True
            return None
        phrase, text = self._phrase(word, depth + 1), self._terms[word]
        if name in _ORDERS:
            return Link(
                "order",
                phrase,
                text,
                _turned(_ORDERS[name], is_target != soft.is_negated[word]),
                soft.is_required[word],
            )
        relation: Any = "near" if name or kind == "near" else "other"
        if name in _RELATIONS:
            relation = _RELATIONS[name][is_target]
        return Link(
            relation, phrase, text, is_given=soft.is_required[word], may_be_scene=soft.may_be_scene[word]
        )


def _in_areas(phrase: Phrase, tested: Sequence[Order]) -> Phrase:
    """The tested areas take the place of whatever else says where on their axes the object is."""
    axes = {order.axis for order in tested}
    areas, superlatives = (
        tuple(order for order in own if order.axis not in axes) for own in (phrase.areas, phrase.superlatives)
    )
    return phrase._replace(areas=(*areas, *tested), superlatives=superlatives)


def _turned(order: Order, is_turned: bool) -> Order:
    return order._replace(sign=-order.sign) if is_turned else order
