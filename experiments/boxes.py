"""Boxes for the benchmarks' image graphs: a detector's real ones from a file, or synthetic ones."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Batch

from dcgcn_pyg import image_graph


def add_boxes_flag(parser: argparse.ArgumentParser) -> None:
    description = "an .npz of boxes [images, n, 4], image_w and image_h (default: synthetic boxes)"
    parser.add_argument("--boxes", type=Path, metavar="FILE", help=description)


class Boxes:
    def __init__(self, path: Path | None) -> None:
        self._random = np.random.default_rng(0)
        if path is None:
            self.description = "synthetic boxes"
            sizes = self._random.uniform(0.05, 0.6, (2000, 36, 2))
            corners = self._random.uniform(0, 1 - sizes)
            self._boxes = np.concatenate([corners, corners + sizes], axis=2)
        else:
            with np.load(path) as file:
                self._boxes = (
                    file["boxes"] / np.stack([file["image_w"], file["image_h"]] * 2, axis=1)[:, None]
                )
            self.description = f"a detector's real boxes on {len(self._boxes):,} photos"

    def of_an_image(self, count: int) -> np.ndarray:
        """`[count, 4]` in the unit square. More than a photo has are several photos' laid over each other."""
        photos = self._random.choice(len(self._boxes), math.ceil(count / self._boxes.shape[1]), replace=False)
        return self._boxes[photos].reshape(-1, 4)[:count]

    def edges(self, graphs: int, nodes: int, iou_threshold: float = 0.0) -> torch.Tensor:
        """A batch's `[2, E]`, sorted by source as `nonzero` gives them, so a layer must sort it itself."""
        parts = [image_graph(self.of_an_image(nodes), iou_threshold) for _ in range(graphs)]
        return Batch.from_data_list(parts).edge_index.flip(0)
