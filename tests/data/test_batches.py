"""PyG's samples hold what the files did, and our batches equal PyG's."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.loader import DataLoader

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.memos import question_hash
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_pyg import Encode, VQADataset, image_graph, question_graph
from dcgcn_pyg.data import loader as loader_module
from dcgcn_pyg.data.batch import DEPENDS, OVERLAPS, VQABatch
from dcgcn_pyg.data.batching import Batcher, rows_by_image
from dcgcn_pyg.data.loader import Loader
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from tests.tiny_corpus import LONG, WIDTH

CPU = torch.device("cpu")
ROW_SETS = np.array_split(np.random.default_rng(0).permutation(33), 9)


def batcher_for(cache, encode, iou_threshold=0.0, training=True):
    table = QuestionTable.read(Cache(cache).split("train"), encode.max_words)
    vocabulary = Vocabulary(encode.words, encode.answers)
    return Batcher(
        table, vocabulary, iou_threshold=iou_threshold, targets=training, share_images=not training
    )


def edge_set(edge_index):
    return sorted(map(tuple, edge_index.t().tolist()))


def test_a_sample(tiny_cache):
    dataset = VQADataset(tiny_cache, "train")
    sample = dataset[13]
    assert (len(dataset), dataset.feature_width) == (33, WIDTH)
    assert (sample.question_id, sample.image_id, sample.image_size) == (51, "5", (100, 100))
    assert (sample.question, sample.answers) == (LONG, ["no"] * 10)
    assert (sample["region"].x.shape, sample["region"].x.dtype) == ((6, WIDTH), torch.float32)
    assert torch.equal(sample[OVERLAPS].edge_index, image_graph(sample["region"].box).edge_index)
    graph = question_graph(LONG)
    assert (sample["word"].words, sample["word"].num_nodes) == (graph.words, 21)
    assert torch.equal(sample[DEPENDS].edge_index, graph.edge_index)


def test_a_batch_has_the_fields_of_its_samples(tiny_cache):
    samples = VQADataset(tiny_cache, "train", transform=Encode.fit(tiny_cache, "train", max_words=99))[[0, 4]]
    batch = VQABatch.from_pyg(next(iter(DataLoader(samples, 2))))
    assert (batch.num_questions, batch.image_sizes.tolist()) == (2, [[100, 100]] * 2)
    assert (batch.word_batch.tolist(), batch.region_batch.tolist()) == ([0] * 5 + [1] * 21, [0, 0, 1, 1, 1])
    labels = [VQABatch.WORD_EDGE_TYPES[id] for id in batch.word_edge_type]
    assert labels == samples[0][DEPENDS].relations + samples[1][DEPENDS].relations
    assert "nmod:poss" in labels
    assert batch.region_edge_type is batch.region_edge_attr is batch.labels is batch.label_region is None


def test_encode_cuts_to_one_tree_and_gives_soft_targets(tiny_cache):
    encode = Encode(["<unknown>", "man", "is"], ["3", "2", "4"], max_words=4)
    dataset = VQADataset(tiny_cache, "train", transform=encode)
    assert dataset[1]["word"].token.tolist() == [2, 0, 1, 0]
    assert dataset[1][DEPENDS].edge_index.size(1) == 6
    assert dataset[2].target[0].tolist() == pytest.approx([0.6, 1, 0])


@pytest.mark.parametrize(
    ("workers", "start_method", "headroom"),
    [(0, "fork", 1.5), (0, "fork", 0.01), (2, "fork", 0.7), (1, "spawn", 1.5)],
)
def test_our_batches_equal_those_of_pyg_s_loader(tiny_cache, monkeypatch, workers, start_method, headroom):
    monkeypatch.setattr(loader_module, "SLOT_HEADROOM", headroom)
    encode = Encode.fit(tiny_cache, "train", max_words=9, max_answers=4)
    batcher = batcher_for(tiny_cache, encode)
    theirs = DataLoader(VQADataset(tiny_cache, "train", transform=encode), batch_sampler=ROW_SETS)
    with Loader(Cache(tiny_cache).features("default"), 4, CPU, workers, start_method) as loader:
        next(loader.batches(batcher, ROW_SETS[::-1]))  # An abandoned pass must not disturb the next.
        for ours, batch in zip(loader.batches(batcher, ROW_SETS), theirs, strict=True):
            assert ours.features.dtype == torch.float16
            ours, expected = dict(vars(ours)), vars(VQABatch.from_pyg(batch))
            own, theirs = ours.pop("read_column"), expected.pop("read_column")
            for name in ("question_ids", "texts", "fields", "word_texts"):
                assert own(name) == theirs(name)
            assert ours.pop("image_graph") == expected.pop("image_graph")
            torch.testing.assert_close(ours, expected, rtol=0, atol=0, check_dtype=False)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_pyg_s_workers_after_the_parent_has_read_two_splits(tiny_cache, start_method):
    train, val = VQADataset(tiny_cache, "train"), VQADataset(tiny_cache, "val")
    expected = torch.cat([sample["region"].x for sample in val])
    assert train[0].image_id == "1"
    loader = DataLoader(val, batch_size=4, num_workers=1, multiprocessing_context=start_method)
    assert torch.equal(torch.cat([batch["region"].x for batch in loader]), expected)


def test_a_higher_iou_threshold_needs_no_new_cache(tiny_cache):
    batcher, sample = (
        batcher_for(tiny_cache, Encode.fit(tiny_cache, "train"), 0.1),
        VQADataset(tiny_cache, "train")[15],
    )
    with Loader(Cache(tiny_cache).features("default"), 1, CPU) as loader:
        (batch,) = loader.batches(batcher, [np.array([15])])
    assert edge_set(batch.region_edges) == edge_set(image_graph(sample["region"].box, 0.1).edge_index)
    assert 0 < batch.region_edges.size(1) < sample[OVERLAPS].num_edges


def test_in_evaluation_an_image_comes_once(tiny_cache):
    batcher = batcher_for(tiny_cache, Encode.fit(tiny_cache, "train"), training=False)
    with Loader(Cache(tiny_cache).features("default"), 4, CPU) as loader:
        (batch,) = loader.batches(batcher, [np.array([4, 0, 3, 1])])
    assert (batch.region_counts.tolist(), batch.image_of_question.tolist()) == ([2, 3], [1, 0, 1, 0])


def test_a_dropped_relation_drops_its_words(tiny_cache):
    table = QuestionTable.read(Cache(tiny_cache).split("train"), 14, ["det", "cop"]).take(np.array([0]))
    assert table.texts[table.words.flat()].tolist() == ["color", "shirt"]


def test_samples_without_tokens_name_the_transform(tiny_cache):
    with pytest.raises(ValueError, match="Encode"):
        VQABatch.from_pyg(VQADataset(tiny_cache, "train")[0])


@given(images=st.lists(st.integers(1, 6), min_size=1, max_size=40), size=st.integers(1, 12))
def test_evaluation_splits_an_image_s_questions_only_where_they_fill_a_batch(images, size):
    images = np.array(images)
    batches = rows_by_image(images, size)
    assert sorted(np.concatenate(batches)) == list(range(len(images)))
    assert max(map(len, batches)) <= size
    for image in set(images):
        assert sum(image in images[rows] for rows in batches) == math.ceil((images == image).sum() / size)


def test_encode_reads_whole_questions(tiny_cache):
    fitted = Encode.fit(tiny_cache, "train")
    for encode in (fitted, Encode(fitted.words, fitted.answers)):
        tokens = VQADataset(tiny_cache, "train", transform=encode)[13]["word"].token
        assert [encode.words[token] for token in tokens][-1] == question_graph(LONG).words[-1]


def test_a_grounding_keeps_to_its_words_among_signs(tiny_cache):
    tree = {"words": ("cat", "dog"), "heads": (-1, 0), "relations": ("root", "conj")}
    table = QuestionTable.read([QuestionRecord(0, "1", text, **tree) for text in ("cat / dog", "cat dog")], 9)
    batcher, rows = Batcher(table, Vocabulary(["<unknown>"], ["cat"]), grounding=True), np.arange(2)
    stored = Grounding(np.array([[1.0], [2.0]]), np.zeros(1), np.array([[1], [0]]), np.zeros((1, 3)))
    batch = batcher.assemble(rows, Cache(tiny_cache).features("default").read(["1", "1"]), [stored] * 2)
    assert batch.word_texts == ["cat", "/", "dog", "cat", "dog"]
    assert batch.grounding.states.flatten().tolist() == [1, 0, 2, 1, 2]
    assert batch.grounding.match_edges[0].tolist() == [2, 4]
    assert batcher.asked(rows)[0] == ("1", question_hash("cat / dog", tree["words"]))
