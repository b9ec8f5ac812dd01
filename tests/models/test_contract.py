"""What a researcher's model can know and do."""

import json
import pickle
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import dcgcn_pyg
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import Encode, Predictor, VQABatch, VQADataset, add_questions, register_graph, register_model
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.graphs import with_image_graph
from dcgcn_pyg.data.static_shapes import StaticShapes
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary, relation_form
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.training.settings import Override, new_config
from tests.commands import VOCABULARY_MODELS, trained
from tests.tiny_corpus import WIDTH

ROWS = [
    {"question_id": "a", "image_id": 1, "question": "Is the Zebu red?", "answer": "no", "level": 2},
    {"question_id": "b", "image_id": 1, "question": "Why?", "answer": "no"},
    {"question_id": "c", "image_id": 2, "question": "Who?", "answer": "I", "question_type": "w", "of": [1]},
]
FIELDS = [{"level": "2"}, {}, {"question_type": "w", "of": "[1]"}]


def batch_of(cache, split, rows, **options):
    encode, opened = Encode.fit(cache, "train"), Cache(cache)
    vocabulary = Vocabulary(encode.words, encode.answers, encode.relations)
    batcher, rows = (
        Batcher(QuestionTable.read(opened.split(split), 14), vocabulary, **options),
        np.array(rows),
    )
    return batcher.assemble(rows, opened.features("default").read(batcher.image_ids(rows)))


def test_a_batch_knows_its_questions(own_cache):
    add_questions(own_cache, ROWS, split="own")
    samples = VQADataset(own_cache, "own", transform=Encode.fit(own_cache, "train"))
    ours, pyg = batch_of(own_cache, "own", [0, 1, 2]), VQABatch.from_pyg(next(iter(DataLoader(samples, 3))))
    for batch in (ours.to("cpu"), pyg, pickle.loads(pickle.dumps(pyg))):
        assert (batch.question_ids, batch.fields) == (["a", "b", "c"], FIELDS)
        assert batch.texts == [row["question"] for row in ROWS]
        assert batch.word_texts == ["is", "the", "zebu", "red", "why", "who"]
    alone = VQABatch.from_pyg(samples[2])
    assert (alone.question_ids, alone.fields, alone.word_texts) == (["c"], FIELDS[2:], ["who"])
    padded = StaticShapes([ours], 3, 14).padded(ours)
    assert (padded.question_ids, len(padded.word_texts)) == (["a", "b", "c", "c"], len(padded.tokens))


def test_a_predictor_s_model_knows_them_too(tiny_run, tmp_path):
    predictor, seen = Predictor.load(tiny_run("butd")), []
    predictor.model.register_forward_pre_hook(lambda _, given: seen.extend(given))
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, ROWS[:2])))
    np.savez(tmp_path / "1.npz", features=np.eye(1, WIDTH), boxes=[[0, 0, 9, 9]], width=9, height=9)
    predictor.ask_file(tmp_path / "new.jsonl")
    predictor.ask(tmp_path / "1.npz", "How many?")
    assert [(batch.question_ids, batch.texts, batch.fields) for batch in seen] == [
        (["a", "b"], ["Is the Zebu red?", "Why?"], FIELDS[:2]),
        ([0], ["How many?"], [{}]),
    ]


def test_a_table_gives_back_what_it_compressed():
    tree = {"words": ("a",), "heads": (-1,), "relations": ("root",)}
    records = [QuestionRecord(n, "1", f"{n} 个?", extra_fields={"n": str(n)}, **tree) for n in range(100)]
    order = np.random.default_rng(0).permutation(100)
    table, rows = QuestionTable.read(records, 14).take(order), np.arange(100)
    table.column(rows, "fields")[0].clear()
    assert table.column(rows, "texts") == [f"{n} 个?" for n in order]
    assert table.column(rows, "fields") == [{"n": str(n)} for n in order]


