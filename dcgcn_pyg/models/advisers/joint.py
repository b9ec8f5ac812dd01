"""The joint encoder's answers, as chances of a batch's columns."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .columns import UNFINISHED, Columns

UNSAID = -9.0  # the log of the chance of an answer that the joint encoder did not give
# The joint encoder finishes only its likelier answers. A less likely one may be the start of a longer name.
LEAST_FINISHED = 0.1


def joint_log_chances(answers: Sequence[Sequence[tuple[str, float]]], columns: Columns) -> np.ndarray:
    """`[Q, A]`. Spellings of one answer add up."""
    chances = np.full((len(answers), len(columns.texts)), np.exp(UNSAID), np.float32)
    rows, places, values = [], [], []
    for row, (own, own_columns) in enumerate(zip(answers, columns.joint, strict=True)):
        finished = iter(own_columns.tolist())
        for rank, (text, log_chance) in enumerate(own):
            chance = np.exp(log_chance)
            sharing = [] if text.endswith(UNFINISHED) else [next(finished)]
            if rank and chance < LEAST_FINISHED:
                sharing += [columns.names[at] for at in _longer_names(text, columns.name_texts)]
            rows += [row] * len(sharing)
            places += sharing
            values += [chance / len(sharing) for _ in sharing]
    np.add.at(chances, (np.array(rows, int), np.array(places, int)), values)
    return np.log(chances)


@lru_cache(maxsize=2**16)
def _longer_names(start: str, names: tuple[str, ...]) -> list[int]:
    """The places of the names that go on from it: "trash can" from "trash", or "faucet" from "fa…"."""
    prefix = start.removesuffix(UNFINISHED) if start.endswith(UNFINISHED) else f"{start} "
    return [at for at, name in enumerate(names) if name.startswith(prefix)]
