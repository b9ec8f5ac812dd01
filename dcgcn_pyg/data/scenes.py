"""Scenes as numbers: word ids for names and attributes, and a type for each relation."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.cache.reader import FeatureSet
from dcgcn_preprocess.cache.scenes import PackedScenes
from dcgcn_pyg.data.batch import Edges
from dcgcn_pyg.data.vocabulary import Vocabulary, base_word, label_words, relation_form
from dcgcn_pyg.nn.layout import row_ranges

IMAGES_AT_ONCE = 256
MOST_FEATURE_IMAGES = 5_000  # Their records are large, and a detector's few classes show in a sample.


def label_tokens(scenes: PackedScenes, vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """The word ids `[A]` of all names and attributes, and the region of each."""
    words = [vocabulary.label_ids(text) for text in scenes.texts]
    lengths = np.array(list(map(len, words)), np.int64)
    counts = lengths[scenes.labels]
    ids = np.array([word for each in words for word in each], np.int64)
    regions = np.arange(len(scenes.label_counts)).repeat(scenes.label_counts).repeat(counts)
    positions = row_ranges((lengths.cumsum() - lengths)[scenes.labels], counts)
    return torch.from_numpy(ids[positions]), torch.from_numpy(regions)


def unknown_matches(
    scenes: PackedScenes,
    vocabulary: Vocabulary,
    words: Iterable[tuple[int, int, str]],
    region_batch: np.ndarray,
) -> Tensor:
    """`[2, M]`: a word that training never saw, and a region of its image that has it in a label.

    `words` has the row, the question and the text of each unknown word.
    """
    rows_of = defaultdict(list)
    for row, question, text in words:
        rows_of[question, base_word(text)].append(row)
    matches = set()
    if rows_of:
        is_unknown = np.array([0 in vocabulary.label_ids(text) for text in scenes.texts], bool)[scenes.labels]
        regions = np.arange(len(scenes.label_counts)).repeat(scenes.label_counts)[is_unknown]
        for region, label in zip(regions.tolist(), scenes.labels[is_unknown].tolist(), strict=True):
            for word in label_words(scenes.texts[label]):
                matches |= {(row, region) for row in rows_of.get((region_batch[region], base_word(word)), ())}
    return torch.tensor(sorted(matches), dtype=torch.int64).view(-1, 2).T


def relation_edges(scenes: PackedScenes, vocabulary: Vocabulary) -> Edges:
    types = np.array([vocabulary.relation_id(text) for text in scenes.texts], np.int64)[scenes.relations]
    attr = torch.from_numpy(scenes.edge_attr) if scenes.edge_attr.size else None
    return Edges(torch.from_numpy(scenes.edge_index), torch.from_numpy(types), attr)


def tally_scenes(images: FeatureSet, image_ids: Sequence[str]) -> tuple[Counter[str], Counter[str]]:
    """How often each word occurs in the images' labels, and how often each relation."""
    words: Counter[str] = Counter()
    relations: Counter[str] = Counter()
    step = max(1, len(image_ids) // MOST_FEATURE_IMAGES) if images.recipe.width else 1
    remaining = iter(image_ids[::step] if images.entry.scenes else ())
    while some := list(islice(remaining, IMAGES_AT_ONCE)):
        if scenes := images.read(some).scenes:
            counts = (
                np.bincount(each, minlength=len(scenes.texts)) for each in (scenes.labels, scenes.relations)
            )
            for text, as_label, as_relation in zip(
                scenes.texts, *map(np.ndarray.tolist, counts), strict=True
            ):
                words.update(dict.fromkeys(label_words(text), as_label))
                relations[relation_form(text)] += as_relation
    del relations[""]
    return +words, +relations
