"""What `auto` tells a model about the data, and what the model advises in return."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple


class DataSummary(NamedTuple):
    """What `auto` knows about the training data.

    Attributes:
        questions, images, answers: The number of answered questions, of their images, and of distinct
            answers.
        feature_width: The width of the regions' features. It is 0 for scene graphs alone.
        has_relations: Whether the images come with relations between their objects.
        edge_attr_width: The width of those relations' features.
        extractor: What made the features, such as `owlvit`. It is `file` for features that were read.
        has_grounding: Whether a detector or a joint encoder has read the questions. See `GroundedWords`.
        is_english: Whether the questions are in English.
        device: `cpu`, `cuda` or `mps`.
        has_joint_encoder: Whether a joint encoder has read the questions.
        joint_accuracy: The joint encoder's own accuracy in percent, on a sample of the questions whose answer
            is not yes or no. It is None if there are too few, or if it gave no answers.
    """

    questions: int
    images: int
    answers: int
    feature_width: int
    has_relations: bool
    edge_attr_width: int
    extractor: str
    has_grounding: bool
    is_english: bool
    device: str
    has_joint_encoder: bool = False
    joint_accuracy: float | None = None

    @property
    def has_scene_graphs(self) -> bool:
        """Whether the images have relations, or nothing but labels."""
        return self.has_relations or not self.feature_width


class Advice(NamedTuple):
    """How `auto` should treat a model on some data. The user's own settings always win.

    Attributes:
        priority: Without `--model`, the model with the highest priority is trained. Ours have 1 to 3 where
            they suit the data, and win a tie. With 0, the model is trained only if it is named.
        preset: The preset to start from.
        paper_from: From this many questions on, a run on a GPU takes the `paper` preset instead. With None,
            none does.
        questions_to_see: Small data sets get more epochs, up to 60, until a run sees this many questions.
            With 0, the preset's epochs stay.
        settings: Changes to the preset, by full names such as `optim.batch_size`.
        alternatives: Sets of such changes that only validation can decide between, simplest first. Each is
            trained, and the first that is about as good as the best is used.
        init: A run to start from, as if the user had given it to `--init`.
        least_init_accuracy: That run is used only if it already scores this, in percent, on a sample of the
            training questions.
        fine_tuning: With `--init`, changes to `VQAModel.fine_tuning`. `chosen` then has that run's settings
            too.
    """

    priority: int = 0
    preset: str = "plus"
    paper_from: int | None = 200_000
    questions_to_see: int = 100_000
    settings: Mapping[str, Any] = MappingProxyType({})
    alternatives: Sequence[Mapping[str, Any]] = ()
    init: str | None = None
    least_init_accuracy: float = 0
    fine_tuning: Mapping[str, Any] = MappingProxyType({})
