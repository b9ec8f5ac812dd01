"""Teaches which relations a term means, as they are or in their converse, and what it asks of two boxes."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

import torch
from torch import Tensor
from torch.nn import functional

from dcgcn_pyg import Guided
from dcgcn_pyg.models.guided.geometry import BoxRelations
from dcgcn_pyg.models.guided.terms import term_vectors
from experiments.builtin_scenes.lexicon import Lexicon, Verb
from experiments.builtin_scenes.optimizing import optimize
from experiments.builtin_scenes.relations import (
    PREPOSITIONS,
    Relation,
    all_relations,
    fitting_boxes,
    fitting_meanings,
    spellings,
)

TERMS_A_STEP = 64
NEIGHBOURS = 32
STRANGER_WEIGHT = 0.03  # of a pair that was not drawn together, of which a step has many
LEARNING_RATE = 3e-3
PREPOSITION_WEIGHT = 8  # They are few, and most questions use them.
FIRST_SPELLING_WEIGHT = 4
MADE_UP_VERBS = 200
PLACES = ("on", "in", "under", "above", "below", "near", "behind", "in front of", "left", "right")
# These add nothing to a preposition that follows them.
EMPTY_VERBS = ("is", "located", "positioned", "situated", "directly", "just", "right")


def _with_empty_verbs(relations: list[Relation]) -> list[Relation]:
    texts = [(spelling, meaning) for meaning in PLACES for spelling in dict.fromkeys(spellings(meaning)[:4])]
    more = [Relation(f"{verb} {text}", meaning) for verb in EMPTY_VERBS for text, meaning in texts]
    known = {each.text for each in relations}
    return relations + [each for each in more if each.text not in known and not each.text.startswith("right")]


def _with_more_verbs(lexicon: Lexicon, rng: Random) -> Lexicon:
    """Scenes join any verb to any preposition. Made-up pairs teach that the preposition still holds."""
    plain = [verb for verb in lexicon.verbs.values() if not verb.has_preposition]
    verbs = dict(lexicon.verbs)
    for verb in rng.choices(plain, k=MADE_UP_VERBS):
        meaning = rng.choice(PLACES)
        text = rng.choice(spellings(meaning)[:3])
        base, third, ing, past = (
            f"{form} {text}" for form in (verb.base, verb.third_person, verb.ing, verb.participle)
        )
        made_up = Verb(base, third, ing, past, rng.choice(["any", "passive"]), (), meaning)
        verbs.setdefault(made_up.base, made_up)
    return replace(lexicon, verbs=verbs)


def _table(rows: list[dict[str, float]], columns: list[str]) -> Tensor:
    """`[rows, columns, 2]`: the chances for each column as it is, and for its converse."""
    return torch.tensor([[[row.get(name, 0), row.get(f"~{name}", 0)] for name in columns] for row in rows])


def teach_relations(model: Guided, lexicon: Lexicon, steps: int, seed: int) -> None:
    lexicon = _with_more_verbs(lexicon, Random(seed))
    relations = _with_empty_verbs(all_relations(lexicon))
    meanings = list(dict.fromkeys(each.meaning for each in relations))
    meaning_of = torch.tensor([meanings.index(each.meaning) for each in relations])
    is_converse = torch.tensor([each.is_converse for each in relations])
    fits = _table([fitting_meanings(each, lexicon) for each in meanings], meanings)[meaning_of][:, meaning_of]
    fits = fits.where((is_converse[:, None] == is_converse)[..., None], fits.flip(2))  # [asked, listed, 2]
    boxes = _table([fitting_boxes(each, lexicon) for each in meanings], list(BoxRelations._fields))[
        meaning_of
    ]
    boxes = boxes.where(~is_converse[:, None, None], boxes.flip(2))

    with torch.no_grad():
        vectors = term_vectors([each.text for each in relations], model.unit_vectors)
    weights = torch.tensor([_weight(each) for each in relations])
    listed_weights = weights * torch.tensor([each.is_listed for each in relations])
    cosines = vectors.whole @ vectors.whole.T
    is_near = cosines >= cosines.topk(NEIGHBOURS).values[:, -1:]
    is_same_meaning = meaning_of[:, None] == meaning_of
    # For each term, a step draws one relation from each of these. The small constant allows for an empty one.
    sources = [
        (each + 1e-6) * listed_weights
        for each in (fits.amax(dim=2), is_same_meaning, is_near, 1.0 + 0 * cosines)
    ]
    is_own = torch.eye(TERMS_A_STEP).repeat(len(sources), 1).clamp(min=STRANGER_WEIGHT)
    matcher = model.match_terms

    def losses() -> Iterator[dict[str, Tensor]]:
        for _ in range(steps):
            asked = torch.multinomial(weights, TERMS_A_STEP)
            listed = torch.cat([torch.multinomial(each[asked], 1)[:, 0] for each in sources])
            terms = vectors.take(asked[None])
            logits = matcher.relations(terms, vectors.take(listed[None]))[0]
            by_pair = functional.binary_cross_entropy_with_logits(
                logits, fits[asked][:, listed].transpose(0, 1), reduction="none"
            )
            by_boxes = functional.binary_cross_entropy_with_logits(matcher.box_logits(terms)[0], boxes[asked])
            yield {"relations": (by_pair.sum(dim=2) * is_own).sum() / len(listed), "boxes": 10 * by_boxes}

    optimize(
        "relations",
        [*matcher.relations.parameters(), *matcher.boxes.parameters()],
        losses(),
        steps,
        LEARNING_RATE,
    )


def _weight(relation: Relation) -> float:
    if relation.meaning not in PREPOSITIONS or relation.text not in spellings(relation.meaning):
        return 1.0
    return PREPOSITION_WEIGHT * (
        FIRST_SPELLING_WEIGHT if relation.text == spellings(relation.meaning)[0] else 1
    )
