"""A batch's grounding: what the joint encoder and the detector made of each question."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.graphs.grounding import PHRASES
from dcgcn_preprocess.graphs.spatial import DIRECTIONS
from dcgcn_preprocess.records.grounding import Grounding, OwnAnswers


class GroundedWords(NamedTuple):
    """What the pretrained networks made of the `W` words of `Q` questions. It is `batch.grounding`.

    Without a joint encoder the width `C` is 0, and without a detector there are no edges.

    Attributes:
        states: `[W, C]`: each word's state in the joint encoder, which has looked at the photo.
        summaries: `[Q, C]`: the state from which the joint encoder answers. Its product with
            `JointEncoder.answer_vectors` gives that encoder's own logit for each answer.
        match_edges: `[2, E]`: a word's row, and the place in its image of a region that may show that word.
        matches: `[E, 3]`: the detector's logits for the word alone, for its compound ("fire truck"), and for
            that with its adjectives ("red fire truck").
        mentions: `[2, M]`: a question, and an answer that it spells out, as "red or blue?" does.
        heads: `[W]`: the row of each word's head in the dependency tree. A root has its own row.
        relations: `[W]`: the label of the edge to that head, as a position in `VQABatch.WORD_EDGE_TYPES`.
        directions: `[W, 2]`: where an English word points, rightwards and downwards. "Left" has (-1, 0).
        answers: For each question, the joint encoder's own answers, best first. Each is a pair of a text and
            the log of its chance. A text that ends in "…" is only the start of an answer.
    """

    states: Tensor
    summaries: Tensor
    match_edges: Tensor
    matches: Tensor
    mentions: Tensor
    heads: Tensor
    relations: Tensor
    directions: Tensor
    answers: Sequence[OwnAnswers] = ()

    @staticmethod
    def direction_of(word: str) -> tuple[int, int]:
        """Return the row that a word has in `directions`."""
        return DIRECTIONS.get(word, (0, 0))


def grounded_words(
    groundings: Sequence[Grounding] | None,
    words: Sequence[str],
    counts: np.ndarray,
    heads: np.ndarray,
    relations: np.ndarray,
    is_symbol: np.ndarray,
    mentioned: Sequence[Sequence[int]],
) -> GroundedWords:
    """Joins the questions' groundings, or makes empty ones.

    `counts` `[Q]` are the questions' lengths, and `mentioned` lists the answers that each spells out.
    `heads`, `relations` and `is_symbol` are `[W]`, and a head is a place within its question, or -1.
    """
    starts = counts.cumsum() - counts
    if groundings is None:
        groundings = [_empty(count) for count in counts]
    elif is_symbol.any():
        groundings = list(map(_with_symbols, groundings, np.split(is_symbol, starts[1:])))
    edges = np.concatenate([each.edge_index for each in groundings], axis=1).astype(np.int64)
    edges[0] += starts.repeat([each.edge_index.shape[1] for each in groundings])
    mentions = [(question, answer) for question, own in enumerate(mentioned) for answer in own]
    arrays = {
        "states": np.concatenate([each.states for each in groundings], dtype=np.float32),
        "summaries": np.stack([each.summary for each in groundings], dtype=np.float32),
        "match_edges": edges,
        "matches": np.concatenate([each.matches for each in groundings], dtype=np.float32),
        "mentions": np.array(mentions, np.int64).reshape(-1, 2).T,
        "heads": np.where(heads < 0, np.arange(len(heads)), heads + starts.repeat(counts)),
        "relations": relations.astype(np.int64),
        "directions": np.array(list(map(GroundedWords.direction_of, words)), np.float32),
    }
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return GroundedWords(**tensors, answers=[each.answers for each in groundings])


def _empty(words: int) -> Grounding:
    return Grounding(np.zeros((words, 0)), np.zeros(0), np.zeros((2, 0), int), np.zeros((0, PHRASES)))


def _with_symbols(grounding: Grounding, is_symbol: np.ndarray) -> Grounding:
    """Makes room for signs such as `<`, which a stored grounding has no rows for. They get zeros."""
    states, summary, edges, matches, answers = grounding
    (places,) = (~is_symbol).nonzero()
    spread = np.zeros((len(is_symbol), states.shape[1]), states.dtype)
    spread[places] = states
    return Grounding(spread, summary, np.stack([places[edges[0]], edges[1]]), matches, answers)
