"""Asks the frozen advisers once about each question, however many epochs, seeds and folds need it."""

from collections.abc import Hashable
from functools import lru_cache
from itertools import islice

import numpy as np
import torch

from dcgcn_pyg import VQABatch, is_asking

from .advisers import Advisers, Counsel
from .briefs import Brief, briefs_of, photo_hashes

MOST_REMEMBERED = 200_000  # briefs, of about 4 kB each


@torch.no_grad()
def briefs_for(batch: VQABatch, advisers: Advisers) -> tuple[list[Brief], Counsel | None]:
    """With the whole counsel, if someone is asking. Nothing of such a question is kept."""
    if is_asking():
        counsel = advisers(batch)
        return briefs_of(counsel, batch.word_counts.tolist()), counsel

    assert batch.grounding is not None
    remembered = _remembered(advisers.fingerprint)
    questions = map(" ".join, np.split(np.array(batch.word_texts, object), batch.words.starts[1:]))
    keys = list(map(hash, zip(questions, photo_hashes(batch).tolist(), batch.grounding.answers, strict=True)))
    if not all(key in remembered for key in keys):
        if len(remembered) >= MOST_REMEMBERED:
            # The newest go. Dropping the oldest would drop each just before the next epoch needs it.
            for key in list(islice(reversed(remembered), len(keys))):
                del remembered[key]
        remembered.update(zip(keys, briefs_of(advisers(batch), batch.word_counts.tolist()), strict=True))
    return [remembered[key] for key in keys], None


@lru_cache(maxsize=1)
def _remembered(advisers: Hashable) -> dict[int, Brief]:
    return {}
