"""Whether an image is like a run's training images, by the Mahalanobis distance of its mean region feature.

The covariance is that of probabilistic PCA: a few principal directions, and one variance for all the others.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

FEWEST_IMAGES, MOST_IMAGES = 10, 600
# Many images stand behind each direction, so that no image can be read back from them.
MOST_DIRECTIONS, IMAGES_PER_DIRECTION = 16, 10
FOLDS = 5
# A margin beyond a low quantile is steadier than a high quantile, which a few odd images decide.
QUANTILE, MARGIN = 0.95, 1.4
# Of the mean variance, added to each channel's: a channel that is nearly always zero must not be blown up.
VARIANCE_FLOOR = 0.01


def unit_scale(variance: np.ndarray) -> np.ndarray:
    """What gives each channel unit variance."""
    return (variance + VARIANCE_FLOOR * variance.mean()) ** -0.5 if variance.any() else np.ones_like(variance)


class Familiar(NamedTuple):
    centre: np.ndarray  # [width]
    scale: np.ndarray  # [width]
    directions: np.ndarray  # [k, width], each the longer, the more the images vary along it
    limit: np.ndarray  # [2]: the largest `distances` of a familiar image

    @classmethod
    def of(cls, train: np.ndarray, val: np.ndarray) -> "Familiar | None":
        """From `[images, 2, width]`: the mean and the mean square of each image's regions.

        The limit comes from images that the fit has not seen: each fold of `train` in turn, and `val`. Where
        training images are near copies, as one patient's scans are, only `val` shows how far new ones lie.
        """
        if len(train) < FEWEST_IMAGES or not train.size:
            return None
        train = train[np.linspace(0, len(train) - 1, min(len(train), MOST_IMAGES), dtype=int)]
        whole, folds = cls._fitted(train), np.arange(len(train)) % FOLDS
        unseen = [cls._fitted(train[folds != n]).distances(train[folds == n]) for n in range(FOLDS)]
        sets = np.concatenate(unseen), whole.distances(val)
        usual = np.max([np.quantile(each, QUANTILE, axis=0) for each in sets if len(each)], axis=0)
        # Where the images are all alike, rounding alone must not make them unfamiliar.
        return whole._replace(limit=(MARGIN * usual).clip(min=1e-6))

    @classmethod
    def _fitted(cls, moments: np.ndarray) -> "Familiar":
        (images, _, width), (centre, mean_square) = moments.shape, moments.mean(axis=0)
        scale = unit_scale((mean_square - centre**2).clip(min=0))
        rows = (moments[:, 0] - centre) * scale
        # No image weighs more than the usual one, or an odd one would get a direction to itself.
        lengths = np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
        rows *= np.minimum(1, np.median(lengths) / lengths)
        directions = np.empty((0, width))
        if count := min(MOST_DIRECTIONS, images // IMAGES_PER_DIRECTION, width // 2):
            spreads, mixes = eigh(rows @ rows.T, subset_by_index=(images - count, images - 1))
            rest = max((np.square(rows).sum() - spreads.sum()) / (width - count), 1e-3 * spreads[-1], 1e-12)
            spreads = spreads.clip(min=rest)
            directions = (mixes * np.sqrt((1 - rest / spreads) / spreads)).T @ rows
        return cls(centre, scale, directions.astype(np.float32), np.full(2, np.inf))

    def distances(self, moments: np.ndarray) -> np.ndarray:
        """`[images, 2]`: the squared distance, and its share of the regions' own squared distance.

        The share shows a plain image, such as a scan, that lies in the middle of a varied set of photos.
        """
        means, mean_squares = moments[:, 0], moments[:, 1]
        rows = (means - self.centre) * self.scale
        whole = np.square(rows).sum(axis=1)
        distance = whole - np.square(rows @ self.directions.T).sum(axis=1)
        of_regions = whole + (mean_squares - means**2).clip(min=0) @ self.scale**2
        return np.stack([distance, distance / of_regions.clip(min=1e-6)], axis=1)
