"""The training data as a model sees it while it sets itself up."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess import encoders
from dcgcn_preprocess.cache.memos import StoredGroundings
from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.encoders.joint import JointEncoder
from dcgcn_preprocess.encoders.pretrained import model_name
from dcgcn_preprocess.encoders.text import TextEncoder, load_text_encoder
from dcgcn_preprocess.encoders.things import THINGS
from dcgcn_preprocess.records.recipe import FeatureRecipe
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.batching import Batcher, soft_targets
from dcgcn_pyg.data.encoders import Encoders
from dcgcn_pyg.data.scenes import tally_scenes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary

if TYPE_CHECKING:
    from dcgcn_preprocess.encoders.composed import ComposedExtractor


class Setup(NamedTuple):
    """What a model chooses from the training data, in `VQAModel.set_up`.

    Attributes:
        settings: Values for keywords of its constructor. The run stores them.
        words: Words to add to the run's vocabulary.
        answers: Answers to add to the run's list. `TrainingSet.new_answers` finds those that it lacks.
    """

    settings: Mapping[str, Any] = MappingProxyType({})
    words: Sequence[str] = ()
    answers: Sequence[str] = ()


class EncoderChoice(NamedTuple):
    name: str
    revision: str
    width: int


@dataclass(frozen=True)
class TrainingSet:
    """The training data, for `VQAModel.set_up` and `VQAModel.fill_weights`. It loads only what you ask for.

    Attributes:
        settings: The run's settings by their full names, such as `data.text_encoder` and `model.hidden`.
        vocabulary: The run's `Vocabulary`.
        source: With `--init`, the `Vocabulary` of the run that this one starts from. Otherwise None.
        is_english: Whether the questions are in English.
    """

    settings: Mapping[str, Any]
    vocabulary: Vocabulary
    source: Vocabulary | None
    is_english: bool
    _questions: QuestionTable
    _images: FeatureSet
    _read_weights: Callable[[str], Mapping[str, Tensor]]

    @property
    def feature_width(self) -> int:
        """The width of the regions' features. It is 0 for scene graphs alone."""
        return self._images.recipe.width

    @property
    def num_questions(self) -> int:
        """The number of training questions."""
        return len(self._questions)

    def batches(self, size: int, most: int) -> Iterator[VQABatch]:
        """Yield up to `most` evenly spaced questions on the CPU, with `target` and any `grounding`."""
        count = min(most, len(self._questions))
        rows = np.arange(count) * len(self._questions) // max(count, 1)
        batcher = Batcher(self._questions, self.vocabulary, targets=True, grounding=True)
        stored = (
            StoredGroundings(self._images) if self._images.recipe.is_grounded and self.is_english else None
        )
        for some in np.split(rows, range(size, count, size)):
            groundings = stored.read(batcher.asked(some)) if stored else None
            yield batcher.assemble(some, self._images.read(batcher.image_ids(some)), groundings)

    def label_words(self) -> list[str]:
        """Return the words in the names and attributes of the training images' objects."""
        return list(tally_scenes(self._images, self._questions.image_ids())[0])

    def images_per_answer(self) -> Tensor:
        """Return `[answers]`: for each answer, the number of training images on which it is ever right."""
        answers, scores = soft_targets(self._questions, self.vocabulary)
        images = self._questions.images[answers.row_of_value()]
        pairs = np.unique(np.stack([answers.values, images])[:, scores > 0], axis=1)
        return torch.from_numpy(np.bincount(pairs[0], minlength=len(self.vocabulary.answers)))

    def new_answers(self, candidates: Iterable[str]) -> list[str]:
        """Return the candidates that the run's list lacks, each once. A list from `--answers` takes none."""
        if self.settings["data.answers"]:
            return []
        form = self._questions.form
        by_form = {form(each): each for each in candidates if self.vocabulary.answer_id(each, form) < 0}
        return [answer for spelling, answer in by_form.items() if spelling]

    @cached_property
    def text_encoder(self) -> TextEncoder | None:
        """The `TextEncoder` that `data.text_encoder` names, or None."""
        name = self.settings["data.text_encoder"]
        return load_text_encoder(model_name(name)) if name else None

    def text_encoder_choice(self) -> EncoderChoice:
        """Return the text encoder's `name`, `revision` and `width`. Keep the first two as settings, and give
        them to `load_text_encoder`, to get the same encoder whenever the run is opened.
        """
        if self.text_encoder is None:
            raise ValueError("the run has no data.text_encoder")
        name = model_name(self.settings["data.text_encoder"])
        width = self.text_encoder.vectors(["a"]).size(1)  # This also downloads it, which fixes its revision.
        return EncoderChoice(name, self.text_encoder.pretrained.revisions.get(name, ""), width)

    def weights_of(self, run: str) -> Mapping[str, Tensor]:
        """Return the weights of a run, such as `builtin:photos`, by their names in its `state_dict`."""
        return self._read_weights(run)

    @property
    def encoders(self) -> Encoders:
        """The `Encoders` that read the photos. Keep them as a setting, to have them whenever the run is
        opened.
        """
        recipe = self._images.recipe
        if not (recipe.is_grounded and self.is_english):
            return Encoders(key_width=self.key_width, tiles=self.tiles)
        detector = recipe.settings.get("detector", "")
        joint_width = self.joint_summaries(most=1).size(1)
        return Encoders(detector, recipe.revisions.get(detector, ""), self.key_width, joint_width, self.tiles)

    @property
    def joint_encoder(self) -> JointEncoder | None:
        """The `JointEncoder` that read the questions with their photos, or None."""
        return self._extractor.joint if self._extractor else None

    def joint_summaries(self, most: int) -> Tensor:
        """Return the joint encoder's summaries `[n, width]` of at most `most` evenly spaced questions."""
        rows = np.arange(0, len(self._questions), len(self._questions) // most + 1)
        groundings = StoredGroundings(self._images).read(
            Batcher(self._questions, self.vocabulary).asked(rows)
        )
        return torch.from_numpy(np.stack([each.summary for each in groundings])).float()

    @property
    def key_width(self) -> int:
        """The width of the detector's keys, for `RegionParts.split`. It is 0 without a detector."""
        return self._extractor.detector.key_width if self._extractor and self._extractor.detector else 0

    @property
    def detector_names(self) -> Sequence[str]:
        """The everyday things that the detector looked for. It is empty without a detector."""
        return THINGS if self.key_width else ()

    def detector_queries(self, texts: Sequence[str]) -> Tensor:
        """Return `[texts, key_width]`. A query times a region's key is the logit that it shows the text."""
        if not (self._extractor and self._extractor.detector):
            raise ValueError("the features were extracted without a detector")
        return self._extractor.detector.queries(texts)

    @property
    def tiles(self) -> int:
        """With a detector or a joint encoder, how many of each photo's last regions are fixed tiles."""
        return len(self._extractor.tiles) if self._extractor else 0

    @property
    def _extractor(self) -> "ComposedExtractor | None":
        recipe = self._images.recipe
        return _loaded_extractor(msgspec.json.encode(recipe)) if recipe.is_grounded else None


@lru_cache(maxsize=1)
def _loaded_extractor(recipe: bytes) -> Any:
    """It is cached for the next seed. That costs little memory, since its weights stay in mapped files."""
    options = encoders.ExtractorOptions(device="cpu", precision="fp32")
    return encoders.load_extractor(options, msgspec.json.decode(recipe, type=FeatureRecipe))
