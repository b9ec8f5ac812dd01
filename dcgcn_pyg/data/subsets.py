"""Some of a batch's questions, as a batch of their own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.cache.scenes import PackedScenes
from dcgcn_pyg.data.batch import Edges, VQABatch
from dcgcn_pyg.data.grounding import GroundedWords
from dcgcn_pyg.nn.layout import row_ranges, to_device


class _Taken(NamedTuple):
    """The rows of some samples, in an array that lists one sample's rows after another's."""

    samples: np.ndarray
    bounds: np.ndarray  # [all samples + 1]: each sample's first row, and then the number of all rows

    @classmethod
    def from_counts(cls, samples: np.ndarray, counts: np.ndarray) -> "_Taken":
        return cls(samples, np.append(0, counts.cumsum()))

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.bounds)[self.samples]

    @property
    def rows(self) -> np.ndarray:
        return row_ranges(self.bounds[self.samples], self.counts)

    def pointed_at_by(self, pointers: Tensor | np.ndarray) -> "_Taken":
        """The same samples in another array, whose entries are rows of this one, such as edges' targets.

        Bisection needs no order within a sample, and it does not read the entries of the other samples.
        """
        if isinstance(pointers, np.ndarray):
            return _Taken(self.samples, pointers.searchsorted(self.bounds))
        bounds = torch.searchsorted(pointers.contiguous(), to_device(self.bounds, pointers.device))
        return _Taken(self.samples, bounds.cpu().numpy())

    def of(self, values: Any, dim: int = 0) -> Any:
        """These rows of a tensor or an array. None stays None."""
        if isinstance(values, Tensor):
            return values.index_select(dim, to_device(self.rows, values.device))
        return None if values is None else values.take(self.rows, axis=dim)

    def renumbered(self, pointers: Any, into: "_Taken") -> Any:
        """These entries of `pointers` `[..., n]`, which name rows of `into`, with those rows' new numbers."""
        new_starts = into.counts.cumsum() - into.counts
        shifts = (new_starts - into.bounds[into.samples]).repeat(self.counts)
        taken = self.of(pointers, dim=-1)
        return taken + (to_device(shifts, taken.device) if isinstance(taken, Tensor) else shifts)


def take_questions(batch: VQABatch, places: np.ndarray) -> VQABatch:
    """The questions at these places, in this order, with all that belongs to them and to their images."""
    if batch.static:
        raise ValueError("a batch of a static shape cannot be divided: take questions of batch.unpadded")
    image_places = places
    image_of_question = None
    if batch.image_of_question is not None:
        image_places, image_of_question = np.unique(batch.image_of_question[places], return_inverse=True)

    questions = _Taken(places, np.arange(batch.num_questions + 1))
    images = _Taken(image_places, np.arange(len(batch.region_counts) + 1))
    words = _Taken.from_counts(places, batch.word_counts)
    regions = _Taken.from_counts(image_places, batch.region_counts)
    dependencies = words.pointed_at_by(batch.word_edges[1])
    graph = _edges(Edges(batch.region_edges, batch.region_edge_type, batch.region_edge_attr), regions)
    taken = replace(
        batch,
        tokens=words.of(batch.tokens),
        word_counts=words.counts,
        word_edges=dependencies.renumbered(batch.word_edges, words),
        word_edge_type=dependencies.of(batch.word_edge_type),
        features=regions.of(batch.features),
        boxes=regions.of(batch.boxes),
        region_counts=regions.counts,
        region_edges=graph.edge_index,
        region_edge_type=graph.edge_type,
        region_edge_attr=graph.edge_attr,
        image_sizes=images.of(batch.image_sizes),
        image_of_question=image_of_question,
        target=questions.of(batch.target),
        relations=_edges(batch.relations, regions) if batch.relations else None,
        scenes=_scenes(batch.scenes, regions) if batch.scenes else None,
        grounding=_grounding(batch.grounding, questions, words) if batch.grounding else None,
        read_column=partial(_column, batch.read_column, questions, words) if batch.read_column else None,
    )
    if batch.label_region is not None:
        labels = regions.pointed_at_by(batch.label_region)
        taken.labels = labels.of(batch.labels)
        taken.label_region = labels.renumbered(batch.label_region, regions)
    if batch.unknown_matches is not None:
        taken.unknown_matches = _unknown_matches(batch.unknown_matches, words, regions)
    if batch.region_pairs is not None:
        pairs = regions.pointed_at_by(batch.region_pairs[1])
        taken.region_pairs = pairs.renumbered(batch.region_pairs, regions)
        if batch.region_edges is not None and batch.pair_of_edge is not None:
            edges = regions.pointed_at_by(batch.region_edges[1])
            along_and_against = batch.pair_of_edge.view(2, batch.region_edges.size(1))
            taken.pair_of_edge = edges.renumbered(along_and_against, pairs).flatten()
    return taken


def _edges(edges: Edges, regions: _Taken) -> Edges:
    if edges.edge_index is None:
        return edges
    own = regions.pointed_at_by(edges.edge_index[1])
    return Edges(own.renumbered(edges.edge_index, regions), own.of(edges.edge_type), own.of(edges.edge_attr))


def _unknown_matches(matches: Tensor, words: _Taken, regions: _Taken) -> Tensor:
    if not matches.numel():  # as wherever questions share images
        return matches
    own = words.pointed_at_by(matches[0])
    return torch.stack([own.renumbered(matches[0], words), own.renumbered(matches[1], regions)])


def _scenes(scenes: PackedScenes, regions: _Taken) -> PackedScenes:
    """Only the texts of these scenes are kept, in their order."""
    labels = _Taken.from_counts(regions.rows, scenes.label_counts).of(scenes.labels)
    edges = regions.pointed_at_by(scenes.edge_index[1])
    relations = edges.of(scenes.relations)
    is_kept = np.zeros(len(scenes.texts), bool)
    is_kept[labels] = True
    is_kept[relations] = True
    new_numbers = is_kept.cumsum() - 1
    return PackedScenes(
        texts=[scenes.texts[number] for number in is_kept.nonzero()[0]],
        labels=new_numbers[labels],
        label_counts=regions.of(scenes.label_counts),
        scores=regions.of(scenes.scores),
        edge_index=edges.renumbered(scenes.edge_index, regions),
        relations=new_numbers[relations],
        edge_attr=edges.of(scenes.edge_attr),
    )


def _grounding(grounding: GroundedWords, questions: _Taken, words: _Taken) -> GroundedWords:
    matched_words, matched_places = grounding.match_edges
    matches = words.pointed_at_by(matched_words)
    mentioning, mentioned = grounding.mentions
    mentions = questions.pointed_at_by(mentioning)
    return GroundedWords(
        states=words.of(grounding.states),
        summaries=questions.of(grounding.summaries),
        match_edges=torch.stack([matches.renumbered(matched_words, words), matches.of(matched_places)]),
        matches=matches.of(grounding.matches),
        mentions=torch.stack([mentions.renumbered(mentioning, questions), mentions.of(mentioned)]),
        heads=words.renumbered(grounding.heads, words),
        relations=words.of(grounding.relations),
        directions=words.of(grounding.directions),
        answers=[grounding.answers[question] for question in questions.rows],
    )


def _column(read_all: Callable[[str], list[Any]], questions: _Taken, words: _Taken, name: str) -> list[Any]:
    values = read_all(name)
    rows = words.rows if name == "word_texts" else questions.rows
    return [values[row] for row in rows]
