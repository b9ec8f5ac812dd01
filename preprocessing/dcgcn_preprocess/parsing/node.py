"""A dependency tree that can be rearranged."""

from bisect import insort
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from dcgcn_preprocess.tree import ROOT, Tree


@dataclass(eq=False, slots=True)
class Node:
    """A token in lower case, with its Penn Treebank tag and its dependents in the order of the text."""

    position: int
    word: str
    tag: str
    label: str = "root"
    head: "Node | None" = field(default=None, repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)

    def __lt__(self, other: "Node") -> bool:
        """Whether this token comes first in the text."""
        return self.position < other.position

    def labelled(self, *labels: str) -> list["Node"]:
        return [child for child in self.children if child.label in labels]

    def child(self, *labels: str) -> "Node | None":
        for child in self.children:
            if child.label in labels:
                return child
        return None

    def attach(self, head: "Node | None", label: str | None = None) -> None:
        """Move, with all dependents, under a head that is not one of them."""
        if self.head:
            self.head.children.remove(self)
        if head:
            insort(head.children, self)
        self.head, self.label = head, label or self.label

    def hand_over(self, heir: "Node", label: str, keeping: Collection[str] = ()) -> None:
        """A descendant takes this node's place and dependents, and this node hangs on it as `label`."""
        heir.attach(self.head, self.label)
        for child in list(self.children):
            if child.label not in keeping:
                child.attach(heir)
        self.attach(heir, label)

    @property
    def is_verb(self) -> bool:
        return self.tag.startswith(("VB", "MD"))

    @property
    def is_noun(self) -> bool:
        return self.tag.startswith("NN")

    @property
    def is_nominal(self) -> bool:
        return self.tag.startswith(("NN", "PRP", "WP", "WDT", "CD", "DT", "$"))

    @property
    def is_wh_phrase(self) -> bool:
        """Whether this heads a phrase such as "what", "which dog" or "how many people"."""
        return self.tag.startswith("W") or any(
            child < self and child.is_wh_phrase for child in self.labelled("det", "amod", "advmod", "poss")
        )


def linked_nodes(
    words: Iterable[str], tags: Iterable[str], heads: Iterable[int], labels: Iterable[str]
) -> list[Node]:
    tokens = zip(words, tags, labels, strict=True)
    nodes = [Node(position, word.lower(), tag, label) for position, (word, tag, label) in enumerate(tokens)]
    for node, head in zip(nodes, heads, strict=True):
        if head != ROOT:
            node.attach(nodes[head])
    return nodes


def as_tree(nodes: Sequence[Node]) -> Tree:
    return Tree(
        tuple(node.word for node in nodes),
        tuple(node.head.position if node.head else ROOT for node in nodes),
        tuple(node.label for node in nodes),
    )
