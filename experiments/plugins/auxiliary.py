"""Bottom-Up and Top-Down attention that also learns to predict a field of the question file, as a plug-in.

    dcgcn-train --plugin experiments/plugins/auxiliary.py --model auxiliary --preset small \\
        --set field=modality --set classes=CT,MRI,X-Ray --cache CACHE --out RUN

Only training reads the field, so new questions need none. Questions without one of the classes add no loss.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dcgcn_pyg import BUTD, VQABatch, record_loss, register_model

UNLABELLED = -1


@register_model("auxiliary")
class Auxiliary(BUTD):
    def __init__(
        self, *sizes: int, field: str, classes: tuple[str | int, ...], weight: float = 1.0, **settings: Any
    ) -> None:
        super().__init__(*sizes, **settings)
        self.field, self.weight = field, weight
        self.class_ids = {str(name): number for number, name in enumerate(classes)}
        self.field_classifier = nn.Linear(self.classifier.weight.size(1), len(classes))

    def forward(self, batch: VQABatch) -> Tensor:
        fused = self.fuse(batch)
        if self.training:
            labels = [self.class_ids.get(each.get(self.field, ""), UNLABELLED) for each in batch.fields]
            logits, target = self.field_classifier(fused), torch.tensor(labels, device=fused.device)
            losses = cross_entropy(logits, target, ignore_index=UNLABELLED, reduction="none")
            record_loss(f"{self.field}_loss", self.weight * losses)
        return self.classifier(fused)
