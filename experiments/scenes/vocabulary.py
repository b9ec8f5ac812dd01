"""The labels of a folder of GQA scene graphs, and which of them a reader could confuse."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random


def listed(text: str) -> list[str]:
    return [label.strip() for label in text.split(",")]


PROPERTIES = {
    "color": listed("black, blue, brown, gray, green, orange, pink, purple, red, silver, tan, white, yellow"),
    "material": listed("concrete, diamond, glass, metal, plastic, rubber, wood"),
}
# These could be said of other labels too, or could contradict a box or a colour.
VAGUE = listed(
    """food, people, person, picture, room, baby, colorful, dark, large, light, light colored, long, short,
    small, at, of, with"""
)
UNCOUNTABLE = listed(
    "armor, cheese, fish, grass, ground, hair, hay, meat, paint, paper, pepperoni, sauce, smoke, snow, wine"
)
ALIKE = [
    listed(group)
    for group in [
        "man, guy, boy",
        " woman, lady",
        " car, taxi",
        " road, street",
        " path, sidewalk",
        " floor, ground",
        "\n    bag, backpack",
        " coat, jacket",
        " hill, mountain",
        " meat, pepperoni",
        " hair, mane",
        " lamp, street light",
        "\n    closed, shut",
        " crouched, crouching",
        " gray, silver",
        " brown, tan",
    ]
]
SYNONYMS = dict(
    pair.split("=")
    for pair in listed(
        """backpack=rucksack, cabinet=cupboard, car=automobile, cat=kitty, counter=worktop, device=gadget,
        dog=hound, faucet=tap, fireplace=hearth, gift=present, hat=cap, ocean=sea, path=trail, pillow=cushion,
        pipe=tube, pole=post, rock=stone, sidewalk=pavement, sink=basin, sofa=couch, tag=label, taxi=cab,
        tie=necktie, traffic light=stoplight, windshield=windscreen"""
    )
)
# A relation with one of these phrases means about the same as the value. True swaps subject and object.
SENSES = {
    "left": ("left", False),
    "right": ("left", True),
    "behind": ("behind", False),
    "in front of": ("behind", True),
    "covered by": ("on", True),
    "covering": ("on", False),
    "followed by": ("following", True),
    "under": ("on", True),
    "wearing": ("on", True),
    "on": ("on", False),
    "in": ("in", False),
    "next to": ("near", False),
    "by": ("near", False),
}
MUTUAL = listed("near, playing with, talking to")


@dataclass(frozen=True)
class Vocabulary:
    names: list[str]
    attributes: list[str]
    relations: list[str]
    synonyms: dict[str, str]

    @property
    def labels(self) -> list[str]:
        return self.names + self.attributes + self.relations


def read_vocabulary(folder: Path) -> Vocabulary:
    files = sorted(folder.glob("*sceneGraphs.json"))
    if not files:
        raise ValueError(f"{folder} has no *sceneGraphs.json. Give the folder of GQA's scene graphs.")
    graphs = [graph for file in files for graph in json.loads(file.read_bytes()).values()]
    things = [thing for graph in graphs for thing in graph["objects"].values()]
    attributes = {attribute for thing in things for attribute in thing["attributes"]}
    relations = {relation["name"] for thing in things for relation in thing["relations"]}
    singular = {thing["name"] for thing in things if not re.search("[^s]s$", thing["name"])}
    names, *others = (sorted(found - set(VAGUE)) for found in (singular - attributes, attributes, relations))
    synonyms = {name: word for name, word in SYNONYMS.items() if name in names and word not in names}
    return Vocabulary(names, others[0], others[1], synonyms)


def hold_out(whole: Vocabulary, wordings: str, rng: Random) -> tuple[Vocabulary, Vocabulary]:
    """The labels for training, and those kept from it. Each of these has a word that is used nowhere else."""
    uses = re.findall("[a-z]+", " ".join([wordings.lower(), *whole.labels, *whole.synonyms.values()]))

    def some(labels: list[str], share: float) -> list[str]:
        free = [label for label in labels if any(uses.count(word) == 1 for word in label.split())]
        return rng.sample(free, min(len(free), max(1, round(share * len(labels)))))

    new = Vocabulary(
        some([name for name in whole.names if name not in whole.synonyms], 0.15),
        some([attribute for attribute in whole.attributes if property_of(attribute) == "color"], 0.25),
        some(whole.relations, 0.15),
        {name: whole.synonyms[name] for name in rng.sample(list(whole.synonyms), len(whole.synonyms) // 3)},
    )
    groups = (whole.names, whole.attributes, whole.relations)
    names, attributes, relations = ([label for label in group if label not in new.labels] for group in groups)
    synonyms = {name: word for name, word in whole.synonyms.items() if name not in new.synonyms}
    return Vocabulary(names, attributes, relations, synonyms), new


@cache
def property_of(attribute: str) -> str:
    return next((name for name, values in PROPERTIES.items() if attribute in values), "other")


@cache
def alike(one: str, other: str) -> bool:
    """True for the same label, near synonyms, and one inside the other, as "pizza" in "pizza slice"."""
    nested = f" {one} " in f" {other} " or f" {other} " in f" {one} "
    return nested or any(one in group and other in group for group in ALIKE)


@cache
def sense(relation: str) -> tuple[str, bool]:
    return next((SENSES[phrase] for phrase in SENSES if f" {phrase} " in f" {relation} "), (relation, False))


def plural(name: str) -> str:
    if re.search(r"\b(wo)?man$", name):
        return name[:-2] + "en"
    if re.search("[^aeiou]y$", name):
        return name[:-1] + "ies"
    return name + ("es" if name.endswith(("s", "x", "ch", "sh")) else "s")
