"""Teaches which labels a term means: the same word, a synonym, or a more general kind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import Guided
from dcgcn_pyg.models.guided.meanings import LabelFits
from dcgcn_pyg.models.guided.terms import TermVectors, term_vectors
from experiments.builtin_scenes.lexicon import Concept, Lexicon
from experiments.builtin_scenes.optimizing import optimize
from experiments.builtin_scenes.relations import LOOSELY, NEARLY, all_relations

TERMS_A_STEP = 96
NEIGHBOURS = 24  # The labels with the nearest vectors are the hardest to reject.
STRANGER_WEIGHT = 0.03  # of a pair that was not drawn together, of which a step has many
LEARNING_RATE = 3e-3
COMPOUNDS = 2_500
ANYONE = (
    "someone",
    "somebody",
    "anyone",
    "anybody",
    "everyone",
    "everybody",
    "nobody",
    "no one",
    "who",
    "whom",
)
ADULTS = ("man", "woman")  # A scene may call them only "person", or by their work.
SAME, SYNONYM, KIND = range(len(LabelFits._fields))
Fits = defaultdict[str, dict[tuple[str, int], float]]  # by term, and then by label and kind of fit


def _texts(concept: Concept) -> list[str]:
    return [text for spelling in concept.spellings for text in spelling if text]


def label_fits(lexicon: Lexicon, rng: Random) -> Fits:
    """Every pair that fits. All others are taught as not fitting."""
    fits: Fits = defaultdict(dict)

    def add(terms: Sequence[str], labels: Sequence[str], fit: int, chance: float = 1.0) -> None:
        for term in terms:
            fits[term].update({(label, fit): chance for label in labels if (label, fit) not in fits[term]})

    for concept in (*lexicon.nouns.values(), *lexicon.attributes.values()):
        for spelling in concept.spellings:
            forms = list(filter(None, spelling))
            add(forms, forms, SAME)
            add(forms, [text for text in _texts(concept) if text not in forms], SYNONYM)
        for kind in concept.kinds:
            add(_texts(kind), _texts(concept), KIND)
            # A scene's "ball" may well be the "tennis ball" that is asked about.
            if concept.name.endswith(f" {kind.name}"):
                add(_texts(concept), _texts(kind)[:2], SYNONYM, NEARLY)

    person = lexicon.nouns["person"]
    add(ANYONE, [text for each in lexicon.of_kind("person") for text in _texts(each)], KIND)
    add(["who", "whom"], [each.name for each in lexicon.of_kind("animal")], KIND, LOOSELY)
    with_sex = set(lexicon.of_kind("male", "female", "man", "woman", "child", "baby"))
    unspecified = [person.name, *(each.name for each in person.examples if each not in with_sex)]
    add([text for name in ADULTS for text in _texts(lexicon.nouns[name])], unspecified, SYNONYM, LOOSELY)

    # Scenes have names that no lexicon does: "red car", "delivery crate", "cup 2".
    short_nouns = [each for each in lexicon.nouns.values() if " " not in each.name]
    for _ in range(COMPOUNDS):
        noun, attribute = rng.choice(short_nouns), rng.choice(list(lexicon.attributes))
        label, is_described = rng.choice(
            [
                (f"{attribute} {noun.name}", True),
                (f"{rng.choice(short_nouns).name} {noun.name}", False),
                (f"{noun.name} {rng.randint(0, 12)}", False),
            ]
        )
        if label not in fits:
            add([label], [label], SAME)
            add([text for each in (noun, *noun.kinds) for text in _texts(each)], [label], KIND)
            add([attribute] if is_described else [], [label], KIND)
            add([label], [noun.name], SYNONYM, LOOSELY)
    for noun in lexicon.nouns.values():
        if (first := noun.name.partition(" ")[0]) in lexicon.attributes and first not in lexicon.nouns:
            add([first], _texts(noun)[:2], KIND)

    # "Sitting" fits whatever is "sitting on" something.
    for relation in all_relations(lexicon):
        add([relation.text], [relation.text], SAME)
        if (verb := relation.text.partition(" ")[0]).endswith(("ing", "ed")) and verb in lexicon.attributes:
            add(_texts(lexicon.attributes[verb]), [relation.text], KIND)
    return fits


def _rivals(lexicon: Lexicon) -> dict[str, list[str]]:
    """For each term, labels that are close to it in the lexicon: its kinds, their other examples, opposites."""
    rivals = {}
    for concept in (*lexicon.nouns.values(), *lexicon.attributes.values()):
        siblings = [each for parent in concept.parents for each in parent.children]
        close = [*concept.parents, *siblings, *concept.opposites * 4]
        cousins = [each for kind in concept.kinds for each in kind.examples] if concept.children else []
        rivals |= dict.fromkeys(_texts(concept), [each.name for each in (*close, *cousins[:300])])
    return rivals


def as_one_question(vectors: TermVectors) -> TermVectors:
    """With a first axis of length 1, as for a batch of one question."""
    return TermVectors(*(each[None] for each in vectors))


def teach_labels(model: Guided, lexicon: Lexicon, pieces: set[str], steps: int, seed: int) -> None:
    """`pieces` are the words that the encoder's tokenizer keeps whole, which are the common ones."""
    rng = Random(seed)
    fits = label_fits(lexicon, rng)
    texts = list(dict.fromkeys([*fits, *(label for own in fits.values() for label, _ in own)]))
    row_of = {text: row for row, text in enumerate(texts)}
    with torch.no_grad():
        vectors = term_vectors(texts, model.unit_vectors)
        nearest = torch.cat(
            [(part @ vectors.whole.T).topk(NEIGHBOURS).indices for part in vectors.whole.split(999)]
        )
    rivals = _rivals(lexicon)
    by_fit = {
        term: [
            labels for fit in (SAME, SYNONYM, KIND) if (labels := [text for text, own in pairs if own == fit])
        ]
        for term, pairs in fits.items()
    }
    terms = [term for term in fits if by_fit[term]]
    weights = torch.tensor(
        [(3 if term in pieces else 1) * min(len(fits[term]), 200) ** 0.6 for term in terms]
    )

    def losses() -> Iterator[dict[str, Tensor]]:
        for _ in range(steps):
            asked = [terms[at] for at in torch.multinomial(weights, TERMS_A_STEP).tolist()]
            listed = []
            for term in asked:
                neighbour = texts[rng.choice(nearest[row_of[term]].tolist())]
                listed += [rng.choice(by_fit[term][-1]), rng.choice(rng.choice(by_fit[term])), neighbour]
                listed.append(rng.choice(rivals.get(term) or texts))
            yield {"labels": _loss(model, asked, listed, fits, vectors, row_of)}

    optimize("labels", list(model.match_terms.labels.parameters()), losses(), steps, LEARNING_RATE)


