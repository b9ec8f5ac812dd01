"""Restructures a tree in spaCy's English scheme into Universal Dependencies v2.

In spaCy's scheme prepositions and "be" are heads. In UD they hang on the content word that they introduce.
"""

from dcgcn_preprocess.parsing.node import Node, as_tree
from dcgcn_preprocess.tree import RELATIONS, Tree, base_relation

BE = frozenset(["be", "am", "is", "are", "was", "were", "been", "being", "'s", "'re", "'m", "s", "ai"])
PREPOSITIONS = ("prep", "agent", "dative")
SUBJECTS = ("nsubj", "nsubjpass", "csubj", "csubjpass")
FIXED_PREPOSITIONS = frozenset([
    ("according", "to"), ("as", "of"), ("because", "of"), ("due", "to"), ("instead", "of"), ("prior", "to"),
    ("rather", "than"), ("such", "as"),
])  # fmt: skip
RENAMED = {
    "acomp": "xcomp", "attr": "xcomp", "auxpass": "aux:pass", "csubjpass": "csubj:pass", "dative": "iobj",
    "dobj": "obj", "intj": "discourse", "neg": "advmod", "nmod": "compound", "nsubjpass": "nsubj:pass",
    "oprd": "xcomp", "pcomp": "advcl", "pobj": "obl", "poss": "nmod:poss", "preconj": "cc:preconj",
    "predet": "det:predet", "prt": "compound:prt", "quantmod": "advmod", "relcl": "acl:relcl",
}  # fmt: skip


def to_universal(nodes: list[Node]) -> Tree:
    """The UD tree of the nodes, which are rearranged on the way."""
    for step in (_rejoin_stranded_preposition, _demote_preposition, _demote_copula, _flatten_coordination):
        for node in nodes:
            step(node)
    for node, label in [(node, _universal_label(node)) for node in nodes]:
        node.label = label
    return as_tree(nodes)


def _rejoin_stranded_preposition(preposition: Node) -> None:
    """In "What is it made of?", "what" is the object of "of"."""
    if preposition.label != "prep" or preposition.child("pobj", "pcomp", "prep"):
        return
    clause = preposition.head
    while clause:
        for phrase in clause.labelled("dobj", "attr", "dep", "advmod"):
            if phrase < clause and phrase.is_wh_phrase and (phrase.is_nominal or phrase.word == "where"):
                phrase.attach(preposition, "pobj")
                return
        clause = None if clause.label in ("relcl", "advcl", "conj") else clause.head


def _demote_preposition(preposition: Node) -> None:
    """In "on the table", "on" hangs on "table"."""
    if preposition.label in ("case", "mark", "fixed"):
        return
    complement = preposition.child("pobj") or preposition.child("pcomp")
    inner = complement or preposition.child("prep")
    if inner and (nested := inner.child("pobj", "pcomp")) and inner.tag in ("IN", "TO"):
        if (preposition.word, inner.word) in FIXED_PREPOSITIONS:
            inner.hand_over(nested, "fixed")
            preposition.hand_over(nested, "case")
            inner.attach(preposition)
            return
        if preposition.tag in ("IN", "RP"):  # "out of", "from behind"
            inner.hand_over(nested, "case")
            complement = nested
    if complement:
        is_clause = complement.label == "pcomp" and complement.is_verb
        preposition.hand_over(complement, "mark" if is_clause else "case")
        if is_clause and complement.label in PREPOSITIONS:
            complement.label = "pcomp"
        elif complement.label == "dative":
            complement.label = "prep"


def _demote_copula(verb: Node) -> None:
    """In "Is the shirt blue?", "is" and "shirt" hang on "blue"."""
    if verb.word not in BE or not verb.is_verb or verb.label in ("aux", "auxpass", "cop"):
        return
    if verb.child("expl"):
        if not verb.child(*SUBJECTS) and (existing := verb.child("attr", "dobj")):
            existing.label = "nsubj"
        return
    predicate = _predicate(verb)
    if predicate is None:
        if not verb.child(*SUBJECTS) and (subject := verb.child("attr")):
            subject.label = "nsubj"
        return
    verb.hand_over(predicate, "cop")
    if not predicate.child(*SUBJECTS) and (subject := predicate.child("attr")):
        subject.label = "nsubj"


def _predicate(verb: Node) -> Node | None:
    nominals = verb.labelled("nsubj", "attr", "dobj")
    if adjective := verb.child("acomp"):
        return adjective
    if len(nominals) > 1:
        first = nominals[0]
        predicate = first if first < verb and first.is_wh_phrase else nominals[-1]
        for nominal in nominals:
            nominal.label = "attr"
        return predicate
    adverbs = verb.labelled("advmod")
    for adverb in adverbs:
        if adverb.word in ("where", "how"):
            return adverb
    for candidate in verb.labelled("prep"):
        if verb < candidate:
            return candidate
    for adverb in adverbs:
        if adverb.word in ("here", "there", "when"):
            return adverb
    return verb.child("attr") if verb.child(*SUBJECTS) else None


def _flatten_coordination(node: Node) -> None:
    """Every conjunct hangs on the first, and "and" on the conjunct after it."""
    head = node.head
    if head and node.label == "cc":
        if following := next((child for child in head.labelled("conj") if node < child), None):
            node.attach(following)
    elif head and node.label == "conj" and head.label == "conj":
        node.attach(head.head)


def _universal_label(node: Node) -> str:
    head, label = node.head, node.label
    if head is None:
        return "root"
    if label in ("prep", "agent", "npadvmod", "pcomp"):
        copula = head.child("cop")
        in_noun_phrase = head.is_nominal and not (copula and head < copula < node)
        if label == "pcomp":
            return "acl" if in_noun_phrase else "advcl"
        return "nmod" if in_noun_phrase else "obl"
    if label == "aux" and node.tag == "TO":
        return "mark"
    label = RENAMED.get(label, label)
    return label if base_relation(label) in RELATIONS and label != "root" else "dep"
