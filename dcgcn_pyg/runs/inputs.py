"""Fingerprints of what a run was given, so that it can tell later what it has seen and what has changed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec import Struct

from dcgcn_preprocess.cache.pictures import pictures
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.runs.checkpoint import FORMAT, load_tensors, save_tensors
from dcgcn_pyg.runs.division import HashedDivision, text_hashes
from dcgcn_pyg.runs.familiarity import MOST_IMAGES, Familiar, sketch, unit_scale

IMAGES_SAMPLED, VAL_IMAGES = 1_000, 200
ODD_SPREAD = 8.0  # in variances, and either way
_MIX = np.uint64(0x9E3779B97F4A7C15)
_GROUPS_OF_ARRAYS: dict[str, Any] = {"familiar": Familiar, "division": HashedDivision}


class _Record(Struct):
    format: int = FORMAT


class Seen(NamedTuple):
    """Sorted uint64 hashes, by which images and questions are recognised under whatever ids."""

    images: np.ndarray = np.empty(0, np.uint64)
    questions: np.ndarray = np.empty(0, np.uint64)

    @classmethod
    def of(cls, images: FeatureSet, table: QuestionTable) -> "Seen":
        of_images, of_questions = _fingerprints(images, table)
        return cls(np.unique(of_images), np.unique(of_questions))

    def joined(self, other: "Seen") -> "Seen":
        return Seen(np.union1d(self.images, other.images), np.union1d(self.questions, other.questions))

    def has(self, images: FeatureSet, table: QuestionTable) -> tuple[np.ndarray, np.ndarray]:
        """Two masks of the table's questions: those whose image is here, and those that are here."""
        of_images, of_questions = _fingerprints(images, table)
        has_image = np.isin(of_images, self.images).max(axis=0)
        has_question = np.isin(of_questions, self.questions).max(axis=0)
        return has_image, has_question


class Inputs(NamedTuple):
    """All arrays but the mean and the variance are uint64 hashes."""

    image_ids: np.ndarray  # of every image in the feature set, sorted
    contents: np.ndarray  # beside them
    trained_images: np.ndarray  # contents and pictures
    trained_questions: np.ndarray  # of either of those and a question's words
    mean: np.ndarray  # [width], of the training images' features
    variance: np.ndarray
    validated_questions: np.ndarray = np.empty(0, np.uint64)  # Format 1 has none.
    familiar: Familiar | None = None  # Earlier releases and the smallest training sets have none.
    division: HashedDivision | None = None  # Earlier releases have none.

    @classmethod
    def of(
        cls,
        images: FeatureSet,
        train: QuestionTable,
        val: QuestionTable | None = None,
        calibration: QuestionTable | None = None,
    ) -> "Inputs":
        ids = list(images.store_of)
        hashes = text_hashes(ids)
        order = hashes.argsort()
        trained = Seen.of(images, train)
        counts, moments = _moments(images, train.image_ids())
        new_images = calibration or val
        sketches = _sketches(images, train.image_ids(), MOST_IMAGES)
        val_sketches = _sketches(images, new_images.image_ids() if new_images else [], VAL_IMAGES)
        mean, mean_square = np.tensordot(counts, moments, 1) / max(counts.sum(), 1)
        return cls(
            image_ids=hashes[order],
            contents=np.array(images.contents(ids), np.uint64)[order],
            trained_images=trained.images,
            trained_questions=trained.questions,
            mean=mean,
            variance=(mean_square - mean**2).clip(min=0),
            validated_questions=(Seen.of(images, val) if val else Seen()).questions,
            familiar=Familiar.of(sketches, val_sketches),
        )

    @property
    def trained(self) -> Seen:
        return Seen(self.trained_images, self.trained_questions)

    def after(self, source: "Inputs") -> "Inputs":
        """For a run that starts from the source's weights, and so has seen all that those have.

        Only its own images are familiar to it, since its answers are fitted to those.
        """
        seen = "trained_images", "trained_questions", "validated_questions"
        united: dict = {name: np.union1d(getattr(self, name), getattr(source, name)) for name in seen}
        return self._replace(**united)

    def save(self, path: Path) -> None:
        arrays = self._asdict()
        for group in _GROUPS_OF_ARRAYS:
            if (part := arrays.pop(group)) is not None:
                arrays |= {f"{group}.{name}": each for name, each in part._asdict().items()}
        tensors = {
            name: torch.tensor(each.view(np.int64) if each.dtype == np.uint64 else each)
            for name, each in arrays.items()
        }
        save_tensors(path, tensors, _Record())

    @classmethod
    def load(cls, path: Path) -> "Inputs":
        arrays: dict = {
            name: each.numpy().view(np.uint64) if each.dtype == torch.int64 else each.numpy()
            for name, each in load_tensors(path, _Record)[0].items()
        }
        fields = {name: arrays[name] for name in cls._fields if name in arrays}
        for group, kind in _GROUPS_OF_ARRAYS.items():
            if parts := {name: arrays[key] for name in kind._fields if (key := f"{group}.{name}") in arrays}:
                fields[group] = kind(**parts)
        return cls(**fields)

    def changed(self, images: FeatureSet, image_ids: Sequence[str]) -> list[str]:
        """Those that the run's set had too, with other content."""
        before = self.contents_of(image_ids)
        now = zip(image_ids, images.contents(image_ids), strict=True)
        return [image_id for image_id, content in now if before.get(image_id, content) != content]

    def contents_of(self, image_ids: Sequence[str]) -> dict[str, int]:
        """For those that the run's set had."""
        hashes = text_hashes(image_ids)
        at = self.image_ids.searchsorted(hashes)
        rows = np.flatnonzero(self.image_ids.searchsorted(hashes, "right") > at).tolist()
        return dict(zip((image_ids[row] for row in rows), self.contents[at[rows]].tolist(), strict=True))

    def shared(self, images: FeatureSet, table: QuestionTable) -> tuple[int, int]:
        """How many of the table's images and questions were trained on, under whatever ids."""
        has_image, has_question = self.trained.has(images, table)
        return len(np.unique(table.images[has_image])), int(has_question.sum())

    def validated(self, images: FeatureSet, table: QuestionTable) -> int:
        """How many of the table's questions were validated on."""
        return int(Seen(questions=self.validated_questions).has(images, table)[1].sum())

    def scale(self) -> np.ndarray:
        """What gives each channel unit variance."""
        return unit_scale(self.variance.astype(np.float64))

    def is_unfamiliar(self, features: np.ndarray) -> bool | None:
        """Of an image's `[regions, width]`. Without `familiar`, only features of a far other size show."""
        values, usual = features.astype(np.float64), self.variance.mean()
        is_far = np.square(values - self.mean).mean() > ODD_SPREAD * usual
        is_faint = ODD_SPREAD**2 * np.square(values).mean() < usual + np.square(self.mean).mean()
        if usual and (is_far or is_faint):
            return True
        if self.familiar is None:
            return None
        return bool((self.familiar.distances(sketch(features)[None]) > self.familiar.limit).any())


