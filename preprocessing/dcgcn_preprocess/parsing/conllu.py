"""Trees that another parser wrote to a CoNLL-U file, found by their text."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import xxhash

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.parsing.base import CONVERSION_VERSION, Parser, refusal
from dcgcn_preprocess.parsing.conllu_format import read_sentences
from dcgcn_preprocess.parsing.text import is_word, tidy
from dcgcn_preprocess.tree import ROOT, Tree

_TREE = msgspec.msgpack.Decoder(Tree)


class ConlluParser(Parser):
    """Holds the whole file, as one packed tree a distinct text. The first parse of a text counts."""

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
