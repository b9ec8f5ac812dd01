"""spaCy's English dependency parser, converted to Universal Dependencies."""

from typing import TYPE_CHECKING

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing.base import CONVERSION_VERSION, Parser
from dcgcn_preprocess.graphs.parsing.node import Node, linked_nodes
from dcgcn_preprocess.graphs.parsing.repairs import repaired
from dcgcn_preprocess.graphs.parsing.universal import to_universal
from dcgcn_preprocess.graphs.parsing.words import as_written_question
from dcgcn_preprocess.records.tree import ROOT, Tree

if TYPE_CHECKING:
    from spacy.tokens import Doc

UNUSED_COMPONENTS = ("attribute_ruler", "lemmatizer", "ner", "senter")


class SpacyParser(Parser):
    """The default. It parses with spaCy's `en_core_web_sm`, repairs that parser's usual mistakes on
    questions, and converts the tree to Universal Dependencies v2. Write `spacy:PIPELINE` for another
    pipeline. With `--language`, it takes that language's pipeline if one is installed.

    The repairs were developed on the training questions of UD English EWT and on unlabelled VQA v2 questions.
    Names of several words get `compound` where UD has `flat`, and a wrong tag usually gives a wrong tree.
    """

    def __init__(self, pipeline: str = "en_core_web_sm") -> None:
        import spacy
        from thinc.api import use_ops
        from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

        # NumPy multiplies these small matrices faster than spaCy's own BLIS, but only on one thread.
        self.thread_pools = ThreadpoolController()
        try:
            with use_ops("numpy", use_blis=False):
                self.nlp = spacy.load(pipeline, exclude=UNUSED_COMPONENTS)
        except OSError as error:
            remedy = f"Install it with `python -m spacy download {pipeline}`."
            remedy += f" conda-forge has it too, as spacy-model-{pipeline}."
            raise InputError(pipeline, "this spaCy pipeline is not installed", remedy) from error
        if self.nlp.lang != "en" or not {"tagger", "parser"} <= set(self.nlp.pipe_names):
            problem = "this spaCy pipeline has no English tagger and parser"
            raise InputError(pipeline, problem, "Use one such as en_core_web_sm.")
        self.description = {
            "name": "spacy",
            "pipeline": f"en_{self.nlp.meta['name']}",
            "pipeline_version": self.nlp.meta["version"],
            "conversion": CONVERSION_VERSION,
        }

    def parse_batch(self, texts: list[str]) -> list[Tree]:
        # Outside a memory zone, spaCy's vocabulary keeps every new word for ever.
        with self.nlp.memory_zone(), self.thread_pools.limit(limits=1, user_api="blas"):
            documents = self.nlp.pipe(map(as_written_question, texts), batch_size=self.batch_size)
            return [to_universal(repaired(nodes_of(document))) for document in documents]


def nodes_of(document: "Doc") -> list[Node]:
    """The document's tokens, linked as spaCy parsed them."""
    tokens = list(document)
    return linked_nodes(
        [token.text for token in tokens],
        [token.tag_ for token in tokens],
        [ROOT if token.head.i == token.i else token.head.i for token in tokens],
        [token.dep_.lower() for token in tokens],
    )
