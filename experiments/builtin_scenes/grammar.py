"""Reads `wordings.txt`, and draws questions from it with their parses. That file explains its tags."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

WORDINGS = Path(__file__).with_name("wordings.txt")
ROLES = {"S": "subject", "X": "either", "Y": "other", "M": "more", "F": "fewer", "P": "first", "Q": "second"}
LONGEST = 28  # words
DEEPEST = 14  # rules within rules
_PIECES = re.compile(r"\[[^\]]*\]|[()|]|[^\s()|\[]+")


class Item(NamedTuple):
    """A word, a rule's name after a "$", or a choice between sequences."""

    body: "str | list[list[Item]]"
    tags: dict[str, str]


class Rule(NamedTuple):
    lines: list[list[Item]]
    weights: list[float]


@dataclass(eq=False)
class Phrase:
    head: "Word | None" = None
    is_given: bool = False


class Link(NamedTuple):
    kind: str  # to, from, same, nearest, farthest or besides
    sender: Phrase  # whose objects the link sends
    receiver: Phrase


@dataclass(eq=False)
class Word:
    text: str
    phrase: Phrase | None  # what it is about
    also: Phrase | None = None
    condition: str = ""  # name, attr or area
    area: str = "none"
    link: Link | None = None
    link_term: str = "own"
    superlative: str = ""  # such as "-x"
    category: str = ""
    joins: bool = False
    flags: set[str] = field(default_factory=set)  # not, alt, offered, number and scene


@dataclass
class ParsedQuestion:
    words: list[Word]
    roles: dict[str, Phrase]
    ask: str = "label"

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


class TooLongError(Exception):
    pass


def read_rules(path: Path = WORDINGS) -> dict[str, Rule]:
    rules: dict[str, Rule] = {}
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("= "):
            rule = rules[line[2:]] = Rule([], [])
        elif line and not line.startswith("#"):
            first, _, rest = line.partition(" ")
            has_weight = bool(re.fullmatch(r"[\d.]+", first))
            (items,) = _choices(iter(_PIECES.findall(rest if has_weight else line)))
            rule.lines.append(items)
            rule.weights.append(float(first) if has_weight else 1)
    return rules


def _choices(pieces: Iterator[str]) -> list[list[Item]]:
    """Reads up to a closing bracket or the line's end."""
    choices: list[list[Item]] = [[]]
    for piece in pieces:
        if piece == ")":
            break
        if piece == "|":
            choices.append([])
        elif piece.startswith("["):
            for tag in piece[1:-1].split():
                key, _, value = tag.replace("@", "@=").partition("=")
                choices[-1][-1].tags[key] = value
        else:
            choices[-1].append(Item(_choices(pieces) if piece == "(" else piece, {}))
    return choices


class Drawer:
    """Draws questions. `slots` give the words of the lexicon, as text that may have tags of its own."""

    def __init__(
        self, rules: Mapping[str, Rule], slots: Mapping[str, Callable[[], str]], rng: Random
    ) -> None:
        self._rules = rules
        self._slots = slots
        self._rng = rng

    def draw(self) -> ParsedQuestion:
        while True:
            self._question = ParsedQuestion([], {})
            try:
                self._rule("question", None, 0)
            except TooLongError:
                continue
            if self._question.words:
                return self._question

    def _rule(self, name: str, phrase: Phrase | None, depth: int) -> None:
        if depth > DEEPEST:
            raise TooLongError
        if name in self._slots:
            text = self._slots[name]()
            if "[" not in text:
                return self._add(text.split(), phrase)
            (line,) = _choices(iter(_PIECES.findall(text)))
        else:
            (line,) = self._rng.choices(*self._rules[name])
        local: dict[str, Phrase] = {}
        for item in line:
            self._item(item, phrase, local, depth)
        return None

    def _add(self, texts: list[str], phrase: Phrase | None) -> None:
        self._question.words += [Word(text, phrase) for text in texts]
        if len(self._question.words) > LONGEST:
            raise TooLongError

    def _item(self, item: Item, outer: Phrase | None, local: dict[str, Phrase], depth: int) -> None:
        def named(letter: str) -> Phrase:
            if letter in ROLES:
                return self._question.roles.setdefault(ROLES[letter], Phrase())
            return local.setdefault(letter, Phrase())

        phrase = named(item.tags["@"]) if "@" in item.tags else outer
        start = len(self._question.words)
        if isinstance(item.body, list):
            for inner in self._rng.choice(item.body):
                self._item(inner, phrase, local, depth)
        elif item.body.startswith("$"):
            self._rule(item.body[1:], phrase, depth + 1)
        else:
            self._add([item.body], phrase)

        self._question.ask = item.tags.get("ask", self._question.ask)
        # A part of an unanswerable question is about no phrase, and needs no parse.
        words = self._question.words[start:]
        if words and item.tags:
            _apply(item.tags, words, phrase or Phrase(), outer or Phrase(), named)


def _apply(
    tags: Mapping[str, str], words: list[Word], phrase: Phrase, outer: Phrase, named: Callable[[str], Phrase]
) -> None:
    """Marks the `words` of one item, which are about `phrase` and stand within `outer`."""
    first, last = words[0], words[-1]
    is_term = tags.keys() & {"name", "attr", "number"} or (
        tags.keys() & {"to", "from"} and not _stand_in(tags)
    )
    if is_term:
        for word in words[1:]:
            word.joins = True
    for kind in tags.keys() & {"name", "attr", "area"}:
        last.condition = kind
    last.area = tags.get("area", last.area)
    last.superlative = tags.get("most", last.superlative)
    if "kind" in tags:
        last.category = tags["kind"]
    if "head" in tags:
        phrase.head = last
    if "number" in tags:
        phrase.head = last
        last.flags.add("number")
    phrase.is_given |= "given" in tags

    for kind in tags.keys() & {"to", "from", "same", "nearest", "farthest", "besides"}:
        first.link = Link(kind, named(tags[kind]), phrase)
        first.link_term = _stand_in(tags) or "own"
        first.flags |= tags.keys() & {"scene"}
    if tags.keys() & {"owner", "possessive"}:
        last.text += "'" if last.text.endswith("s") else "'s"
    if "owner" in tags:
        last.link = Link("from", phrase, outer)
        last.link_term = "has"

    for word in words:
        is_own_condition = word.condition and word.phrase is phrase
        if "not" in tags and (is_own_condition or (word.link and word.link.receiver is phrase)):
            word.flags.add("not")
        if is_own_condition:
            word.flags |= tags.keys() & {"alt", "offered"}
            word.also = named(tags["also"]) if "also" in tags else word.also


def _stand_in(tags: Mapping[str, str]) -> str:
    return next((term for term in ("has", "where") if term in tags), "")
