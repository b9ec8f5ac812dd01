"""Teaches which labels a term means: the same word, a synonym, or a more general kind."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_preprocess.encoders.things import THINGS
from dcgcn_pyg import Guided
from dcgcn_pyg.models.guided.meanings import LabelSenses
from dcgcn_pyg.models.guided.terms import TermVectors, term_vectors
from experiments.builtin_scenes.lexicon import Concept, Lexicon
from experiments.builtin_scenes.optimizing import optimize
from experiments.builtin_scenes.relations import LOOSELY, NEARLY, all_relations

GROUPS_A_STEP = 16
TERMS_A_GROUP = 10  # Each term meets its own labels, and those of the others in its group.
SEARCHES = 8  # for the model's mistakes among the common words
TERMS_A_SEARCH = 32
MISTAKES_KEPT = 12
LEAST_MISTAKE = 0.1
PLURAL_PENALTY = 0.2
NEIGHBOURS = 48  # The labels with the nearest vectors are the hardest to reject.
STRANGER_WEIGHT = 0.2  # of a pair that was not drawn together, of which a step has many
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
WHAT_ONE_CAN = {
    "eat": "food",
    "drink": "drink",
    "wear": "clothing",
    "read": "publication",
}  # "something to eat"
ADULTS = ("man", "woman")  # A scene may call them only "person", or by their work.
SAME, SYNONYM, KIND = range(len(LabelSenses._fields))
# By term and then by label, a chance for each of `LabelSenses`
Fits = defaultdict[str, dict[str, list[float]]]


def _texts(concept: Concept) -> list[str]:
    return [text for spelling in concept.spellings for text in spelling if text]


def label_fits(lexicon: Lexicon, rng: Random) -> Fits:
    """Every pair that fits. All others are taught as not fitting."""
    fits: Fits = defaultdict(dict)

    def add(terms: Sequence[str], labels: Sequence[str], fit: int, chance: float = 1.0) -> None:
        for term in terms:
            for label in labels:
                chances = fits[term].setdefault(label, [0.0] * len(LabelSenses._fields))
                chances[fit] = max(chances[fit], chance)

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

    for verb, name in WHAT_ONE_CAN.items():
        add([verb], [text for each in lexicon.of_kind(name) for text in _texts(each)], KIND)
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


def _rivals(lexicon: Lexicon) -> dict[str, list[list[Concept]]]:
    """For each term, groups of concepts that are close to it in the lexicon, such as its opposites."""
    rivals = {}
    attributes = list(lexicon.attributes.values())
    for concept in (*lexicon.nouns.values(), *attributes):
        siblings = [each for parent in concept.parents for each in parent.children]
        cousins = [each for kind in concept.kinds[:3] for each in kind.examples] if concept.children else []
        peers = [each for each in attributes if each.category == concept.category]
        opposites = [each for one in concept.opposites for each in (one, one, one, *one.examples)]
        groups = [[*concept.parents, *siblings], cousins, peers, opposites]
        for text in _texts(concept):
            rivals[text] = [group for group in groups if group]
    return rivals


def _grouped_by_fit(chances: dict[str, list[float]]) -> list[list[str]]:
    groups = ([label for label, own in chances.items() if own[fit]] for fit in (SAME, SYNONYM, KIND))
    return [group for group in groups if group]


def teach_labels(model: Guided, lexicon: Lexicon, pieces: set[str], steps: int, seed: int) -> None:
    """`pieces` are the words that the encoder's tokenizer keeps whole, which are the common ones."""
    rng = Random(seed)
    fits = label_fits(lexicon, rng)
    texts = list(dict.fromkeys([*fits, *(label for own in fits.values() for label in own)]))
    row_of = {text: row for row, text in enumerate(texts)}
    with torch.no_grad():
        vectors = term_vectors(texts, model.unit_vectors)
        # Scenes mostly list their labels in the singular.
        plurals = {many for each in lexicon.nouns.values() for one, many in each.spellings if many != one}
        penalty = torch.tensor([text in plurals for text in texts])
        cosines = (part @ vectors.whole.T - PLURAL_PENALTY * penalty for part in vectors.whole.split(1_000))
        nearest = torch.cat([each.topk(NEIGHBOURS).indices for each in cosines]).tolist()
    rivals = _rivals(lexicon)
    by_fit = {term: _grouped_by_fit(own) for term, own in fits.items()}
    terms = [term for term in fits if by_fit[term]]
    totals = list(
        accumulate(
            (5 if term in pieces or term in THINGS else 1) * min(len(fits[term]), 200) ** 0.5
            for term in terms
        )
    )

    names = [each.name for each in (*lexicon.nouns.values(), *lexicon.attributes.values())]
    common = [name for name in dict.fromkeys(names) if name in pieces or name in THINGS]
    common_terms = [term for term in terms if term in pieces or term in THINGS]
    mistakes: dict[str, list[str]] = {}

    def labels_for(term: str) -> list[str]:
        """Two that fit, and five that are hard."""
        neighbours = nearest[row_of[term]]
        close = [texts[rng.choice(neighbours[:count])] for count in (NEIGHBOURS // 4, NEIGHBOURS)]
        groups = rivals.get(term)
        related = [
            rng.choice(rng.choice(rng.choice(groups)).spellings)[0] if groups else rng.choice(texts)
            for _ in "12"
        ]
        mistaken = rng.choice(mistakes.get(term) or common)
        fitting = rng.choice(by_fit[term][-1]), rng.choice(rng.choice(by_fit[term]))
        return [*fitting, *close, *related, mistaken]

    def losses() -> Iterator[dict[str, Tensor]]:
        for step in range(steps):
            if step and step % (steps // SEARCHES + 1) == 0:
                mistakes.update(_mistakes(model, common_terms, common, fits, vectors, row_of))
            asked = [rng.choices(terms, cum_weights=totals, k=TERMS_A_GROUP) for _ in range(GROUPS_A_STEP)]
            listed = [[label for term in group for label in labels_for(term)] for group in asked]
            sides = (
                torch.tensor([[row_of[text] for text in group] for group in each]) for each in (asked, listed)
            )
            logits = model.match_terms.labels(*map(vectors.take, sides))
            yield {"labels": _loss(logits, _targets(asked, listed, fits))}

    optimize("labels", list(model.match_terms.labels.parameters()), losses(), steps, LEARNING_RATE)


@torch.no_grad()
def _mistakes(
    model: Guided,
    terms: list[str],
    labels: list[str],
    fits: Fits,
    vectors: TermVectors,
    row_of: dict[str, int],
) -> dict[str, list[str]]:
    """For each term, the labels that the model is most wrong about. Random pairs would seldom find them."""
    scorer = model.match_terms.labels.eval()
    listed = vectors.take(torch.tensor([[row_of[label] for label in labels]]))
    column_of = {label: column for column, label in enumerate(labels)}
    found = {}
    for start in range(0, len(terms), TERMS_A_SEARCH):
        some = terms[start : start + TERMS_A_SEARCH]
        errors = scorer(vectors.take(torch.tensor([[row_of[term] for term in some]])), listed)[0].sigmoid()
        for term, own in zip(some, errors.amax(dim=2).T, strict=True):
            fitting = {
                column_of[label]: max(each) for label, each in fits[term].items() if label in column_of
            }
            own[list(fitting)] -= torch.tensor(list(fitting.values()))
            worst = own.abs().topk(MISTAKES_KEPT)
            found[term] = [labels[column] for column in worst.indices[worst.values > LEAST_MISTAKE].tolist()]
    scorer.train()
    return found


def _targets(asked: list[list[str]], listed: list[list[str]], fits: Fits) -> Tensor:
    """`[groups, labels, terms, LabelSenses]`."""
    targets = np.zeros((len(asked), len(listed[0]), len(asked[0]), len(LabelSenses._fields)), np.float32)
    for group, (terms, labels) in enumerate(zip(asked, listed, strict=True)):
        for column, term in enumerate(terms):
            for row, label in enumerate(labels):
                if chances := fits[term].get(label):
                    targets[group, row, column] = chances
    return torch.from_numpy(targets)


def _loss(logits: Tensor, targets: Tensor) -> Tensor:
    groups, labels, terms, _ = logits.shape
    is_own = torch.eye(terms).repeat_interleave(labels // terms, dim=0)
    losses = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=3)
    return (losses * is_own.clamp(min=STRANGER_WEIGHT)).sum() / (groups * labels)
