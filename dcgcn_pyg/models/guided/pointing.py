"""Answers that point at a label or a relation of the scene. Each is a distribution over those."""

import torch
from torch import Tensor

from .checks import Picked, label_totals
from .conditions import Conditions, with_superlative
from .parse import Parse
from .scenes import NEVER, Scenes
from .tokens import QuestionTokens

SHARPNESS = 2  # multiplies log shares, so that the object with the most weight decides
# These are added inside logs. They set how far a label or an option with no weight is behind.
LEAST_LABEL_SHARE = 1e-3
LEAST_SHARE = 1e-4
MENTION_SCALE = 2  # of the gate `mention`
RIVALRY_BONUS = 8  # per unit of cosine between a word and the most similar other condition
OPTION_SUPERLATIVE_PENALTY = 4  # Less than a failed condition, so that only the options compete.


def label_of_subject(
    subject: Tensor,
    category_scores: Tensor,
    means_label: Tensor,
    sharpness: Tensor,
    scenes: Scenes,
    tokens: QuestionTokens,
    parse: Parse,
) -> Tensor:
    """`[Q, V]`: the `subject`'s `[Q, N]` label of the asked category. "What colour is the cup?"

    `means_label` `[Q, V, L]` is from 0 to 1. A label that the question mentions is seldom its answer.
    """
    has_it = (label_totals(subject, scenes) + LEAST_LABEL_SHARE).log()
    mentioned = (means_label @ (parse.gates.mention * tokens.is_word[..., None]))[..., 0]
    return (SHARPNESS * sharpness * has_it + category_scores + MENTION_SCALE * mentioned).softmax(dim=1)


def relation_between(
    picked: Picked[Tensor], forwards: Tensor, category_scores: Tensor | float, scenes: Scenes
) -> Tensor:
    """`[Q, K]`: the relation between `first` and `second`. "What is the man doing with the horse?"

    `forwards` `[Q, 1]` is the chance that `first` is its source. `category_scores` are `[Q, K]`.
    """
    from_first, from_second = _relations_of_pair(picked, scenes)
    scores = SHARPNESS * (from_second.lerp(from_first, forwards) + LEAST_SHARE).log() + category_scores
    return scores.masked_fill(scenes.relations == 0, NEVER).softmax(dim=1)


def are_related(picked: Picked[Tensor], scenes: Scenes) -> Tensor:
    """`[Q, 1]`: the chance that the scene lists any relation between `first` and `second`."""
    return torch.cat(_relations_of_pair(picked, scenes), dim=1).sum(dim=1, keepdim=True).clamp(max=1)


def _relations_of_pair(picked: Picked[Tensor], scenes: Scenes) -> tuple[Tensor, Tensor]:
    """`[Q, K]` each: the chance that a relation runs from `first` to `second`, and that it runs back."""
    first = picked.first.flatten()
    second = picked.second.flatten()
    sources, targets = scenes.edges

    def per_relation(edge_weights: Tensor) -> Tensor:
        totals = edge_weights.new_zeros(scenes.relations.numel())
        return totals.index_add(0, scenes.edge_relations, edge_weights).view_as(scenes.relations)

    return per_relation(first[sources] * second[targets]), per_relation(second[sources] * first[targets])


def offered_label(
    fit: Tensor,
    conditions: Conditions,
    means_label: Tensor,
    are_separate: Tensor,
    scenes: Scenes,
    tokens: QuestionTokens,
    parse: Parse,
) -> Tensor:
    """`[Q, V]`: among the labels that the question offers, the one that the best-fitting objects have.

    In "Is the cup red or blue?", those are the objects that meet most of the question's conditions. In "Which
    is larger, the cup or the bowl?", each option names its own object. `are_separate` `[Q, 1]` is the chance
    of this second case.
    """
    options = _options(tokens, parse)
    leads = scenes.ranks @ parse.superlatives.sum(dim=1)[..., None]

    def best_objects(scores: Tensor) -> Tensor:
        scores = with_superlative(scores + scenes.padding, leads, penalty=OPTION_SUPERLATIVE_PENALTY)
        return scores[..., 0].softmax(dim=1)

    by_all_conditions = best_objects(conditions.log_passes.sum(dim=2, keepdim=True))
    by_own_option = best_objects(((fit + scenes.padding).softmax(dim=1) @ options + LEAST_SHARE).log())
    has_it = (
        label_totals(by_all_conditions.lerp(by_own_option, are_separate), scenes) + LEAST_LABEL_SHARE
    ).log()
    is_offered = ((means_label @ options)[..., 0] + LEAST_SHARE).log()
    return (SHARPNESS * (has_it + is_offered)).masked_fill(scenes.labels == 0, NEVER).softmax(dim=1)


def _options(tokens: QuestionTokens, parse: Parse) -> Tensor:
    """`[Q, L, 1]`: a distribution over the words that are options. Those are conditions that resemble
    another.
    """
    cosines = (tokens.clean @ tokens.clean.T).fill_diagonal_(0)[tokens.rows[..., None], tokens.rows[:, None]]
    is_condition = parse.is_condition[..., None]
    rivalry = (cosines * is_condition.detach().mT).amax(dim=2, keepdim=True)
    logits = parse.gates.option + RIVALRY_BONUS * rivalry + (is_condition + LEAST_SHARE).log()
    return (logits + NEVER * ~tokens.is_word[..., None]).softmax(dim=1)