def _loss(
    model: Guided,
    asked: list[str],
    listed: list[str],
    fits: Fits,
    vectors: TermVectors,
    row_of: dict[str, int],
) -> Tensor:
    """`listed` has as many labels for each of the `asked` terms, in their order."""
    columns = defaultdict(list)
    for column, label in enumerate(listed):
        columns[label].append(column)
    keys = {(label, fit) for label in columns for fit in (SAME, SYNONYM, KIND)}
    found = [
        (column, at, fit, fits[term][label, fit])
        for at, term in enumerate(asked)
        for label, fit in fits[term].keys() & keys
        for column in columns[label]
    ]
    *places, chances = zip(*found, strict=True)
    targets = torch.zeros(len(listed), len(asked), len(LabelFits._fields))
    targets[tuple(places)] = torch.tensor(chances)
    is_own = torch.eye(len(asked)).repeat_interleave(len(listed) // len(asked), dim=0)

    sides = (
        as_one_question(vectors.take(torch.tensor([row_of[text] for text in each])))
        for each in (asked, listed)
    )
    losses = functional.binary_cross_entropy_with_logits(
        model.match_terms.labels(*sides)[0], targets, reduction="none"
    )
    return (losses.sum(dim=2) * is_own.clamp(min=STRANGER_WEIGHT)).sum() / len(listed)
