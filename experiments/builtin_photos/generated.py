"""Questions from a teacher's boxes, as GRAID (Elmaaroufi et al., 2025) makes them. The wordings are
model-written.

The teacher is DETR, which learned from COCO's own boxes. So where OWL-ViT misses, doubles or invents an
object, the answers show it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple

SURE = 0.85  # The teacher's boxes between UNSURE and SURE are neither asked about nor taken to be absent.
UNSURE = 0.4
CLEAR_OFFSET = 0.04  # of the photo, between two centres
NEAR_GAP = 0.12
TRIES = 4  # for each question
SAID_AS = {
    "dining table": ("table",),
    "potted plant": ("plant",),
    "tv": ("television", "tv"),
    "couch": ("sofa", "couch"),
    "sports ball": ("ball",),
    "cell phone": ("phone", "cell phone"),
    "remote": ("remote control",),
    "mouse": ("computer mouse",),
    "tennis racket": ("racket", "tennis racket"),
    "baseball bat": ("bat",),
    "baseball glove": ("glove",),
    "wine glass": ("glass", "wine glass"),
    "handbag": ("bag", "handbag"),
}
_KINDS = {
    "animal": "bird cat dog horse sheep cow elephant bear zebra giraffe",
    "vehicle": "bicycle car motorcycle airplane bus train truck boat",
    "piece of furniture": "chair couch bed dining_table bench",
    "appliance": "microwave oven toaster refrigerator",
    "device": "tv laptop mouse remote keyboard cell_phone",
    "utensil": "fork knife spoon",
    "food": "banana apple sandwich orange broccoli carrot hot_dog pizza donut cake",
}
KIND_OF = {name.replace("_", " "): kind for kind, names in _KINDS.items() for name in names.split()}
_OTHER_NAMES = """
    person traffic_light fire_hydrant stop_sign parking_meter backpack umbrella tie suitcase frisbee skis
    snowboard kite skateboard surfboard bottle cup bowl toilet sink book clock vase scissors teddy_bear
    hair_drier toothbrush
