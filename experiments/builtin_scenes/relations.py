"""What prepositions and verbs say about each other, and about two boxes."""

from typing import NamedTuple

from experiments.builtin_scenes.lexicon import NONE, Lexicon

# The chances that are taught for a term that fits less than fully. An object is counted above 0.35, and a
# better fit wins where one object must be chosen.
NEARLY = 0.9
LOOSELY = 0.65

# Each meaning with its spellings, the commonest first.
PREPOSITIONS = {
    "on": "on, on, on, on top of, upon, atop, onto, on the top of",
    "in": "in, in, in, inside, inside of, within, into",
    "at": "at",
    "under": "under, under, beneath, underneath",
    "below": "below, below, lower than, further down than, lower down than",
    "above": "above, above, higher than, higher up than, further up than",
    "over": "over",
    "left": "left of, to the left of, on the left of, on the left side of, left, further left than, "
    "left from, to the left side of, at the left of, to left of, further to the left than, "
    "more to the left than",
    "right": "right of, to the right of, on the right of, on the right side of, right, further right than, "
    "right from, to the right side of, at the right of, to right of, further to the right than, "
    "more to the right than",
    "near": "near, next to, next to, beside, close to, by, alongside, adjacent to, near to, nearby, "
    "close by, far from, far away from, a long way from",
    "between": "between, in between",
    "behind": "behind, behind, in back of, at the back of",
    "in front of": "in front of, in front of, ahead of, before, front, in the front of",
    "against": "against, up against",
    "around": "around, round",
    "touching": "touching, overlapping, overlap, touch, in contact with",
    "part of": "part of, of",
    "has": "has, with, have, having",
    "larger": "larger than, bigger than, greater than, larger in size than",
    "smaller": "smaller than, tinier than, smaller in size than",
    "taller": "taller than",
    "shorter": "shorter than",
    "wider": "wider than, broader than, longer than",
    "narrower": "narrower than, thinner than",
    "outside": "outside, outside of, out of",
    "across": "across, across from, opposite",
    "along": "along",
    "through": "through",
    "where": "where",
}
# A scene does not list these. The wordings negate "far from", which is why it counts as "near".
ONLY_ASKED = {"far from", "far away from", "a long way from", "where"}
SIZES = ("larger", "smaller", "taller", "shorter", "wider", "narrower")
CONVERSES = [
    ("left", "right"),
    ("above", "below"),
    ("over", "under"),
    ("behind", "in front of"),
    ("larger", "smaller"),
    ("taller", "shorter"),
    ("wider", "narrower"),
    ("near", "near"),
    ("touching", "touching"),
    ("across", "across"),
    ("has", "part of"),
]
# What is asked, and how well a relation that a scene lists answers it. "~" is the converse of a relation.
ALSO_FITS = {
    "above": {"over": 1.0, "~under": 1.0, "on": LOOSELY},
    "over": {"above": 1.0, "~below": 1.0, "on": LOOSELY},
    "below": {"under": 1.0, "~over": 1.0, "~on": LOOSELY},
    "under": {"below": 1.0, "~above": 1.0, "~on": LOOSELY},
    "at": {"near": LOOSELY, "on": LOOSELY, "in": LOOSELY, "in front of": LOOSELY, "behind": LOOSELY},
    "near": {"at": NEARLY, "against": NEARLY, "touching": NEARLY, "along": NEARLY, "~near": 1.0},
    "around": {"~in": LOOSELY, "near": LOOSELY},
    "touching": {"against": NEARLY, "~against": NEARLY, "on": LOOSELY, "~on": LOOSELY},
    "on": {"part of": LOOSELY},
    "has": {"~on": LOOSELY, "~in": LOOSELY},
    "where": {"in": 1.0, "on": 1.0, "at": 1.0, "under": 0.75, "against": 0.75, "behind": 0.7, "over": 0.7}
    | dict.fromkeys(["near", "in front of", "above", "below", "along", "~has"], 0.6),
}
# What each meaning asks of two boxes, by the names of `BoxRelations`.
BY_BOXES = {
    "left": {"left_of": 1.0},
    "right": {"~left_of": 1.0},
    "above": {"above": 1.0},
    "below": {"~above": 1.0},
    "over": {"over": 1.0},
    "under": {"~over": 1.0},
    "on": {"on": 1.0},
    "in": {"inside": 1.0},
    "around": {"~inside": 1.0, "near": LOOSELY},
    "near": {"near": 1.0},
    "at": {"near": 1.0},
    "against": {"overlapping": 1.0},
    "touching": {"overlapping": 1.0},
    "has": {"~inside": 1.0},
    "part of": {"inside": 1.0},
    "larger": {"larger": 1.0},
    "smaller": {"~larger": 1.0},
    "taller": {"taller": 1.0},
    "shorter": {"~taller": 1.0},
    "wider": {"wider": 1.0},
    "narrower": {"~wider": 1.0},
    "between": {"between": 1.0},
    "where": {"inside": 1.0, "on": NEARLY},
}
# Verbs that are more than the "has" that they imply.
VERB_FITS = {
    "contain": {"~in": 1.0},
    "support": {"~on": 1.0},
    "wear": {"~on": LOOSELY},
    "hold": {"~in": LOOSELY},
}


