"""The two advisers alone, as a model."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from dcgcn_pyg import (
    Advice,
    DataSummary,
    Encoders,
    InputError,
    Setup,
    TrainingSet,
    Vocabulary,
    VQABatch,
    VQAModel,
    is_explaining,
    record_drawing,
    register_model,
)

from . import figure, recipe
from .advisers import BUILTIN, Advisers


@register_model("advisers")
class AdvisersAlone(VQAModel):
    """The model of `builtin:photos`. It gives the joint encoder's answer, except where a graph over the
    detector's regions knows better. Training changes only the graph's thousand or so weights.

    Args:
        encoders: The pretrained networks that read the photos. Training sets it.
    """

    presets: ClassVar[dict[str, Any]] = dict.fromkeys(("paper", "small"), recipe.ADVISERS_ALONE)
    has_softmax = True
    reads_labels = False
    reads_grounding = True
    reads_answers = True
    encodes_words = True
    knows_every_word = True
    takes_static_shapes = False

    def __init__(
        self, num_words: int, num_answers: int, feature_width: int, *, encoders: Encoders = Encoders()
    ) -> None:
        super().__init__(feature_width)
        self.advisers = Advisers(encoders)

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return Advice(questions_to_see=0)  # So few weights gain nothing from more epochs.

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        if not data.encoders.detector:
            remedy = "Ask in English, about photos from the default extractor."
            raise InputError("model 'advisers'", "needs a detector that has read the questions", remedy)
        return Setup({"encoders": data.encoders})

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        self.advisers.vocabulary = vocabulary

    def fill_weights(self, data: TrainingSet) -> None:
        self.advisers.take_weights(data.weights_of(BUILTIN))

    def standardize_features(self, features: Tensor) -> Tensor:
        return features

    def more_answers(self, batch: VQABatch) -> list[str]:
        batch = self.prepare_batch(batch)
        return self.advisers.columns(batch, self.advisers.planner(batch)).more

    def forward(self, batch: VQABatch) -> Tensor:
        counsel = self.advisers(batch)
        logits = counsel.decided(counsel.logits)
        if is_explaining():
            record_drawing(figure.drawing(counsel, counsel.columns.texts[int(logits[0].argmax())]))
        if self.training:  # Several GPUs must find a gradient for every weight, whatever kinds a batch has.
            logits = logits + sum(0 * weight.sum() for weight in self.parameters() if weight.requires_grad)
        return logits
