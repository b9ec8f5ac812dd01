"""What a model takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from dcgcn_pyg.nn.layout import Layouts

OVERLAPS = ("region", "overlaps", "region")
DEPENDS = ("word", "depends", "word")


@dataclass
class VQABatch:
    """Samples packed end to end, with edges sorted by target. Sizes stay on the host, as arrays."""

    features: Tensor  # [R, width]
    boxes: Tensor  # [R, 4]
    region_edges: Tensor  # [2, E]
    region_counts: np.ndarray  # [images]
    tokens: Tensor  # [W]
    word_edges: Tensor  # [2, 2 (W - questions)]
    word_counts: np.ndarray  # [questions]
    image_of_question: np.ndarray | None = None  # [questions], where they share images
    target: Tensor | None = None  # [questions, answers]

    @classmethod
    def from_pyg(cls, data: HeteroData) -> "VQABatch":
        """From a sample of `VQADataset` that went through `Encode`, or PyG's batch of them."""
        regions, words = data["region"], data["word"]
        if "token" not in words:
            raise ValueError("the samples have no token ids: give VQADataset a transform from Encode.fit")
        region_counts, word_counts = (
            store.ptr.diff().cpu().numpy() if "ptr" in store else np.array([store.num_nodes])
            for store in (regions, words)
        )
        # Another transform may have added or reordered edges.
        region_edges, word_edges = (
            data[kind].edge_index[:, data[kind].edge_index[1].argsort(stable=True)]
            for kind in (OVERLAPS, DEPENDS)
        )
        target = getattr(data, "target", None)
        return cls(
            regions.x,
            regions.box,
            region_edges,
            region_counts,
            words.token,
            word_edges,
            word_counts,
            target=target,
        )

    def layouts(self) -> Layouts:
        return Layouts(self.word_counts, self.region_counts, self.image_of_question, self.tokens.device)

    def to(self, device: torch.device) -> "VQABatch":
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "VQABatch":
        return self._with_tensors(Tensor.pin_memory)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> "VQABatch":
        tensors: dict = {
            name: change(value) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **tensors)
