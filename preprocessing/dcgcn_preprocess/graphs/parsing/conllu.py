"""Trees that another parser wrote to a CoNLL-U file, found by their text."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing.base import CONVERSION_VERSION, Parser, refusal
from dcgcn_preprocess.graphs.parsing.words import is_word, tidy
from dcgcn_preprocess.limits import MAX_QUESTION_CHARACTERS, MAX_TEXT_LINE_BYTES
from dcgcn_preprocess.records.tree import RELATIONS, ROOT, Tree, base_relation

_TREE = msgspec.msgpack.Decoder(Tree)


class ConlluParser(Parser):
    """Trees that any Universal Dependencies v2 parser, such as Stanza or UDPipe, wrote to a file. Each
    question is found by its `# text =` line or by its words, and a question that the file lacks is refused.

    The whole file is held in memory. If a text is parsed twice, the first parse counts.
    """

    def __init__(self, path: Path) -> None:
        self.file_name = path.name
        self.by_text: dict[int, bytes] = {}
        self.by_letters: dict[int, bytes] = {}
        for text, tree in read_sentences(path):
            packed = msgspec.msgpack.encode(tree)
            self.by_text.setdefault(_text_key(text), packed)
            self.by_letters.setdefault(_letters_key(text), packed)
        if not self.by_text:
            raise InputError(
                path, "the file holds no sentences", "Check that the parser finished writing it."
            )
        self.description = {"name": "conllu", "conversion": CONVERSION_VERSION}

    def parse_batch(self, texts: list[str]) -> Iterator[Tree | InputError]:
        for text in texts:
            if tree := self._find(text) or self._find_in_parts(text):
                yield tree
            else:
                problem = f"{self.file_name} has no sentence with this question's text"
                yield refusal(text, problem, "Parse every question, and keep its text in a `# text =` line.")

    def _find(self, text: str) -> Tree | None:
        packed = self.by_text.get(_text_key(text)) or self.by_letters.get(_letters_key(text))
        return _TREE.decode(packed) if packed else None

    def _find_in_parts(self, text: str) -> Tree | None:
        """The forest of a question that the other parser split into sentences, wherever it cut."""
        pieces = [piece for piece in text.split() if is_word(piece)]
        covering = {0: Tree((), (), ())}  # a forest for the first so many pieces
        for start in range(len(pieces)):
            if start not in covering:
                continue
            for end in range(start + 1, len(pieces) + 1):
                if end not in covering and (tree := self._find(" ".join(pieces[start:end]))):
                    covering[end] = _side_by_side(covering[start], tree)
        return covering.get(len(pieces))


def _text_key(text: str) -> int:
    return xxhash.xxh3_128_intdigest(tidy(text).encode())


def _letters_key(text: str) -> int:
    """The same however the text was cased, spaced and punctuated."""
    return xxhash.xxh3_128_intdigest("".join(filter(is_word, tidy(text).casefold())).encode())


def _side_by_side(left: Tree, right: Tree) -> Tree:
    shifted = tuple(head if head == ROOT else head + len(left.words) for head in right.heads)
    return Tree(left.words + right.words, left.heads + shifted, left.relations + right.relations)


COLUMNS = 10
_LABELS = frozenset(RELATIONS)
_TEXT_COMMENT = re.compile(r"#\s*text\s*=(.*)")
_RANGE_OR_EMPTY_NODE = re.compile(r"[0-9]+[-.][0-9]+")
_POSITION = re.compile(r"[0-9]{1,9}")
_WRITE_AGAIN = "Write the file again with the parser that made it."


class _Token(NamedTuple):
    line: int
    form: str
    head: int
    label: str


def read_sentences(path: Path) -> Iterator[tuple[str, Tree]]:
    """Each sentence's text (its `# text` line, or else its tokens) and its tree over all tokens."""
    text = ""
    tokens: list[_Token] = []
    for number, line in _numbered_lines(path):
        if tokens and (not line or line.startswith(("#", "1\t", "1-"))):
            yield _sentence(path, text, tokens)
            text, tokens = "", []
        if comment := _TEXT_COMMENT.match(line):
            text = comment[1].strip()
        elif line and not line.startswith("#") and (token := _token(path, number, line, len(tokens) + 1)):
            tokens.append(token)
    if tokens:
        yield _sentence(path, text, tokens)


def _numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_TEXT_LINE_BYTES + 1), ""), 1):
                if len(line) > MAX_TEXT_LINE_BYTES:
                    problem = f"the line is longer than {MAX_TEXT_LINE_BYTES:,} characters"
                    raise InputError(f"{path}:{number}", problem, "Check that this is a CoNLL-U file.")
                yield number, line.strip()
    except UnicodeDecodeError as error:
        raise InputError(path, "the file is not UTF-8 text", "Save it as UTF-8, uncompressed.") from error
    except OSError as error:
        raise InputError(path, f"the file cannot be read ({error.strerror})", "Check the path.") from error


def _token(path: Path, number: int, line: str, expected_id: int) -> _Token | None:
    """The word on a line, or None for a multiword token or an empty node."""
    columns = line.split("\t")
    remedy = _WRITE_AGAIN
    if len(columns) != COLUMNS:
        problem = f"expected {COLUMNS} columns separated by tabs, found {len(columns)}"
    elif _RANGE_OR_EMPTY_NODE.fullmatch(columns[0]):
        return None
    elif columns[0] != str(expected_id):
        problem = f"expected word {expected_id}, found the ID {columns[0][:20]!r}"
    elif expected_id > MAX_QUESTION_CHARACTERS:
        problem = f"the sentence has more than {MAX_QUESTION_CHARACTERS:,} tokens"
        remedy = "Give each question a sentence of its own."
    elif not _POSITION.fullmatch(columns[6]):
        problem = f"the head {columns[6][:20]!r} is not a word's ID or 0"
        remedy = "Run a dependency parser, not only a tagger."
    elif base_relation(label := columns[7].lower()) not in _LABELS:
        problem = f"{columns[7][:20]!r} is not a Universal Dependencies v2 label"
        remedy = "Use a parser trained on UD v2, such as Stanza or UDPipe, or `--parser spacy`."
    elif (label == "root") != (int(columns[6]) == 0):
        problem = f"the label is {label!r} and the head is {columns[6]}, but `root` goes with head 0"
    else:
        return _Token(number, tidy(columns[1]), int(columns[6]) - 1, label)
    raise InputError(f"{path}:{number}", problem, remedy)


def _sentence(path: Path, text: str, tokens: list[_Token]) -> tuple[str, Tree]:
    _, forms, heads, labels = zip(*tokens, strict=True)
    for token in tokens:
        if token.head >= len(tokens):
            problem = f"the head {token.head + 1} is beyond the sentence's {len(tokens)} words"
            raise InputError(f"{path}:{token.line}", problem, _WRITE_AGAIN)
    rooted = {ROOT}
    for position in range(len(tokens)):
        climbed = set()
        while position not in rooted:
            if position in climbed:
                problem = f"the heads of word {position + 1} form a cycle"
                raise InputError(f"{path}:{tokens[position].line}", problem, _WRITE_AGAIN)
            climbed.add(position)
            position = heads[position]
        rooted |= climbed
    return text or " ".join(forms), Tree(forms, heads, labels)
