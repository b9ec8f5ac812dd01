"""Parsing new questions as a run's training questions were parsed, and refusing those that it cannot read."""

from collections.abc import Mapping
from functools import cached_property

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing import Parser, load_parser
from dcgcn_preprocess.graphs.parsing.base import CHECK_THE_COLUMN
from dcgcn_preprocess.graphs.parsing.english import is_gibberish, is_other_language
from dcgcn_preprocess.graphs.parsing.language import ENGLISH, language_of, looks_foreign
from dcgcn_preprocess.graphs.parsing.words import is_word
from dcgcn_preprocess.records.tree import Tree
from dcgcn_pyg.api.warner import Warner
from dcgcn_pyg.data.table import tree_to_read
from dcgcn_pyg.runs.folder import Run

_ASK_SOMETHING = 'Ask a short question, such as "What is on the table?".'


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
                raise InputError(place, problem, _ASK_SOMETHING)
        parsed = self.parser.parse(" ".join(text.split()) for text in questions.values())
        trees = []
        for place, tree in zip(questions, parsed, strict=True):
            if isinstance(tree, InputError):
                # These questions were typed, so they cannot be the wrong column of a file.
                is_about_a_file = tree.remedy == CHECK_THE_COLUMN
                remedy = _ASK_SOMETHING if is_about_a_file else tree.remedy
                raise InputError(place, tree.problem.removeprefix("the question "), remedy)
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
        """The error for gibberish, for another language, or for a question without a known word.

        The model would give such a question its commonest answer, and seem sure of it. This also warns of
        the question's `cautions`.
        """
        for caution in self.cautions(text, tree):
            self._warner.warn(caution)
        words = set(filter(is_word, tree_as_read(self._run, text, tree).words))
        known = words.difference(unknown_words(self._run, text, tree))
        # Whatever training's own words are, the run has learned to read them.
        is_checked = self._language == ENGLISH and not all(map(self._run.vocabulary.word_id, words))
        # Unknown words alone may be made up, so it takes a plain sign to blame their language.
        if is_checked and is_other_language(text) and (known or looks_foreign(text)):
            remedy = (
                "Ask in English, and check the spelling. "
                "For another language, train a run on questions that were added with --language."
            )
            return InputError(place, f"is not in English, which {self._run.name} was trained on", remedy)
        if not known:
            remedy = "Ask in the words and the --language of its training questions."
            return InputError(place, f"has no word that {self._run.name} knows", remedy)
        if is_checked and is_gibberish(text):
            return InputError(place, "is not made of English words", f"Check the spelling. {_ASK_SOMETHING}")
        return None

    def cautions(self, text: str, tree: Tree) -> list[str]:
        """How the model's reading of this question may differ from what was meant."""
        data = self._run.config.data
        cautions = [self._run.other_parser(self.parser.description, "the question")]
        # Reading one word more than the model does shows whether the question is cut.
        read_words = tree_to_read(text, tree, data.max_words + 1, data.dropped_relations).words
        if len(read_words) > data.max_words:
            cautions.append(
                f"the model reads only the first {data.max_words} words of a question: shorten it"
            )
        return list(filter(None, cautions))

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
