"""One function for each kind of question. Each raises `Unfit` where its draw has no single clear answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import TypeVar

from experiments.scenes.scene import Scene, Thing
from experiments.scenes.vocabulary import PROPERTIES, UNCOUNTABLE, Vocabulary, alike, plural

T = TypeVar("T")
WAYS = {"size": ("larger", "smaller"), "position": ("left", "right", "up", "down")}


class Unfit(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclass
class Question:
    form: str  # A key of the tables of wordings.
    answer: str
    slots: dict[str, str] = field(default_factory=dict)
    option: int = 0  # Which of a wording's [first|second|...] applies.


@dataclass
class Draw:
    scene: Scene
    known: Vocabulary
    new: Vocabulary
    rng: Random
    yes: bool  # The answer to aim for, where it is yes or no.

    @property
    def verdict(self) -> str:
        return "yes" if self.yes else "no"

    def pick(self, options: Sequence[T]) -> T:
        require(options)
        return self.rng.choice(options)

    def value(self, thing: Thing, kind: str) -> str:
        require(kind in thing.attributes)
        return thing.attributes[kind]

    def other_value(self, thing: Thing, kind: str) -> str:
        """A hard negative: the thing lacks it, but another thing in the scene has it."""
        values = [other.attributes[kind] for other in self.scene.things if kind in other.attributes]
        return self.pick([value for value in values if value != self.value(thing, kind)])

    def absent(self, name: str) -> str:
        require(not any(alike(name, thing.name) for thing in self.scene.things))
        return name

    def the(self, thing: Thing, hide: str = "") -> str:
        """Gives "the dog", or "the red dog" among several dogs. The property `hide` is not given away."""
        rivals = [other for other in self.scene.named(thing.name) if other is not thing]
        if not rivals:
            return f"the {thing.name}"
        marks = [
            value
            for kind, value in thing.attributes.items()
            if kind != hide and all(rival.attributes.get(kind) != value for rival in rivals)
        ]
        return f"the {self.pick(marks)} {thing.name}"

    def something(self, present: bool, detailed: bool) -> tuple[str, str]:
        """A name, and a phrase for it such as "a red dog", that the scene has or lacks."""
        thing = self.pick(self.scene.things)
        if not detailed:
            name = thing.name if present else self.absent(self.pick(self.known.names))
            return name, indefinite(name, name)
        kind = self.pick(list(thing.attributes))
        value = thing.attributes[kind] if present else self.other_value(thing, kind)
        require(present or all(self.value(twin, kind) != value for twin in self.scene.named(thing.name)))
        return thing.name, indefinite(thing.name, f"{value} {thing.name}")

    def step(self, start: Thing, to_subject: bool) -> tuple[str, Thing]:
        """A relation that leads from `start` to one thing only, and that thing."""
        edges = [edge if to_subject else edge[::-1] for edge in self.scene.edges]
        end, relation, _ = self.pick([edge for edge in edges if edge[2] is start])
        for rival in self.scene.things:
            edge = (rival, relation, start) if to_subject else (start, relation, rival)
            require(rival in (start, end) or not self.scene.arguable(edge))
        return relation, end


def indefinite(name: str, phrase: str) -> str:
    return f"{'some' if name in UNCOUNTABLE else 'an' if phrase[0] in 'aeiou' else 'a'} {phrase}"


def exist(draw: Draw, detailed: bool) -> Question:
    return Question("exist", draw.verdict, {"x": draw.something(draw.yes, detailed)[1]})


def count(draw: Draw, number: int, detailed: bool) -> Question:
    thing = draw.pick(draw.scene.things)
    name = thing.name if number or detailed else draw.absent(draw.pick(draw.known.names))
    found, phrase = draw.scene.named(name), plural(name)
    if detailed:
        kind = draw.pick(list(PROPERTIES))
        value = draw.value(draw.pick(draw.scene.things), kind)
        require(len(found) > 1)
        found, phrase = [twin for twin in found if draw.value(twin, kind) == value], f"{value} {phrase}"
    require(len(found) == number and name not in UNCOUNTABLE)
    return Question("count", str(number), {"x": phrase})


def query(draw: Draw, kind: str) -> Question:
    thing = draw.pick(draw.scene.things)
    return Question("query", draw.value(thing, kind), {"x": draw.the(thing, kind)}, int(kind == "material"))


def verify_attribute(draw: Draw, kind: str) -> Question:
    thing = draw.pick(draw.scene.things)
    value = draw.value(thing, kind) if draw.yes else draw.other_value(thing, kind)
    return Question("verify_attribute", draw.verdict, {"x": draw.the(thing, kind), "a": value})


def choose(draw: Draw, kind: str) -> Question:
    thing = draw.pick(draw.scene.things)
    a, b = draw.rng.sample([draw.value(thing, kind), draw.other_value(thing, kind)], 2)
    slots = {"x": draw.the(thing, kind), "a": a, "b": b, "property": kind}
    return Question("choose", thing.attributes[kind], slots)


def name_related(draw: Draw, to_subject: bool) -> Question:
    start = draw.pick(draw.scene.things)
    relation, end = draw.step(start, to_subject)
    require(end.name != start.name)
    return Question("name_related", end.name, {"x": draw.the(start), "r": relation}, int(not to_subject))


def verify_relation(draw: Draw) -> Question:
    edge = subject, relation, target = draw.pick(draw.scene.edges)
    if not draw.yes:
        other, another = draw.pick(draw.scene.things), draw.pick(draw.scene.edges)[1]
        swaps = [(other, relation, target), (subject, relation, other), (subject, another, target)]
        edge = subject, relation, target = draw.pick([edge[::-1], *swaps])
        require(subject is not target and not draw.scene.arguable(edge))
    slots = {"x": draw.the(subject), "r": relation, "y": draw.the(target)}
    return Question("verify_relation", draw.verdict, slots)


def through_relations(draw: Draw, kind: str, to_subjects: tuple[bool, ...]) -> Question:
    path = [draw.pick(draw.scene.things)]
    phrase = draw.the(path[0], kind)
    for to_subject in to_subjects:
        relation, end = draw.step(path[-1], to_subject)
        require(end not in path)
        path.append(end)
        # A name that only one thing has would make the relation needless.
        noun = draw.pick(["thing", "object"] + [end.name] * 2 * (len(draw.scene.named(end.name)) > 1))
        link = f"{draw.pick(['', 'that is '])}{relation} {phrase}"
        phrase = f"the {noun} {link}" if to_subject else f"the {noun} that {phrase} is {relation}"
    return Question("through_relations", draw.value(path[-1], kind), {"x": phrase}, int(kind == "material"))


def what_relation(draw: Draw) -> Question:
    subject, relation, target = draw.pick(draw.scene.edges)
    return Question("what_relation", relation, {"x": draw.the(subject), "y": draw.the(target)})


def extreme(draw: Draw, scale: str, way: str, of_a_name: bool) -> Question:
    rivals = draw.scene.named(draw.pick(draw.scene.things).name) if of_a_name else draw.scene.things
    winner = draw.pick([a for a in rivals if all(a is b or a.beats(b, way) for b in rivals)])
    if not of_a_name:
        return Question(f"extreme_{scale}", winner.name, {}, WAYS[scale].index(way))
    kind = draw.pick(list(PROPERTIES))
    answer = draw.value(winner, kind)
    require(any(rival.attributes.get(kind, answer) != answer for rival in rivals))
    slots = {"x": winner.name, "xs": plural(winner.name), "property": kind}
    return Question(f"extreme_{scale}_of_name", answer, slots, WAYS[scale].index(way))


def compare(draw: Draw, scale: str, way: str, which: bool) -> Question:
    winner, loser = draw.rng.sample(draw.scene.things, 2)
    require(winner.beats(loser, way) and winner.name != loser.name)
    x, y = (winner, loser) if draw.yes else (loser, winner)
    form, answer = (f"which_{scale}", winner.name) if which else (f"compare_{scale}", draw.verdict)
    return Question(form, answer, {"x": draw.the(x), "y": draw.the(y)}, WAYS[scale].index(way))


def name_same(draw: Draw, kind: str) -> Question:
    thing = draw.pick(draw.scene.things)
    value = draw.value(thing, kind)
    same = [other for other in draw.scene.things if other is not thing and value in other.attributes.values()]
    require(len(same) == 1 and same[0].name != thing.name)
    require(not any(thing in edge and same[0] in edge for edge in draw.scene.edges))
    return Question("name_same", same[0].name, {"x": draw.the(thing, kind), "property": kind})


def verify_same(draw: Draw, kind: str) -> Question:
    x, y = draw.rng.sample(draw.scene.things, 2)
    require((draw.value(x, kind) == draw.value(y, kind)) == draw.yes)
    slots = {"x": draw.the(x, kind), "y": draw.the(y, kind), "property": kind}
    return Question("verify_same", draw.verdict, slots)


def logic(draw: Draw, both: bool, detailed: bool) -> Question:
    # Where the answer allows it, one of the two is there and the other is not.
    present = draw.rng.sample([draw.yes, both], 2)
    (name, x), (other_name, y) = (draw.something(there, detailed) for there in present)
    require(not alike(name, other_name))
    return Question("logic", draw.verdict, {"x": x, "y": y}, int(not both))


def synonym(draw: Draw, form: str, new: bool) -> Question:
    name, word = draw.pick(list((draw.new if new else draw.known).synonyms.items()))
    if form == "exist":
        require(draw.scene.named(name) if draw.yes else draw.absent(name))
        return Question(form, draw.verdict, {"x": indefinite(name, word)})
    thing = draw.pick(draw.scene.named(name))
    phrase = draw.the(thing, "color").removesuffix(name) + word
    return Question(form, draw.value(thing, "color"), {"x": phrase})


def new_label(draw: Draw, ask: Callable[[Draw], Question]) -> Question:
    question = ask(draw)
    require(question.answer in draw.new.labels)
    return question


def kinds(training: bool) -> dict[str, list[tuple[str, Callable[[Draw], Question]]]]:
    """Each kind's variants, which take turns, with a word or two that describes each."""
    detail = {"name": False, "attribute": True}.items()
    ends = {"subject": True, "object": False}.items()
    ways = [(scale, way) for scale in WAYS for way in WAYS[scale]]
    paths = [(True,), (False,), (True,), (True, True), (True, False), (False, True)]

    def by_property(ask: Callable[..., Question], *more: str) -> list[tuple[str, Callable[[Draw], Question]]]:
        return [(kind, partial(ask, kind=kind)) for kind in (*PROPERTIES, *more)]

    def extremes(scale: str) -> list[tuple[str, Callable[[Draw], Question]]]:
        return [
            (label, partial(extreme, scale=scale, way=way, of_a_name=of_a_name))
            for label, of_a_name in (("of_all", False), ("of_name", True))
            for way in WAYS[scale]
        ]

    table: dict[str, list[tuple[str, Callable[[Draw], Question]]]] = {
        "exist": [(label, partial(exist, detailed=detailed)) for label, detailed in detail],
        "count": [
            (label, partial(count, number=number, detailed=detailed))
            for label, detailed in detail
            for number in range(3 if detailed else 5)
        ],
        "query": by_property(query),
        "verify_attribute": by_property(verify_attribute, "other"),
        "choose": by_property(choose),
        "name_related": [(label, partial(name_related, to_subject=end)) for label, end in ends],
        "verify_relation": [("any", verify_relation)],
        "through_relations": [
            (("one", "two")[len(path) - 1], partial(through_relations, kind=kind, to_subjects=path))
            for kind in PROPERTIES
            for path in paths
        ],
        "what_relation": [("any", what_relation)],
        "extreme_size": extremes("size"),
        "extreme_position": extremes("position"),
        "compare": [
            (f"{label}_{scale}", partial(compare, scale=scale, way=way, which=label == "which"))
            for scale, way in ways
            for label in ("verify", "which")
        ],
        "name_same": by_property(name_same),
        "verify_same": by_property(verify_same),
        "logic": [
            (word, partial(logic, both=word == "and", detailed=detailed))
            for _, detailed in detail
            for word in ("and", "or")
        ],
        "synonym": [
            (label, partial(synonym, form=form, new=label == "new"))
            for form in ("query", "exist")
            for label in (("known",) if training else ("known", "new"))
        ],
    }
    if not training:
        table["new_label"] = [
            *(("name", partial(new_label, ask=ask)) for _, ask in table["name_related"]),
            ("color", partial(new_label, ask=partial(query, kind="color"))),
            ("relation", partial(new_label, ask=what_relation)),
        ]
    return table
