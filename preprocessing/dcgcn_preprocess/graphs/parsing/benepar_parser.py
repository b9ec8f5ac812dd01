"""The Berkeley Neural Parser's constituents, converted to Universal Dependencies."""

import warnings
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing.base import CONVERSION_VERSION, Parser, refusal
from dcgcn_preprocess.graphs.parsing.constituents import dependencies
from dcgcn_preprocess.graphs.parsing.universal import to_universal
from dcgcn_preprocess.graphs.parsing.words import as_written_question
from dcgcn_preprocess.records.tree import Tree

DEFAULT_MODEL = "benepar_en3"
# A chart grows with the square of its batch's longest sentence, so longer questions go alone.
MAX_BATCHED_CHARACTERS = 200


class BeneparParser(Parser):
    """The Berkeley Neural Parser, with its constituents converted to dependencies. It needs the `benepar`
    extra and `benepar.download("benepar_en3")`. Write `benepar:NAME_OR_FOLDER` for another model. It is
    tested only with tiny models, and not with `benepar_en3` itself.
    """

    batch_size = 32

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        import spacy

        self.chart_parser = _load(model)
        self.tokenizer = spacy.blank("en")
        self.tokenizer.add_pipe("sentencizer")
        self.description = {
            "name": "benepar",
            "pipeline": Path(model).resolve().name,
            "benepar_version": version("benepar"),
            "conversion": CONVERSION_VERSION,
        }

    def parse_batch(self, texts: list[str]) -> Iterator[Tree | InputError]:
        batched = [text for text in texts if len(text) <= MAX_BATCHED_CHARACTERS]
        try:
            trees = dict(zip(batched, self._parse_together(batched), strict=True))
        except ValueError:
            trees = {}  # One at a time, then, to find the question at fault.
        for text in texts:
            try:
                yield trees.get(text) or self._parse_together([text])[0]
            except ValueError as error:
                yield refusal(
                    text, f"benepar cannot parse the question ({error})", "Shorten it, or use spacy."
                )

    def _parse_together(self, texts: list[str]) -> list[Tree]:
        with self.tokenizer.memory_zone():
            questions = [
                [_input_sentence(sentence) for sentence in document.sents]
                for document in self.tokenizer.pipe(map(as_written_question, texts))
            ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*does not define `arg_constraints`")  # torch-struct's
            trees = self.chart_parser.parse_sents(sentence for question in questions for sentence in question)
            return [to_universal(dependencies(islice(trees, len(question)))) for question in questions]


def _input_sentence(tokens: Any) -> Any:
    from benepar import InputSentence

    words = [token.text for token in tokens]
    return InputSentence(words, [bool(token.whitespace_) for token in tokens], escaped_words=words)


def _load(model: str) -> Any:
    try:
        import benepar
    except ImportError as error:
        remedy = "Install it with `pip install 'dcgcn-pyg[benepar]'`."
        raise InputError("benepar", "this parser is not installed", remedy) from error
    from transformers import T5Tokenizer

    # benepar's T5 models call this method, which transformers 5 dropped.
    if not hasattr(T5Tokenizer, "build_inputs_with_special_tokens"):
        T5Tokenizer.build_inputs_with_special_tokens = lambda self, ids: [*ids, self.eos_token_id]
    try:
        return benepar.Parser(model)
    except (LookupError, OSError, ValueError, AttributeError, UnpicklingError) as error:
        name = model if model.startswith("benepar_") else DEFAULT_MODEL
        download = f"import benepar; benepar.download('{name}')"
        remedy = f'Name a model\'s folder, or fetch one with `python -c "{download}"`.'
        raise InputError(model, "no such benepar model is installed", remedy) from error
