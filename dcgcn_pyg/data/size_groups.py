"""Which of a batch's questions a model that pads should take together."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dcgcn_pyg.data.batch import VQABatch

MOST_BYTES = 2**29  # A group is larger only if it is a single question.
# Each group costs a forward pass. So a cut must save both this share of the padded size and this many bytes.
LEAST_SAVED_SHARE = 0.5
LEAST_SAVED_BYTES = 2**24

SceneBytes = Callable[[Any, Any, Any, Any], Any]  # from `SceneSizes` to bytes, on NumPy arrays


class SceneSizes(NamedTuple):
    """Each is `[questions]`."""

    regions: np.ndarray
    labels: np.ndarray  # distinct names and attributes
    relations: np.ndarray  # distinct ones
    edges: np.ndarray  # of the image graph

    def take(self, places: np.ndarray) -> "SceneSizes":
        return SceneSizes(*(each[places] for each in self))


class Group(NamedTuple):
    places: np.ndarray  # of its questions in the batch, ascending
    padded_bytes: float


def scene_sizes(batch: VQABatch) -> SceneSizes:
    bounds = np.append(0, batch.region_counts.cumsum())
    labels = relations = edges = np.zeros_like(batch.region_counts)
    if scenes := batch.scenes:
        labels = _distinct_counts(scenes.labels, np.append(0, scenes.label_counts.cumsum())[bounds])
        relations = _distinct_counts(scenes.relations, scenes.edge_index[1].searchsorted(bounds))
    if batch.region_edges is not None:
        edges = np.diff(batch.region_edges[1].cpu().numpy().searchsorted(bounds))
    sizes = SceneSizes(batch.region_counts, labels, relations, edges)
    return sizes if batch.image_of_question is None else sizes.take(batch.image_of_question)


def _distinct_counts(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How many distinct values lie between each two neighbouring `bounds`."""
    return np.array([np.count_nonzero(np.bincount(own)) for own in np.split(values, bounds[1:-1])])


def size_groups(sizes: SceneSizes, scene_bytes: SceneBytes) -> list[Group]:
    """Groups with little padding that each fit `MOST_BYTES`. Scenes of about one size stay in one group."""

    def bytes_of_first(places: np.ndarray) -> np.ndarray:
        """The padded size of the first question, of the first two together, and so on."""
        *padded, edges = sizes.take(places)
        counts = np.arange(1.0, len(places) + 1)
        regions, labels, relations = map(np.maximum.accumulate, padded)
        return counts * scene_bytes(regions, labels, relations, edges.cumsum() / counts)

    def divided(places: np.ndarray) -> list[Group]:
        before = bytes_of_first(places)
        whole = Group(np.sort(places), float(before[-1]))
        if len(places) == 1:
            return [whole]
        after = bytes_of_first(places[::-1])[::-1]
        savings = whole.padded_bytes - before[:-1] - after[1:]
        if savings.max() > max(LEAST_SAVED_SHARE * whole.padded_bytes, LEAST_SAVED_BYTES):
            cut = int(savings.argmax()) + 1
        elif whole.padded_bytes > MOST_BYTES:
            cut = len(places) // 2
        else:
            return [whole]
        return divided(places[:cut]) + divided(places[cut:])

    return divided(np.argsort(scene_bytes(*sizes), kind="stable"))
