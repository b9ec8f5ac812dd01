"""From a cache of scene graphs to batches, runs and answers."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import Encode, InputError, Predictor, VQABatch, VQADataset, evaluate, predict, train
from dcgcn_pyg.data.batching import Batcher
from dcgcn_pyg.data.graphs import with_image_graph
from dcgcn_pyg.data.table import QuestionTable
from dcgcn_pyg.data.vocabulary import Vocabulary
from tests.commands import VOCABULARY_MODELS, trained
from tests.generated_scenes import FURNITURE
from tests.preprocessing.commands import question_file, run
from tests.scene_corpus import build_scene_cache


def scene(thing="cup", under="desk"):
    names = thing, "book", "lamp", under, "shelf", "stool"
    colors = "red", "green", "blue", "yellow", "black", "white"
    objects = [{"name": name, "attributes": [color]} for name, color in zip(names, colors, strict=True)]
    relations = [[0, "on", 3], [1, "on", 4], [2, "on", 5], [3, "left of", 4], [4, "left of", 5]]
    return {"objects": objects, "relations": relations}


def test_our_batch_equals_pyg_s(scene_cache):
    fitted = Encode.fit(scene_cache, "train")
    encode = Encode(
        [word for word in fitted.words if word not in FURNITURE], fitted.answers, relations=["on"]
    )
    table, rows = QuestionTable.read(Cache(scene_cache).split("train"), 14), np.arange(32)[::-1]
    batcher = Batcher(
        table, Vocabulary(encode.words, encode.answers, ["on"]), image_graph="relations", targets=True
    )
    ours = batcher.assemble(rows, Cache(scene_cache).features("default").read(batcher.image_ids(rows)))
    (theirs,) = DataLoader(VQADataset(scene_cache, "train", transform=encode), batch_sampler=[rows.tolist()])
    theirs = with_image_graph(VQABatch.from_pyg(theirs), "relations")
    assert ours.unknown_matches.numel()
    assert ours.region_counts[:3].tolist() == [1, 1, 6]
    assert ours.region_edge_type.bincount().tolist() == [60, 90]
    for name in (
        "tokens",
        "labels",
        "label_region",
        "unknown_matches",
        "region_edges",
        "region_edge_type",
        "boxes",
    ):
        assert torch.equal(getattr(ours, name), getattr(theirs, name)), name


@pytest.mark.parametrize("model", VOCABULARY_MODELS)
def test_every_model_trains_on_labels_alone_and_answers_as_it_was_scored(scene_cache, tmp_path, model):
    graph = {"image_graph": "relations", "dependency_labels": True} if model == "dcgcn" else {}
    trained(scene_cache, tmp_path, model=model, epochs=1, **graph)
    predictor = Predictor.load(tmp_path)
    for row in predict(tmp_path, scene_cache)[-3:]:  # The last two are the odd scenes.
        (best,) = predictor.ask(
            scene_cache.parent / "scenes.jsonl", row["question"], top=1, image_id=row["image_id"]
        )
        assert best == (row["prediction"], pytest.approx(row["confidence"], abs=1e-5))


def test_guided_needs_the_relations_and_finds_and_gives_an_unseen_name(tmp_path):
    cache = build_scene_cache(tmp_path, 1000)
    recipe = {"model": "guided", "preset": "small", "steps": 1, "text_encoder": None}
    with_graph, without = (
        evaluate(train(cache, tmp_path / graph, image_graph=graph, holdout=0.2, **recipe), cache, "holdout")[
            "accuracy"
        ]
        for graph in ("relations", "none")
    )
    assert with_graph > 90
    assert without < 60
    predictor = Predictor.load(tmp_path / "relations")
    for under in ("desk", "table", "chair", "hammock", "pine crate"):
        assert predictor.ask(scene("teapot", under), "What is the teapot on?")[0].answer == under


def test_a_joined_run_takes_a_scene_and_its_features(tmp_path):
    boxes, cache = [[0, 0, 9, 9], [20, 0, 29, 9]], tmp_path / "cache"
    np.savez(tmp_path / "900.npz", features=np.eye(2, 3), boxes=boxes, width=29, height=9)
    graph = {"objects": [{"name": "cup", "box": box} for box in boxes], "relations": [[0, "by", 1, 0.5]]}
    (tmp_path / "900.json").write_text(json.dumps(graph))
    run(cache, "images", tmp_path / "900.npz")
    run(cache, "images", tmp_path / "900.json", "--join=default", "--features=joined")
    run(cache, "questions", question_file(tmp_path / "q.jsonl", {}, {"answer": "dog"}), "--split=train")
    trained(cache, tmp_path / "run", model="guided", features="joined")
    predictor, (row, _) = Predictor.load(tmp_path / "run"), predict(tmp_path / "run", cache, "train")
    best = predictor.ask(graph, "What is it?", join=tmp_path / "900.npz")[0]
    assert best.score == pytest.approx(row["confidence"], abs=1e-5)
    for alone in (graph, tmp_path / "900.npz"):
        with pytest.raises(InputError, match="--join"):
            predictor.ask(alone, "What is it?")


def test_an_ensemble_and_the_choices_take_a_label_that_was_never_an_answer(scene_cache, tmp_path):
    cache = shutil.copytree(scene_cache, tmp_path / "cache")
    trained(cache, tmp_path / "runs", "--seeds=0,1", model="guided", epochs=1, val="none")
    (tmp_path / "new.jsonl").write_text(json.dumps({"image_id": "new", **scene(under="Hammock")}))
    run(cache, "images", tmp_path / "new.jsonl")
    asked = {"image_id": "new", "question": "What is on?", "answer": "hammock", "choices": ["x", "hammock"]}
    run(cache, "questions", question_file(tmp_path / "q.jsonl", asked), "--split=new")
    report = evaluate(tmp_path / "runs", cache, "new", multiple_choice=True, ensemble=True)
    assert report["accuracy"] == 100
    assert "cautions" not in report
