"""Which images a run kept out of training. The run stores this, since the cache's fields can change later."""

from collections.abc import Iterable, Sequence, Set
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest


class Division(NamedTuple):
    """Sets of image ids."""

    folds: Sequence[Set[str]] = ()  # every fold of the study. The run is tested on one of them.
    holdout: Set[str] = frozenset()  # of the training splits, to validate on
    calibration: Set[str] = frozenset()  # of the training splits, only to calibrate on
    unvalidated: Set[str] = frozenset()  # of the validation split, which are too close to others

    def hashed(self) -> "HashedDivision":
        fold_sizes = [len(fold) for fold in self.folds]
        return HashedDivision(
            folds=text_hashes(chain(*map(sorted, self.folds))),
            fold_sizes=np.array(fold_sizes, np.int32),
            holdout=text_hashes(sorted(self.holdout)),
            calibration=text_hashes(sorted(self.calibration)),
            unvalidated=text_hashes(sorted(self.unvalidated)),
        )


class HashedDivision(NamedTuple):
    """A `Division` with a uint64 hash for each id, since a run is shared and ids can name people."""

    folds: np.ndarray  # one fold after another
    fold_sizes: np.ndarray
    holdout: np.ndarray
    calibration: np.ndarray
    unvalidated: np.ndarray

    def among(self, image_ids: Iterable[str]) -> Division:
        candidates = list(image_ids)
        hashes = text_hashes(candidates)

        def ids_of(part: np.ndarray) -> set[str]:
            return set(compress(candidates, np.isin(hashes, part)))

        folds = np.split(self.folds, self.fold_sizes.cumsum())[:-1]
        return Division(
            list(map(ids_of, folds)), ids_of(self.holdout), ids_of(self.calibration), ids_of(self.unvalidated)
        )


def text_hashes(texts: Iterable[str | None]) -> np.ndarray:
    return np.array([xxh3_64_intdigest((text or "").encode()) for text in texts], np.uint64)