"""
NAMES = (*SAID_AS, *KIND_OF, *(name.replace("_", " ") for name in _OTHER_NAMES.split()))
# The joint encoder also calls the teacher's things so.
_ALSO_CALLED = {
    "airplane": "plane",
    "bicycle": "bike",
    "refrigerator": "fridge",
    "oven": "stove",
    "cup": "mug",
}
# A direction's axis and sign, its wordings between two things, and its wordings in the photo.
DIRECTIONS = {
    "left": (
        0,
        -1,
        ("left of", "to the left of", "on the left side of"),
        ("on the left", "on the left side"),
    ),
    "right": (
        0,
        1,
        ("right of", "to the right of", "on the right side of"),
        ("on the right", "on the right side"),
    ),
    "top": (1, -1, ("above", "over", "higher than"), ("at the top", "in the upper half")),
    "bottom": (1, 1, ("below", "under", "beneath"), ("at the bottom", "in the lower half")),
}
Asked = tuple[str, str]  # a question and its answer


class Thing(NamedTuple):
    name: str
    score: float
    box: Sequence[float]  # as shares of the photo

    def centre(self, axis: int) -> float:
        return (self.box[axis] + self.box[axis + 2]) / 2

    def gap(self, other: "Thing", axis: int) -> float:
        """Below 0 where they overlap on that axis."""
        return max(self.box[axis], other.box[axis]) - min(self.box[axis + 2], other.box[axis + 2])

    def distance(self, other: "Thing") -> float:
        gaps = sum(max(self.gap(other, axis), 0) for axis in (0, 1))
        return gaps + sum(abs(self.centre(axis) - other.centre(axis)) for axis in (0, 1)) / 2

    @property
    def area(self) -> float:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])


class Asker:
    """Asks about one photo. Each form returns None if what it drew has no clear answer."""

    def __init__(self, things: Sequence[Thing], absent: Sequence[str], rng: Random) -> None:
        """`absent` are names that the teacher does not find here, but does in photos like this one."""
        self._all = [thing for thing in things if thing.score >= UNSURE]
        self._sure = [thing for thing in things if thing.score >= SURE]
        counts = Counter(thing.name for thing in self._all)
        self._single = [thing for thing in self._sure if counts[thing.name] == 1]
        self._absent = absent
        self._rng = rng

    def questions(self) -> list[Asked]:
        most_of_form: dict[Callable[[], Asked | None], int] = {
            self._side: 1,
            self._side_of: 1,
            self._claim: 2,
            self._exists: 2,
            self._exist_two: 1,
            self._exists_beside: 2,
            self._name_beside: 7,
            self._name_on: 3,
            self._choice: 1,
            self._count: 1,
        }
        found = []
        for form, most in most_of_form.items() if self._sure else ():
            drawn = dict(filter(None, (form() for _ in range(TRIES * most))))
            found += list(drawn.items())[:most]
        return found

    def _said(self, name: str) -> str:
        return self._rng.choice(SAID_AS.get(name, (name,)))

    def _two(self) -> list[Thing]:
        return self._rng.sample(self._single, 2) if len(self._single) > 1 else []

    def _direction(self) -> tuple[int, int, str, str]:
        axis, sign, between, in_photo = DIRECTIONS[self._rng.choices(list(DIRECTIONS), (2, 2, 1, 1))[0]]
        return axis, sign, self._rng.choice(between), self._rng.choice(in_photo)

    def _side(self) -> Asked | None:
        if not self._single:
            return None
        thing = self._rng.choice(self._single)
        axis, sign, _, in_photo = self._direction()
        if abs(offset := thing.centre(axis) - 0.5) < 2 * CLEAR_OFFSET:
            return None
        name = self._said(thing.name)
        if self._rng.random() < 0.5:
            return f"Is the {name} {in_photo}?", _yes_if(sign * offset > 0)
        question = (
            f"Which side of the photo is the {name} on?",
            f"Is the {name} at the top or at the bottom?",
        )
        return question[axis], (("left", "right"), ("top", "bottom"))[axis][offset > 0]

    def _side_of(self) -> Asked | None:
        if not (two := self._two()):
            return None
        axis = self._direction()[0]
        if abs(offset := two[0].centre(axis) - two[1].centre(axis)) < CLEAR_OFFSET:
            return None
        sides = (("left", "right"), ("above", "below"))[axis]
        first, second = (self._said(thing.name) for thing in two)
        return f"Is the {first} {sides[0]} or {sides[1]}{' of' * (not axis)} the {second}?", sides[offset > 0]

    def _claim(self) -> Asked | None:
        axis, sign, between, _ = self._direction()
        if not (two := self._two()):
            return None
        offset = two[0].centre(axis) - two[1].centre(axis)
        names = [self._said(thing.name) for thing in two]
        if is_false := self._absent and self._rng.random() < 0.06:
            names[self._rng.randrange(2)] = self._said(self._rng.choice(self._absent))
        if abs(offset) < CLEAR_OFFSET:
            return None
        return f"Is the {names[0]} {between} the {names[1]}?", _yes_if(sign * offset > 0 and not is_false)

    def _present_or_absent(self, absent_share: float) -> str:
        is_absent = self._absent and self._rng.random() < absent_share
        return self._rng.choice(self._absent if is_absent else sorted({thing.name for thing in self._sure}))

    def _exists(self) -> Asked:
        name = self._present_or_absent(0.5)
        opening = self._rng.choice(("Is there a", "Do you see a", "Does the photo show a"))
        return f"{opening} {self._said(name)}?", _yes_if(name not in self._absent)

    def _exist_two(self) -> Asked | None:
        needs_both = self._rng.random() < 0.4
        names = [self._present_or_absent(0.3 if needs_both else 0.7) for _ in range(2)]
        first, second = (_plural(self._said(name)) for name in names)
        question = (
            f"Are there both {first} and {second}?" if needs_both else f"Are there any {first} or {second}?"
        )
        holds = (all if needs_both else any)(name not in self._absent for name in names)
        return (question, _yes_if(holds)) if first != second else None

    def _exists_beside(self) -> Asked | None:
        name = self._present_or_absent(0.12)
        if not self._single or (reference := self._rng.choice(self._single)).name == name:
            return None
        axis, sign, between, _ = self._direction()
        offsets = [
            sign * (each.centre(axis) - reference.centre(axis)) for each in self._all if each.name == name
        ]
        if abs(furthest := max(offsets, default=-1)) < CLEAR_OFFSET:
            return None
        return f"Is there a {self._said(name)} {between} the {self._said(reference.name)}?", _yes_if(
            furthest > 0
        )

    def _name_beside(self) -> Asked | None:
        if not self._single:
            return None
        reference = self._rng.choice(self._single)
        axis, sign, between, _ = self._direction()
        there = [
            each
            for each in self._sure
            if sign * (each.centre(axis) - reference.centre(axis)) > 2 * CLEAR_OFFSET
            and each.gap(reference, 1 - axis) < NEAR_GAP
        ]
        if self._rng.random() < 0.2:
            between, there = (
                self._rng.choice(("next to", "near")),
                [each for each in self._sure if each != reference],
            )
        return self._name_of_nearest(there, between, reference)

    def _name_on(self) -> Asked | None:
        def is_on(thing: Thing, base: Thing) -> bool:
            is_within = (
                base.box[0] < thing.centre(0) < base.box[2] and base.box[1] < thing.box[3] < base.box[3]
            )
            return is_within and 2 * thing.area < base.area and base.name != "person"

        if not self._single:
            return None
        reference = self._rng.choice(self._single)
        if self._rng.random() < 0.7:
            return self._name_of_nearest(
                [each for each in self._sure if is_on(each, reference)], "on", reference
            )
        bases = {each.name for each in self._sure if is_on(reference, each)}
        return (f"What is the {self._said(reference.name)} on?", _answer(*bases)) if len(bases) == 1 else None

    def _name_of_nearest(self, there: list[Thing], relation: str, reference: Thing) -> Asked | None:
        """People would not say "person", and the teacher does not tell a man from a woman."""
        what = "What"
        if there and self._rng.random() < 0.4 and (kind := KIND_OF.get(self._rng.choice(there).name)):
            what, there = f"Which {kind}", [each for each in there if KIND_OF.get(each.name) == kind]
        nearest = min(there, key=reference.distance, default=None)
        if (
            not nearest
            or nearest.name == "person"
            or (what == "What" and nearest.gap(reference, 0) > 2 * NEAR_GAP)
        ):
            return None
        return f"{what} is {relation} the {self._said(reference.name)}?", _answer(nearest.name)

    def _choice(self) -> Asked | None:
        if not (two := self._two()):
            return None
        first, second = names = [self._said(thing.name) for thing in two]
        wording, lead = self._rng.choice(
            [
                ("further left", two[1].centre(0) - two[0].centre(0)),
                ("on the right", (two[0].centre(0) > 0.5) - (two[1].centre(0) > 0.5)),
                ("higher", two[1].centre(1) - two[0].centre(1)),
                ("larger", two[0].area - two[1].area),
            ]
        )
        question = f"Which is {wording}, the {first} or the {second}?"
        return (question, names[lead < 0]) if abs(lead) > CLEAR_OFFSET else None

    def _count(self) -> Asked | None:
        name = self._present_or_absent(0.04)
        counted = [thing for thing in self._all if thing.name == name]
        if any(thing.score < SURE for thing in counted):
            return None
        where = "there"
        if self._rng.random() < 0.35:
            axis, sign, _, where = self._direction()
            counted = [thing for thing in counted if sign * (thing.centre(axis) - 0.5) > 0]
            if not counted and self._rng.random() < 0.7:
                return None
        return f"How many {_plural(self._said(name))} are {where}?", str(len(counted))


def _yes_if(holds: object) -> str:
    return "yes" if holds else "no"


def _answer(name: str) -> str:
    return SAID_AS.get(name, (name,))[0]


def _plural(name: str) -> str:
    irregular = {
        "person": "people",
        "knife": "knives",
        "sheep": "sheep",
        "skis": "skis",
        "computer mouse": "computer mice",
    }
    return irregular.get(name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s"))


_BY_SPELLING = {
    form: name
    for name in NAMES
    for said in (name, *SAID_AS.get(name, ()), _ALSO_CALLED.get(name, name))
    for form in (said, _plural(said))
}


def teachers_name(answer: str) -> str:
    """The teacher's name for what an answer means, or "" if it has none."""
    return _BY_SPELLING.get(answer, "")
