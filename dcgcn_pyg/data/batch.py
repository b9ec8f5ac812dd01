"""What a model takes."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from dcgcn_preprocess.tree import EDGE_TYPES, edge_type
from dcgcn_pyg.nn.layout import Layout, row_ranges, to_device

DEFAULT_GRAPH = "pruned"
OVERLAPS = ("region", "overlaps", "region")
DEPENDS = ("word", "depends", "word")


@dataclass(kw_only=True, eq=False)
class VQABatch:
    """Questions and their images, with `W` words and `R` regions packed end to end.

    Edges run from row 0 to row 1, and are sorted by target. Each question has its own copy of its image,
    unless the model has `shares_images`: then `features`, `boxes` and the image graph hold each image once,
    and `per_question` makes the copies.
    """

    WORD_EDGE_TYPES: ClassVar[tuple[str, ...]] = EDGE_TYPES

    tokens: Tensor  # [W]
    word_edges: Tensor  # [2, Ew]
    word_edge_type: Tensor | None  # [Ew]: positions in WORD_EDGE_TYPES
    features: Tensor  # [R, width]
    boxes: Tensor  # [R, 4]: x1, y1, x2, y2 in pixels
    image_sizes: Tensor  # [images, 2]: width, height
    region_edges: Tensor | None  # [2, E]
    region_edge_type: Tensor | None = None  # [E]
    region_edge_attr: Tensor | None = None  # [E, k]
    labels: Tensor | None = None  # [A]: word ids of the regions' names and attributes
    label_region: Tensor | None = None  # [A]
    target: Tensor | None = None  # [questions, answers]
    # Sizes stay on the host, so that nothing waits for a GPU to learn them.
    word_counts: np.ndarray  # [questions]
    region_counts: np.ndarray  # [images]
    image_of_question: np.ndarray | None = None  # [questions], where they share images
    image_graph: str = DEFAULT_GRAPH  # which graph `region_edges` holds
    is_standardized: bool = False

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
        # Samples made by hand may lack labels and sizes, and a transform may have added or reordered edges.
        overlaps, depends = data[OVERLAPS].edge_index, data[DEPENDS].edge_index
        order, labels = depends[1].argsort(stable=True), data[DEPENDS].get("relations", [])
        types = [edge_type(label) for label in (chain(*labels) if "ptr" in words else labels)]
        if "image_size" in data:
            sizes = torch.as_tensor(data.image_size, device=order.device).view(-1, 2)
        else:
            sizes = torch.stack([own[:, 2:].amax(dim=0) for own in regions.box.split(region_counts.tolist())])
        return cls(
            tokens=words.token,
            word_edges=depends[:, order],
            word_edge_type=order.new_tensor(types)[order] if len(types) == len(order) else None,
            word_counts=word_counts,
            features=regions.x,
            boxes=regions.box,
            region_edges=overlaps[:, overlaps[1].argsort(stable=True)],
            region_counts=region_counts,
            image_sizes=sizes,
            target=getattr(data, "target", None),
        )

    @property
    def num_questions(self) -> int:
        return len(self.word_counts)

    @property
    def word_batch(self) -> Tensor:
        """`[W]`: each word's question."""
        return self.words.batch

    @property
    def region_batch(self) -> Tensor:
        """`[R]`: each region's question. Where images are shared, that is after `per_question`."""
        return self.regions.batch

    @cached_property
    def words(self) -> Layout:
        return Layout(self.word_counts, self.tokens.device, "words")

    @cached_property
    def images(self) -> Layout:
        """Of the rows of `features` and `boxes`."""
        return Layout(self.region_counts, self.tokens.device, "regions")

    @cached_property
    def regions(self) -> Layout:
        """Of each question's own regions. Unless images are shared, it is `images`."""
        if self.image_of_question is None:
            return self.images
        return Layout(self.region_counts[self.image_of_question], self.tokens.device, "regions")

    def per_question(self, x: Tensor) -> Tensor:
        """From rows in the `images` layout to rows in the `regions` layout."""
        return x if self.image_of_question is None else x.index_select(0, self._copied_rows)

    @cached_property
    def _copied_rows(self) -> Tensor:
        rows = row_ranges(self.images.starts[self.image_of_question], self.regions.counts)
        return to_device(rows, self.tokens.device)

    def to(self, device: torch.device | str) -> "VQABatch":
        # A copy to the host must be over before anyone reads it.
        to_gpu = torch.device(device).type == "cuda"
        return self._with_tensors(lambda tensor: tensor.to(device, non_blocking=to_gpu))

    def pin_memory(self) -> "VQABatch":
        return self._with_tensors(Tensor.pin_memory)

    def _with_tensors(self, change: Callable[[Tensor], Tensor]) -> "VQABatch":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tensors: dict = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **tensors)
