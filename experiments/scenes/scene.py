"""A random scene graph whose spatial relations agree with its boxes."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any

from experiments.scenes.vocabulary import MUTUAL, UNCOUNTABLE, Vocabulary, alike, property_of, sense

WIDTH, HEIGHT = 640, 480
CHANCES = {"color": 0.75, "material": 0.45, "other": 0.35}
# Smaller differences count as ties, which no question asks about.
AREA_RATIO, PIXELS = 1.25, 10
NEAR, FAR = 120, 240


@dataclass(eq=False)
class Thing:
    name: str
    attributes: dict[str, str]  # By property: color, material or other.
    box: tuple[int, int, int, int]

    @property
    def area(self) -> int:
        return (self.box[2] - self.box[0]) * (self.box[3] - self.box[1])

    def distance(self, other: "Thing") -> float:
        x1, y1, x2, y2 = (mine - theirs for mine, theirs in zip(self.box, other.box, strict=True))
        return math.hypot(x1 + x2, y1 + y2) / 2

    def touches(self, other: "Thing") -> bool:
        return all(self.box[i] <= other.box[i + 2] and other.box[i] <= self.box[i + 2] for i in (0, 1))

    def beats(self, other: "Thing", way: str) -> bool:
        """Whether it is clearly larger, smaller, or further left, right, up or down. Both edges count."""
        if way in ("smaller", "right", "down"):
            return other.beats(self, {"smaller": "larger", "right": "left", "down": "up"}[way])
        if way == "larger":
            return self.area >= AREA_RATIO * other.area
        return all(self.box[i] + PIXELS <= other.box[i] for i in ((0, 2) if way == "left" else (1, 3)))


Edge = tuple[Thing, str, Thing]


def plain(subject: Thing, relation: str, target: Thing) -> Edge:
    """The same fact in the plainest words: "a under b" becomes "b on a"."""
    meaning, swapped = sense(relation)
    return (target, meaning, subject) if swapped else (subject, meaning, target)


def boxes_allow(edge: Edge) -> bool:
    one, meaning, other = plain(*edge)
    if meaning == "left":
        return one.beats(other, "left")
    if meaning == "on":
        return one.touches(other) and one.beats(other, "up")
    if meaning == "in":
        return all(other.box[i] <= one.box[i] and one.box[i + 2] <= other.box[i + 2] for i in (0, 1))
    return meaning != "near" or one.distance(other) < NEAR


@dataclass(eq=False)
class Scene:
    things: list[Thing]
    edges: list[Edge]

    def named(self, name: str) -> list[Thing]:
        return [thing for thing in self.things if thing.name == name]

    def arguable(self, edge: Edge) -> bool:
        """Whether a reader could take it as true, from the boxes or from an edge in other words."""
        one, meaning, other = plain(*edge)
        if meaning == "left":
            return not other.beats(one, "left")
        if meaning == "near":
            return one.distance(other) < FAR
        facts = [plain(*fact) for fact in self.edges if one in fact and other in fact]
        return (one, meaning, other) in facts or (meaning in MUTUAL and (other, meaning, one) in facts)

    def record(self, image_id: str) -> dict[str, Any]:
        objects = [
            {"name": thing.name, "attributes": list(thing.attributes.values()), "box": thing.box}
            for thing in self.things
        ]
        relations = [[self.things.index(a), label, self.things.index(b)] for a, label, b in self.edges]
        size = {"width": WIDTH, "height": HEIGHT}
        return {"image_id": image_id, **size, "objects": objects, "relations": relations}


def distinct(labels: list[str], limit: int, rng: Random) -> list[str]:
    kept: list[str] = []
    for label in rng.sample(labels, min(len(labels), 2 * limit)):
        if not any(alike(label, other) for other in kept):
            kept.append(label)
    return kept[:limit]


def random_thing(name: str, palette: dict[str, list[str]], rng: Random) -> Thing:
    kinds = [kind for kind in rng.sample(list(CHANCES), 3) if palette[kind] and rng.random() < CHANCES[kind]]
    side, stretch = 24 * 10 ** rng.random(), rng.uniform(0.75, 1.33)
    width, height = round(side * stretch), round(side / stretch)
    x, y = rng.randint(0, WIDTH - width), rng.randint(0, HEIGHT - height)
    return Thing(name, {kind: rng.choice(palette[kind]) for kind in kinds}, (x, y, x + width, y + height))


def random_scene(vocabulary: Vocabulary, rng: Random) -> Scene:
    size = rng.randint(8, 20)
    names: list[str] = []
    for name in distinct(vocabulary.names, size, rng):
        names += [name] * (1 if name in UNCOUNTABLE else rng.choices((1, 2, 3, 4), (78, 12, 6, 4))[0])
    palette = {
        kind: distinct([value for value in vocabulary.attributes if property_of(value) == kind], 8, rng)
        for kind in CHANCES
    }
    things = [random_thing(name, palette, rng) for name in names[:size]]
    rng.shuffle(things)
    free = [(a, b) if rng.random() < 0.5 else (b, a) for i, a in enumerate(things) for b in things[:i]]
    edges: list[Edge] = []
    for _ in range(10 * size):
        relation = rng.choice(vocabulary.relations)
        pairs = rng.choices(free, k=12)
        if pair := next(((a, b) for a, b in pairs if boxes_allow((a, relation, b))), None):
            free.remove(pair)
            edges.append((pair[0], relation, pair[1]))
        if len(edges) >= min(1.5 * len(things), len(free) - 2):  # Most pairs stay without an edge.
            break
    return Scene(things, edges)
