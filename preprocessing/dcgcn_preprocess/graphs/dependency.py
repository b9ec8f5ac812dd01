"""A question as a graph: a node a word, and an edge each way for every dependency."""

from functools import cache

import torch
from torch_geometric.data import Data

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.graphs.parsing import load_parser
from dcgcn_preprocess.graphs.parsing.language import ENGLISH
from dcgcn_preprocess.graphs.parsing.symbols import with_symbols
from dcgcn_preprocess.records.tree import ROOT, Tree

_shared_parser = cache(load_parser)


def question_graph(
    text: str, *, max_words: int | None = None, parser: str = "spacy", language: str = ENGLISH
) -> Data:
    """Parse a question into its dependency tree, with a node for each word and an edge each way for each
    dependency.

    The labels are those of Universal Dependencies v2, in which content words are the heads: the root of "Is
    the shirt blue?" is "blue". Words are put in lower case, punctuation is dropped, and a possessive stays
    with its noun. Signs such as `<` and `/` count as words, with the label `dep:symbol`. A second sentence is
    attached to the first.

    Args:
        text: The question. One that has no words or is too long raises `InputError`.
        max_words: Keep only the first words. A word that loses its head is attached to its nearest remaining
            ancestor.
        parser: As for `--parser`. Each parser is loaded only once.
        language: A code such as `"zh"`.

    Returns:
        `Data` with `words` and `edge_index`, which is sorted by target. For each edge, `relations` has its
            label, and `to_head` says whether it runs from a dependent to its head.

    Example:
        question_graph("What color is the umpire's shirt?").words
        # ['what', 'color', 'is', 'the', "umpire's", 'shirt']
    """
    if max_words is not None and max_words < 1:
        raise InputError("max_words", f"{max_words} leaves no words", "Give 1 or more, or None for all.")
    (tree,) = _shared_parser(parser, language).parse([text])
    if isinstance(tree, InputError):
        raise tree
    return tree_graph(with_symbols(text, tree).pruned(max_words))


def tree_graph(tree: Tree) -> Data:
    """A graph with `words`, and `edge_index` sorted by target, then source.

    For each edge, `relations` has its label, and `to_head` whether it runs from a dependent to its head.
    """
    edges = []
    for dependent, (head, label) in enumerate(zip(tree.heads, tree.relations, strict=True)):
        if head != ROOT:
            edges += [(head, dependent, label, True), (dependent, head, label, False)]
    targets, sources, relations, to_head = zip(*sorted(edges), strict=True) if edges else ((), (), (), ())
    return Data(
        words=list(tree.words),
        edge_index=torch.tensor([sources, targets], dtype=torch.long),
        relations=list(relations),
        to_head=torch.tensor(to_head, dtype=torch.bool),
        num_nodes=len(tree.words),
    )
