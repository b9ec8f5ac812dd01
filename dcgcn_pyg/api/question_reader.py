"""Parsing new questions as a run's training questions were parsed, and refusing those that it cannot read."""

from collections.abc import Mapping
from functools import cached_property

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing import Parser, load_parser
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of, looks_foreign
from dcgcn_preprocess.graphs.parsing.words import is_word
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.warner import Warner
from dcgcn_pyg.data.table import tree_to_read
from dcgcn_pyg.runs.folder import Run


class QuestionReader:
    """Its methods take questions by their place, which is what an error calls them, such as "question 2"."""

    def __init__(self, run: Run, parser_spec: str | None, warner: Warner) -> None:
        self._run = run
        self._parser_spec = parser_spec
        self._warner = warner

    @cached_property
    def parser(self) -> Parser:
        parser = load_parser(self._parser_spec or self._spec_from_training(), self._language)
        if warning := self._run.other_parser(parser.description, "the question"):
            self._warner.warn(warning)
        return parser

    def parse(self, questions: Mapping[str, str]) -> list[Tree]:
        for place, text in questions.items():
            if not isinstance(text, str) or not text.strip():
                problem = "is empty" if isinstance(text, str) else f"is {text!r}, which is not text"
                raise InputError(place, problem, 'Ask something, such as "What is on the table?".')
        parsed = self.parser.parse(" ".join(text.split()) for text in questions.values())
        trees = []
        for place, tree in zip(questions, parsed, strict=True):
            if isinstance(tree, InputError):
                raise InputError(place, tree.problem.removeprefix("the question "), tree.remedy)
            trees.append(tree)
        return trees

    def parse_or_refuse(self, questions: Mapping[str, str]) -> list[Tree]:
        """As `parse`, but it raises the first `refusal`."""
        trees = self.parse(questions)
        for (place, text), tree in zip(questions.items(), trees, strict=True):
            if refusal := self.refusal(text, tree, place):
                raise refusal
        return trees

    def refusal(self, text: str, tree: Tree, place: str) -> InputError | None:
        """The error for a question in another language, or without a known word. It also warns of a long one.

        The model would give such a question its commonest answer, and seem sure of it.
        """
        data = self._run.config.data
        # Reading one word more than the model does shows whether the question is cut.
        read_words = tree_to_read(text, tree, data.max_words + 1, data.dropped_relations).words
        if len(read_words) > data.max_words:
            self._warner.warn(
                f"the model reads only the first {data.max_words} words of a question: shorten it"
            )
        words = set(filter(is_word, read_words[: data.max_words]))
        known = words.difference(unknown_words(self._run, text, tree))
        is_mostly_unknown = len(known) < len(words) / 2
        # Known words can show that a question is English after all, but not if every word is known.
        may_be_foreign = is_mostly_unknown or self._run.knows_every_word
        if self._language == ENGLISH and looks_foreign(text) and may_be_foreign:
            remedy = "Ask in English, or train a run on questions that were added with --language."
            return InputError(place, f"is not in English, which {self._run.name} was trained on", remedy)
        if not known:
            remedy = "Ask in the words and the --language of its training questions."
            return InputError(place, f"has no word that {self._run.name} knows", remedy)
        return None

    @property
    def _training_parser(self) -> dict[str, str]:
        """The description of the parser that read the run's first training split."""
        return self._run.origin.splits[self._run.config.data.train_splits[0]].parser

    @property
    def _language(self) -> str:
        return language_of(self._training_parser)

    def _spec_from_training(self) -> str:
        """The value of `--parser` that comes closest to the training parser."""
        name = self._training_parser["name"]
        if name == "conllu":
            problem = "was trained on parses from a CoNLL-U file, which cannot parse a new question"
            raise InputError(self._run.name, problem, "Name a parser, as with --parser spacy.")
        if name == "spacy":
            # Loading a pipeline runs its code, so a run's files may choose only among spaCy's own.
            pipeline = self._training_parser["pipeline"]
            official_prefixes = (f"{self._language}_core_web_", f"{self._language}_core_news_")
            if pipeline.startswith(official_prefixes) and pipeline.isidentifier():
                return f"spacy:{pipeline}"
        return name.partition(":")[0]


def tree_as_read(run: Run, text: str, tree: Tree) -> Tree:
    """The part of the question that the run's model gets."""
    return tree_to_read(text, tree, run.config.data.max_words, run.config.data.dropped_relations)


def unknown_words(run: Run, text: str, tree: Tree) -> list[str]:
    """Of the words that the model gets, those that it does not know, each once."""
    if run.knows_every_word:
        return []
    words = tree_as_read(run, text, tree).words
    return [word for word in dict.fromkeys(words) if not run.vocabulary.word_id(word)]
