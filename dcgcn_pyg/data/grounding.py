"""A batch's grounding: the pretrained states, and the edges from words to regions and answers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.graphs.grounding import PHRASES
from dcgcn_preprocess.graphs.spatial import DIRECTIONS, FRAME_WORDS
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_pyg.data.answers import Form
from dcgcn_pyg.data.vocabulary import Vocabulary


class GroundedWords(NamedTuple):
    """For `W` words of `Q` questions. Without a joint encoder `C` is 0, and without a detector `E` is."""

    states: Tensor  # [W, C]
    summaries: Tensor  # [Q, C]
    match_edges: Tensor  # [2, E]: a word's row, and a region's place in its image
    matches: Tensor  # [E, PHRASES]: the detector's logits
    mentions: Tensor  # [2, M]: a question, and an answer that it spells out
    heads: Tensor  # [W]: the row of a word's head, or its own
    relations: Tensor  # [W]: its edge type to that head
    directions: Tensor  # [W, 2]: where a word such as "left" points


def grounded_words(
    groundings: Sequence[Grounding] | None,
    words: Sequence[str],
    counts: np.ndarray,
    heads: np.ndarray,
    relations: np.ndarray,
    vocabulary: Vocabulary,
    form: Form,
) -> GroundedWords:
    """`heads` `[W]` are places within a question, or -1, and `counts` `[Q]` are the questions' lengths."""
    starts = counts.cumsum() - counts
    if groundings is None:
        no_edges = np.zeros((2, 0), int), np.zeros((0, PHRASES))
        groundings = [Grounding(np.zeros((count, 0)), np.zeros(0), *no_edges) for count in counts]
    states, summaries, own_edges, matches = zip(*groundings, strict=True)
    edges = np.concatenate(own_edges, axis=1).astype(np.int64)
    edges[0] += starts.repeat([each.shape[1] for each in own_edges])
    is_thing = np.array([word not in FRAME_WORDS for word in words])[edges[0]]

    mentions = set()
    for question, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True)):
        own = words[start : start + count]
        ids = (vocabulary.answer_id(text, form) for text in (*own, *map(" ".join, pairwise(own))))
        mentions |= {(question, answer) for answer in ids if answer >= 0}
    arrays = (
        np.concatenate(states, dtype=np.float32),
        np.stack(summaries, dtype=np.float32),
        edges[:, is_thing],
        np.concatenate(matches, dtype=np.float32)[is_thing],
        np.array(sorted(mentions), np.int64).reshape(-1, 2).T,
        np.where(heads < 0, np.arange(len(heads)), heads + starts.repeat(counts)),
        relations.astype(np.int64),
        np.array([DIRECTIONS.get(word, (0, 0)) for word in words], np.float32),
    )
    return GroundedWords(*map(torch.from_numpy, arrays))
