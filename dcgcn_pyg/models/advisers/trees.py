"""The trees of a batch's phrases, as flat lists."""

from collections.abc import Sequence
from typing import NamedTuple

from dcgcn_pyg import Link, Phrase, Plan


class Edge(NamedTuple):
    """A link, which carries a message from the phrase that it names to the phrase that it describes."""

    sender: int
    receiver: int
    depth: int  # 0 if its receiver is the subject
    link: Link


class Trees(NamedTuple):
    """The first `Q` phrases are the questions' subjects. A sender comes after its receiver."""

    plans: Sequence[Plan]
    phrases: list[Phrase]
    questions: list[int]  # of each phrase
    edges: list[Edge]

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Trees":
        phrases = [plan.subject for plan in plans]
        questions = list(range(len(plans)))
        depths = [0] * len(plans)
        edges = []
        for receiver, phrase in enumerate(phrases):  # The list grows while it is read.
            for link in phrase.links:
                edges.append(Edge(len(phrases), receiver, depths[receiver], link))
                phrases.append(link.phrase)
                questions.append(questions[receiver])
                depths.append(depths[receiver] + 1)
        return cls(plans, phrases, questions, edges)
