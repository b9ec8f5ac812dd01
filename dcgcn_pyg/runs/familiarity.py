"""Whether an image is like a run's training images, by how much of its mean feature they cannot account for.

The training images' regions vary mostly within a subspace. The mean region of a similar image lies near that
subspace, and the mean region of another kind of image does not.
"""

from typing import NamedTuple

import numpy as np

FEWEST_IMAGES, MOST_IMAGES = 10, 600
REGIONS_SAMPLED = 16  # of each image
MOST_DIRECTIONS = 256
# The subspace is far smaller than the features and than the sample, so that it cannot hold the regions.
CHANNELS_PER_DIRECTION = 4
REGIONS_PER_DIRECTION = 4
SUBSPACE_ITERATIONS = 3
FOLDS = 5
# A margin beyond a low quantile is steadier than a high quantile, which a few odd images decide.
QUANTILE, MARGIN = 0.95, 1.25
STEADY_IMAGES = 80  # Four of so many lie beyond that quantile.
FAR_OUT_QUANTILE = 0.75
LEAST_LIMIT = 1e-6  # Where the images are all alike, rounding alone must not make them unfamiliar.
# Of the mean variance, added to each channel's: a channel that is nearly always zero must not be blown up.
VARIANCE_FLOOR = 0.01


def sketch(features: np.ndarray) -> np.ndarray:
    """`[2 + REGIONS_SAMPLED, width]`: an image's mean region, its mean square, and evenly spaced regions."""
    values = features.astype(np.float64)
    sampled = values[np.linspace(0, len(values) - 1, REGIONS_SAMPLED, dtype=int)]
    return np.vstack([values.mean(axis=0), np.square(values).mean(axis=0), sampled], dtype=np.float32)


def unit_scale(variance: np.ndarray) -> np.ndarray:
    """What gives each channel unit variance."""
    return (variance + VARIANCE_FLOOR * variance.mean()) ** -0.5 if variance.any() else np.ones_like(variance)


class Familiar(NamedTuple):
    centre: np.ndarray  # [width]
    scale: np.ndarray  # [width]
    directions: np.ndarray  # [k, width]. What lies along them is taken off the distance.
    limit: np.ndarray  # [2]: the largest `distances` of a familiar image

    @classmethod
    def of(cls, train: np.ndarray, val: np.ndarray) -> "Familiar | None":
        """From each image's `sketch`.

        The limit comes from images that the fit has not seen: each fold of `train` in turn, and `val`. Where
        training images are near copies, as one patient's scans are, only `val` shows how far new ones lie.
        """
        if len(train) < FEWEST_IMAGES:
            return None
        folds = np.arange(len(train)) % FOLDS
        unseen = np.empty((len(train), 2))
        for fold in range(FOLDS):
            unseen[folds == fold] = cls._fitted(train[folds != fold]).distances(train[folds == fold])
        limit = _limit(unseen)
        # An odd image would get directions to itself, which would give it away and make its like familiar.
        whole = cls._fitted(train[(unseen <= limit).all(axis=1)])
        if len(val):
            of_val = whole.distances(val)
            # A few validation images beside many others only add noise, unless most of them lie far out.
            is_noisier = len(val) < STEADY_IMAGES <= len(train)
            lies_further = np.median(of_val, axis=0) > np.quantile(unseen, FAR_OUT_QUANTILE, axis=0)
            if not is_noisier or lies_further.any():
                limit = np.maximum(limit, _limit(of_val))
        return whole._replace(limit=limit)

    @classmethod
    def _fitted(cls, sketches: np.ndarray) -> "Familiar":
        centre, mean_square = sketches[:, :2].mean(axis=0, dtype=np.float64)
        scale = unit_scale((mean_square - centre**2).clip(min=0))
        sampled = sketches[:, 2:]
        is_repeat = np.zeros(sampled.shape[:2], bool)  # An image with few regions repeats them.
        is_repeat[:, 1:] = (sampled[:, 1:] == sampled[:, :-1]).all(axis=2)
        regions = sampled[~is_repeat]
        regions -= centre
        regions *= scale
        return cls(centre, scale, _main_subspace(regions), np.full(2, np.inf))

    def distances(self, sketches: np.ndarray) -> np.ndarray:
        """`[images, 2]`: the squared distance, and its share of the regions' own squared distance.

        The share shows a plain image, such as a scan, that lies in the middle of a varied set of photos.
        """
        means, mean_squares = sketches[:, 0], sketches[:, 1]
        rows = (means - self.centre) * self.scale
        whole = np.square(rows).sum(axis=1)
        distance = whole - np.square(rows @ self.directions.T).sum(axis=1)
        of_regions = whole + (mean_squares - means**2).clip(min=0) @ self.scale**2
        return np.stack([distance, distance / of_regions.clip(min=1e-6)], axis=1)


def _limit(distances: np.ndarray) -> np.ndarray:
    return (MARGIN * np.quantile(distances, QUANTILE, axis=0)).clip(min=LEAST_LIMIT)


def _main_subspace(regions: np.ndarray) -> np.ndarray:
    """An orthonormal basis `[k, width]` of about the subspace in which `[regions, width]` vary most."""
    count, width = regions.shape
    size = min(MOST_DIRECTIONS, width // CHANNELS_PER_DIRECTION, count // REGIONS_PER_DIRECTION)
    random = np.random.default_rng(0)
    basis = random.standard_normal((width, size), np.float32)
    for _ in range(SUBSPACE_ITERATIONS):
        basis = np.linalg.qr(regions.T @ (regions @ basis))[0]
    # After a random rotation, no single direction follows a region.
    rotation = np.linalg.qr(random.standard_normal((size, size), np.float32))[0]
    return np.ascontiguousarray((basis @ rotation).T)