def test_a_graph_may_ask_for_the_words(tiny_cache, tmp_path, forget_plugins):
    @register_graph("loops")
    def loops(boxes, image_size, *, words):
        edges = torch.arange(len(boxes)).repeat(2, 1)
        return Data(edge_index=edges, edge_attr=torch.full((len(boxes),), words.count("the")))

    shared = batch_of(tiny_cache, "train", [0, 2], image_graph="loops", share_images=True)
    samples = VQADataset(tiny_cache, "train", transform=Encode.fit(tiny_cache, "train"))[[0, 2]]
    pyg = with_image_graph(VQABatch.from_pyg(next(iter(DataLoader(samples, 2)))), "loops")
    for batch in (shared, pyg):
        assert batch.region_edge_attr.flatten().tolist() == [1, 1, 0, 0]
    trained(tiny_cache, tmp_path, image_graph="loops", epochs=1)
    assert Predictor.load(tmp_path).ask((np.eye(1, WIDTH), [[0, 0, 9, 9]]), "How many?")


@pytest.mark.parametrize("name", MODELS.built_in)
def test_our_models_are_public_and_pass_on_their_settings(name, forget_plugins):
    ours = model_class(name)
    assert getattr(dcgcn_pyg, ours.__name__) is ours

    @register_model("child")
    class Child(ours):
        def __init__(self, *sizes, extra: int = 3, **settings):
            super().__init__(*sizes, **settings)

    parent, child = (
        new_config([Override("model", each, ""), Override("preset", "small", "")]) for each in (name, "child")
    )
    assert child.model == parent.model | {"name": "child", "extra": 3}
    assert (child.optim, child.data) == (parent.optim, parent.data)
    shapes = [
        {key: value.shape for key, value in build_model(each.model, 5, 4, 3).state_dict().items()}
        for each in (parent, child)
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("corpus", ["tiny_cache", "scene_cache"])
@pytest.mark.parametrize("name", [*VOCABULARY_MODELS, "lcgn"])
def test_question_only_hides_the_whole_image(request, corpus, name, plugin_models):
    """One question meets every image: they differ in features, boxes, counts, labels and relations."""
    cache = request.getfixturevalue(corpus)
    encode, opened = Encode.fit(cache, "train"), Cache(cache)
    images, graph = opened.features("default"), "relations" if corpus == "scene_cache" else "spatial"
    table = QuestionTable.read(opened.split("train"), 14)
    vocabulary = Vocabulary(encode.words, encode.answers, encode.relations)
    batcher, ids = Batcher(table, vocabulary, image_graph=graph), list(images.store_of)
    batch = batcher.assemble(np.zeros(len(ids), int), images.read(ids))
    batch = replace(batch, image_sizes=batch.image_sizes + torch.arange(len(ids))[:, None])
    settings = {"name": name, "hidden": 16, "word_width": 4, "image_graph": graph}
    settings |= {"num_relations": 12} if name in ("dcgcn", "guided", "guided_exact") else {}
    sizes = len(encode.words), len(encode.answers), images.recipe.width
    for is_blind in (False, True):
        model = build_model(settings | {"question_only": is_blind}, *sizes).double().eval()
        model.use_vocabulary(vocabulary)
        logits = model(batch)
        assert bool((logits - logits[0]).abs().max() < 1e-12) == is_blind
    if not model.takes_static_shapes:
        return
    padded = StaticShapes([batch], len(ids), 14).padded(model.prepare_batch(batch))
    assert padded.static or model.reads_pairs
    torch.testing.assert_close(model(padded)[: len(ids)], logits)


def test_a_plug_in_trains_and_explains_without_the_image(tiny_cache, tmp_path, plugin_models):
    trained(tiny_cache, tmp_path, model="lcgn", question_only=True, rounds=1, epochs=1)
    assert json.loads((tmp_path / "config.json").read_text())["model"]["question_only"] is True
    predictor, boxes = Predictor.load(tmp_path), [[0, 0, 9, 9], [5, 5, 20, 20]]
    shown = predictor.explain((np.eye(2, WIDTH), boxes), "How many?")
    assert shown.answers == predictor.ask((np.ones((1, WIDTH)), boxes[1:]), "How many?")
    assert [(one.part, one.columns) for one in shown.attention] == [("command", "words")]


def test_a_relation_has_one_name_in_every_unicode_form():
    composed, decomposed = (normalize(form, "près de") for form in ("NFC", "NFD"))
    assert relation_form(normalize("NFD", "Près_\u200bde")) == composed
    for known in (composed, decomposed):
        vocabulary = Vocabulary([], [], ["on", known])
        assert list(map(vocabulary.relation_id, (composed, decomposed, "pres de"))) == [2, 2, 0]
    released = Vocabulary([], [], [decomposed, composed])
    assert list(map(released.relation_id, (composed, decomposed))) == [2, 1]
