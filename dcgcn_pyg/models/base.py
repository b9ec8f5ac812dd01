"""What training and evaluation ask of a model."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch_geometric.data import HeteroData

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.nn.learned_mixin import LearnedMixin


class VQAModel(nn.Module, ABC):
    """A run may start its word vectors from GloVe, and its last layer from the answer prior."""

    embedding: nn.Embedding
    classifier: nn.Linear
    feature_mean: Tensor
    feature_scale: Tensor
    has_softmax = False

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(feature_width))
        self.register_buffer("feature_scale", torch.ones(feature_width))
        self.mixin: LearnedMixin | None = None  # Only training uses it.

    def forward(self, batch: VQABatch | HeteroData) -> Tensor:
        """Logits `[questions, answers]`, for one encoded sample or a batch of them."""
        return self.answer(batch if isinstance(batch, VQABatch) else VQABatch.from_pyg(batch))[0]

    @abstractmethod
    def answer(self, batch: VQABatch) -> tuple[Tensor, Tensor]:
        """The logits, and what the classifier made them from: `[questions, width]`."""

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        """In float32, `[questions]`: the softmax's cross-entropy, or each answer's binary one, summed."""
        if self.has_softmax:
            return cross_entropy(logits.float(), target, reduction="none")
        return binary_cross_entropy_with_logits(logits.float(), target, reduction="none").sum(dim=1)

    def standardized(self, features: Tensor) -> Tensor:
        """`[R, width]` of any float type, in the model's."""
        return (
            features.to(self.feature_mean.dtype, copy=True).sub_(self.feature_mean).mul_(self.feature_scale)
        )

    def compile_parts(self) -> None:
        """Apply `torch.compile` where it helps."""
