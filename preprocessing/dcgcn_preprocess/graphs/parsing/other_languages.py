"""Questions that are not in English: spaCy's parser for the language, or else the words in their order."""

from typing import ClassVar

import regex

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing.base import CONVERSION_VERSION, Parser
from dcgcn_preprocess.graphs.parsing.spacy_parser import UNUSED_COMPONENTS
from dcgcn_preprocess.records.tree import RELATIONS, ROOT, Tree, base_relation

# These scripts have no spaces, so each character is a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|\d+(?:[.,]\d+)+|[\w--[{_UNSPACED}]]+|\S", regex.VERSION1)


class ChainParser(Parser):
    """Joins each word to the one before it, for a language other than English that has no spaCy pipeline
    installed. In Chinese, Japanese and Thai, each character is a word.
    """

    def __init__(self, language: str) -> None:
        self.description = {"name": "chain", "language": language, "conversion": CONVERSION_VERSION}

    def parse_batch(self, texts: list[str]) -> list[Tree]:
        return [
            Tree(tuple(words), tuple(range(ROOT, len(words) - 1)), ("root", *["dep"] * (len(words) - 1)))
            for words in map(_TOKEN.findall, texts)
        ]


class UniversalParser(Parser):
    """spaCy's pipelines for other languages give Universal Dependencies, but for these labels."""

    LABELS: ClassVar = {
        "zh": {"dobj": "obj", "name": "flat", "neg": "advmod", "etc": "dep", "auxpass": "aux:pass"},
        "de": {"sb": "nsubj", "oa": "obj", "da": "iobj", "ag": "nmod:poss", "mo": "advmod", "mnr": "nmod"}
        | {"cj": "conj", "cd": "cc", "oc": "ccomp", "rc": "acl:relcl", "pd": "xcomp", "ng": "advmod"},
    }

    def __init__(self, language: str, pipeline: str) -> None:
        import spacy

        try:
            self.nlp = spacy.load(pipeline, exclude=UNUSED_COMPONENTS)
        except (OSError, ImportError) as error:
            remedy = f"Install it with `python -m spacy download {pipeline}`."
            raise InputError(pipeline, "this spaCy pipeline is not installed whole", remedy) from error
        if self.nlp.lang != language or "parser" not in self.nlp.pipe_names:
            problem = f"this spaCy pipeline has no parser for --language {language}"
            raise InputError(pipeline, problem, "Leave out --parser.")
        self._labels = self.LABELS.get(language, {}) | {"ROOT": "root"}
        self.description = {
            "name": "spacy",
            "language": language,
            "pipeline": f"{language}_{self.nlp.meta['name']}",
            "pipeline_version": self.nlp.meta["version"],
            "conversion": CONVERSION_VERSION,
        }

    def parse_batch(self, texts: list[str]) -> list[Tree]:
        return [
            Tree(
                tuple(token.text for token in tokens),
                tuple(ROOT if token.head.i == token.i else token.head.i for token in tokens),
                tuple(self._universal(token.dep_) for token in tokens),
            )
            for tokens in self.nlp.pipe(texts, batch_size=self.batch_size)
        ]

    def _universal(self, label: str) -> str:
        return self._labels.get(label) or (label if base_relation(label) in RELATIONS else "dep")


def installed_pipeline(language: str) -> str | None:
    """The smallest of spaCy's own."""
    from spacy.util import is_package

    names = (f"{language}_core_{kind}_{size}" for size in ("sm", "md", "lg") for kind in ("web", "news"))
    return next(filter(is_package, names), None)