def _fingerprints(images: FeatureSet, table: QuestionTable) -> tuple[np.ndarray, np.ndarray]:
    """`[2, questions]` each: of a question's image, and of that with its words in their order.

    The first row goes by the image's content, as earlier runs do, and the second by its picture.
    """
    image_ids = table.image_ids()
    by_text = np.zeros((2, len(table.texts)), np.uint64)
    by_text[:, np.unique(table.images)] = np.array(
        [images.contents(image_ids), pictures(images, image_ids)], np.uint64
    )
    of_images = by_text[:, table.images]
    starts = table.words.counts.cumsum() - table.words.counts
    words = table.words.flat()
    places = np.arange(len(words)) - starts.repeat(table.words.counts)
    terms = text_hashes(table.texts)[words] * (_MIX ** (places.astype(np.uint64) + np.uint64(1)))
    return of_images, of_images + np.add.reduceat(terms, starts)


def _moments(images: FeatureSet, image_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Of a sample: each image's number of regions, and their mean and mean square as `[images, 2, width]`."""
    sample = image_ids[:: max(1, len(image_ids) // IMAGES_SAMPLED)] if images.recipe.width else ()
    counts, moments = np.zeros(len(sample)), np.zeros((len(sample), 2, images.recipe.width))
    for row, image_id in enumerate(sample):
        features = torch.from_numpy(images.read([image_id]).features).double()
        counts[row], moments[row] = len(features), (features.mean(dim=0), features.square().mean(dim=0))
    return counts[counts > 0], moments[counts > 0]


def _sketches(images: FeatureSet, image_ids: Sequence[str], most: int) -> np.ndarray:
    """The `sketch` of each of at most so many evenly spaced images, unless it has no features."""
    rows = np.linspace(0, len(image_ids) - 1, min(len(image_ids), most), dtype=int)
    features = (images.read([image_ids[row]]).features for row in rows)
    return np.array([sketch(each) for each in features if each.size])
