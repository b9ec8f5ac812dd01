"""A split of a cache, as PyG samples."""

from collections.abc import Callable
from os import PathLike

import torch
from torch_geometric.data import Dataset, HeteroData

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.question_graph import tree_graph
from dcgcn_preprocess.tree import Tree
from dcgcn_pyg.data.batch import DEPENDS, OVERLAPS


class VQADataset(Dataset):
    """One `HeteroData` for each question, read from the cache on demand. It works in loader workers.

    A sample has:
        - `["region"]`: `x` `[n, feature_width]` float32, and `box` `[n, 4]` as x1, y1, x2, y2 in pixels;
        - `["region", "overlaps", "region"]`: `edge_index` `[2, E]` and `iou` `[E]`;
        - `["word"]`: `words`, uncut;
        - `["word", "depends", "word"]`: `edge_index`, and for each edge `relations` and `to_head`;
        - `question_id`, `question`, `image_id`, `image_size` (width, height) and the raw `answers`.
    """

    def __init__(
        self,
        cache: str | PathLike[str],
        split: str,
        features: str = "default",
        transform: Callable[[HeteroData], HeteroData] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        opened = Cache(cache)
        self._questions, self._images = opened.split(split), opened.features(features)
        self._images.require((question.image_id for question in self._questions), f"split {split!r}")
        self.feature_width = self._images.recipe.width

    def len(self) -> int:
        return len(self._questions)

    def get(self, idx: int) -> HeteroData:
        question = self._questions[idx]
        image = self._images.read([question.image_id])
        sample = HeteroData(
            question_id=question.question_id,
            question=question.text,
            image_id=question.image_id,
            image_size=tuple(image.sizes[0].tolist()),
            answers=list(question.answers),
        )
        sample["region"].x = torch.from_numpy(image.features).float()
        sample["region"].box = torch.from_numpy(image.boxes)
        sample[OVERLAPS].edge_index = torch.from_numpy(image.edge_index)
        sample[OVERLAPS].iou = torch.from_numpy(image.iou)
        set_tree(sample, question.tree)
        return sample


def set_tree(sample: HeteroData, tree: Tree) -> None:
    graph = tree_graph(tree)
    sample["word"].update({"words": graph.words, "num_nodes": graph.num_nodes})
    sample[DEPENDS].update({key: graph[key] for key in ("edge_index", "relations", "to_head")})