class Relation(NamedTuple):
    """A wording of a relation."""

    text: str
    meaning: str  # a key of PREPOSITIONS, or a verb's base form
    is_converse: bool = False  # as "held by" is of "hold"
    is_listed: bool = True  # A scene might list it, as it would "holding" but hardly "hold".


def spellings(meaning: str) -> list[str]:
    return PREPOSITIONS[meaning].split(", ")


def all_relations(lexicon: Lexicon) -> list[Relation]:
    found = [
        Relation(text, meaning, is_listed=text not in ONLY_ASKED)
        for meaning in PREPOSITIONS
        for text in dict.fromkeys(spellings(meaning))
    ]
    found += [Relation("have on", "wear", is_listed=False), Relation("has on", "wear")]
    found += [
        Relation(text.removesuffix(" than"), meaning, is_listed=False)
        for meaning in SIZES
        for text in spellings(meaning)
    ]
    for base, verb in lexicon.verbs.items():
        if verb.subject == "passive":
            found.append(Relation(verb.participle, base))
            continue
        found += [Relation(verb.ing, base), Relation(verb.third_person, base), Relation(base, base)]
        found.append(Relation(verb.participle, base, is_listed=verb.has_preposition))
        found.append(Relation(f"{verb.participle} by", base, is_converse=True))
    return list({relation.text: relation for relation in reversed(found)}.values())[::-1]


def converse(name: str) -> str:
    return name[1:] if name.startswith("~") else f"~{name}"


def fitting_meanings(meaning: str, lexicon: Lexicon) -> dict[str, float]:
    """The listed meanings that answer this one, and how well. A "~" marks a converse."""
    fits = {meaning: 1.0}
    for pair in CONVERSES:
        for own, other in (pair, pair[::-1]):
            if own == meaning:
                fits[converse(other)] = 1.0
    if verb := lexicon.verbs.get(meaning):
        fits |= dict.fromkeys(verb.synonyms, NEARLY) | VERB_FITS.get(meaning, {})
        # "Sitting on" fits a scene that only says "on". Plain "riding" does too, but more weakly.
        if verb.implies != NONE:
            share = NEARLY if verb.has_preposition else LOOSELY
            implied = fitting_meanings(verb.implies, lexicon) if verb.has_preposition else {verb.implies: 1.0}
            weaker = {
                name: share for name, fit in implied.items() if fit == 1 and name.lstrip("~") in PREPOSITIONS
            }
            fits = weaker | fits
        return fits

    fits |= ALSO_FITS.get(meaning, {})
    for base, listed in lexicon.verbs.items():
        for name, own_name in ((listed.implies, base), (converse(listed.implies), converse(base))):
            if name in fits and base not in PREPOSITIONS:
                fits.setdefault(own_name, fits[name])
        for name, fit in VERB_FITS.get(base, {}).items():
            if converse(name) == meaning and fit == 1:
                fits[converse(base)] = 1.0
    return fits


def fitting_boxes(meaning: str, lexicon: Lexicon) -> dict[str, float]:
    """A verb says something about boxes only if it comes with a preposition, or means being inside."""
    if meaning == "contain":
        return {"~inside": 1.0}
    verb = lexicon.verbs.get(meaning)
    if verb and meaning not in PREPOSITIONS:
        return BY_BOXES.get(verb.implies, {}) if verb.has_preposition and verb.implies != "has" else {}
    return BY_BOXES.get(meaning, {})
