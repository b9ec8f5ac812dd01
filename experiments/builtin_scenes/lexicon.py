"""The nouns, attributes and verbs in `words/`, and how they relate. They are model-written."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

FOLDER = Path(__file__).with_name("words")
NONE = "-"


def as_tokens(text: str) -> str:
    """As the question parser splits it."""
    return " ".join(re.split(r"[\s/-]+", text.replace("'s", "").replace("'", "").strip()))


@dataclass(eq=False)
class Concept:
    """A thing or an attribute."""

    # Singular and plural. The first is its name, and the rest synonyms.
    spellings: list[tuple[str, str | None]]
    category: str  # "name" for a thing
    parents: list["Concept"] = field(default_factory=list)
    opposites: list["Concept"] = field(default_factory=list)
    children: list["Concept"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spellings[0][0]

    @cached_property
    def kinds(self) -> list["Concept"]:
        """All that it is a kind of, nearest first."""
        return list(
            dict.fromkeys([*self.parents, *(kind for parent in self.parents for kind in parent.kinds)])
        )

    @cached_property
    def examples(self) -> list["Concept"]:
        """All that are a kind of it."""
        return list(
            dict.fromkeys([*self.children, *(each for child in self.children for each in child.examples)])
        )


@dataclass(frozen=True)
class Verb:
    base: str
    third_person: str
    ing: str
    participle: str
    subject: str  # "agent", "any", or "passive" if its participle is the usual relation
    synonyms: tuple[str, ...]
    implies: str  # a preposition, "has" or NONE

    @property
    def has_preposition(self) -> bool:
        return " " in self.base


@dataclass(frozen=True)
class Lexicon:
    nouns: dict[str, Concept]
    attributes: dict[str, Concept]
    verbs: dict[str, Verb]

    def of_kind(self, *names: str) -> list[Concept]:
        kinds = [self.nouns[name] for name in names]
        return list(dict.fromkeys(each for kind in kinds for each in (kind, *kind.examples)))


def read_lexicon() -> Lexicon:
    nouns: dict[str, Concept] = {}
    for name, plural, synonyms, _ in _rows("nouns"):
        pairs = [(name, plural), *(each.partition("/")[::2] for each in _listed(synonyms))]
        spellings = [
            (as_tokens(one), as_tokens(many) if many not in ("", NONE) else None) for one, many in pairs
        ]
        nouns.setdefault(name, Concept(spellings, "name"))
    for name, _, _, kinds in _rows("nouns"):
        _add_parents(nouns[name], [nouns[kind] for kind in _listed(kinds)])

    attributes = {
        name: Concept([(as_tokens(each), None) for each in (name, *_listed(synonyms))], category)
        for name, category, synonyms, _, _ in _rows("attributes")
    }
    for name, _, _, kinds, opposites in _rows("attributes"):
        _add_parents(attributes[name], [attributes[kind] for kind in _listed(kinds)])
        attributes[name].opposites = [attributes[each] for each in _listed(opposites)]

    verbs = {
        base: Verb(base, third_person, ing, participle, subject, tuple(_listed(synonyms)), implies)
        for base, third_person, ing, participle, subject, synonyms, implies in _rows("verbs")
    }
    return Lexicon(nouns, attributes, verbs)


def _add_parents(concept: Concept, parents: list[Concept]) -> None:
    concept.parents += parents
    for parent in parents:
        parent.children.append(concept)


def _rows(name: str) -> Iterator[list[str]]:
    for line in (FOLDER / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line and not line.startswith("#"):
            yield [cell.strip() for cell in line.split("|")]


def _listed(cell: str) -> list[str]:
    return [] if cell == NONE else [each.strip() for each in cell.split(",")]
