"""What a model can do through its hooks, and a graph through its inputs and settings."""

import json

import pytest
import torch
from torch_geometric.data import Data

from dcgcn_pyg import (
    BUTD,
    Advice,
    Drawing,
    Encode,
    InputError,
    Outline,
    Predictor,
    Setup,
    VocabularyAxis,
    VQADataset,
    register_graph,
    register_model,
    train,
)
from tests.commands import weights

pytestmark = pytest.mark.usefixtures("forget_plugins")
TINY = {"hidden": 8, "answer_hidden": 8, "word_width": 4, "epochs": 1, "text_encoder": None}
SCENE = {"objects": [{"name": "cup", "box": [0, 0, 5, 5]}, {"name": "desk", "box": [0, 5, 9, 9]}]}


def stored(run, name):
    return json.loads((run / f"{name}.json").read_text())


def test_a_model_advises_auto_and_sets_itself_up_from_the_data(tiny_cache, tmp_path):
    @register_model("keen")
    class Keen(BUTD):
        def __init__(self, *sizes, common: int = 0, **settings):
            super().__init__(*sizes, **settings)
            self.register_buffer("images", torch.zeros(sizes[1]))
            self.register_buffer("my_answer_vectors", torch.full((2,), 7.0))

        @classmethod
        def advise_auto(cls, data, chosen):
            return Advice(priority=3, preset="small", settings={"optim.batch_size": data.images})

        @classmethod
        def set_up(cls, data):
            common = int((data.images_per_answer() > 1).sum())
            return Setup({"common": common}, ["zebu"], data.new_answers(["Yes", "perhaps", "Perhaps"]))

        def fill_weights(self, data):
            self.images.copy_(data.images_per_answer())

    run = train(tiny_cache, tmp_path, **TINY)
    config, lists = stored(run, "config"), stored(run, "vocabulary")
    samples = list(VQADataset(tiny_cache, "train"))
    images = [len({one.image_id for one in samples if each in one.answers}) for each in lists["answers"]]
    assert (config["model"]["name"], config["preset"]) == ("keen", "small")
    assert config["optim"]["batch_size"] == len({one.image_id for one in samples})
    assert config["model"]["common"] == sum(count > 1 for count in images) > 0
    assert (lists["words"][-1], lists["answers"][-1], "Yes" in lists["answers"]) == ("zebu", "Perhaps", False)
    assert weights(run)["images"].tolist() == images


def test_no_weight_is_filled_for_its_name(tiny_cache, tiny_encoders, tmp_path):
    @register_model("namesake")
    class Namesake(BUTD):
        def __init__(self, *sizes, **settings):
            super().__init__(*sizes, **settings)
            self.register_buffer("my_answer_vectors", torch.full((sizes[1], 32), 7.0))

    run = train(tiny_cache, tmp_path, model="namesake", **TINY | {"text_encoder": tiny_encoders / "bert"})
    assert (weights(run)["my_answer_vectors"] == 7).all()


def test_init_follows_the_axes_that_a_model_declares(tiny_cache, tmp_path):
    @register_model("offset")
    class Offset(BUTD):
        def __init__(self, *sizes, **settings):
            super().__init__(*sizes, **settings)
            for name in ("shifted", "fresh"):
                self.register_buffer(name, torch.zeros(2 + sizes[1]))

        def fill_weights(self, data):
            first = 100 if data.source else 0
            self.shifted.copy_(first + torch.arange(len(self.shifted)))
            self.fresh.copy_(self.shifted)

        def vocabulary_axes(self):
            return [
                VocabularyAxis("shifted", "answers", start=2),
                VocabularyAxis("fresh", "answers", start=2, keep="own"),
            ]

    for name, answers in (("old", "yes\nno\nred"), ("new", "red\nblue\nyes\nmauve")):
        (tmp_path / f"{name}.txt").write_text(answers)
    old = train(tiny_cache, tmp_path / "old", model="offset", answers=tmp_path / "old.txt", **TINY)
    new = weights(train(tiny_cache, tmp_path / "new", init=old, answers=tmp_path / "new.txt", epochs=1))
    assert new["shifted"].tolist() == [0, 1, 4, 103, 2, 105]
    assert new["fresh"].tolist() == list(range(100, 106))


def test_a_model_draws_its_own_figure(scene_cache, tmp_path):
    @register_model("artist")
    class Artist(BUTD):
        def own_figures(self, example):
            def plot(axes):
                axes.set_title(example.answers[0].answer)

            outlines = [Outline(0, "<mine>", "0.5"), Outline(1, is_reference=True)]
            return [Drawing("mine", "My <b>", "Read it so.", outlines, [(1, 0)], "A line", plot, ["pooling"])]

    run = train(scene_cache, tmp_path / "run", model="artist", **TINY)
    shown = Predictor.load(run).explain(SCENE | {"relations": [[0, "on", 1]]}, "What is the cup on?")
    assert shown.figure_names == ["overview", "answers", "scene", "mine"]
    (column,) = shown.figure("mine").axes
    assert {"My <b>", "<mine> 0.5", "A line"} <= {text.get_text() for text in column.texts}
    assert column.child_axes[0].get_title() == shown.answers[0].answer
    shown.save(tmp_path / "page.html")
    assert "<h2>My &lt;b&gt;</h2>" in (tmp_path / "page.html").read_text()


def test_a_graph_gets_features_and_settings_which_the_run_keeps(tiny_cache, tmp_path):
    calls = []

    @register_graph("alike")
    def alike(features, *, neighbours: int = 8):
        calls.append((features, neighbours))
        nearest = (features @ features.T).topk(min(neighbours, len(features))).indices
        targets = torch.arange(len(features)).repeat_interleave(nearest.size(1))
        return Data(edge_index=torch.stack([nearest.flatten(), targets]))

    settings = TINY | {"model": "butd", "image_graph": "alike"}
    run = train(tiny_cache, tmp_path / "run", **settings, **{"graph.neighbours": "2"})
    assert stored(run, "config")["graph"] == {"neighbours": 2}
    assert {neighbours for _, neighbours in calls} == {2}

    dataset = VQADataset(tiny_cache, "val", transform=Encode(**stored(run, "vocabulary")))
    batch = Predictor.load(run).model.prepare_batch(dataset[0])
    assert batch.region_edges.size(1) == 2 * len(batch.boxes)
    torch.testing.assert_close(calls[-1][0], dataset[0]["region"].x)

    train(tiny_cache, run, resume=True, epochs=2, **{"graph.neighbours": "2"})
    assert stored(train(tiny_cache, tmp_path / "on", init=run, epochs=1), "config")["graph"] == {
        "neighbours": 2
    }
    for wrong, message in [
        ({"out": run, "resume": True, "graph.neighbours": 3}, "was started with graph.neighbours = 2, not 3"),
        ({"graph.neighbors": 3}, "has no setting graph.neighbors. Choose from graph.neighbours"),
        ({"graph.neighbours": "many"}, "graph.neighbours cannot have this value"),
        ({"image_graph": "spatial", "graph.neighbours": 3}, "graph 'spatial': has no setting"),
    ]:
        with pytest.raises(InputError, match=message):
            train(tiny_cache, **settings | {"out": tmp_path / "wrong"} | wrong)


def test_a_graph_gets_labels_by_name_and_boxes_under_any_name(scene_cache, tmp_path):
    calls = []

    @register_graph("named")
    def named(corners, size, labels, words):
        calls.append((corners.tolist(), size, labels, words))
        return Data(edge_index=torch.zeros(2, 0, dtype=torch.int64))

    run = train(scene_cache, tmp_path, model="butd", image_graph="named", **TINY)
    objects = [SCENE["objects"][0] | {"attributes": ["red", "tall"]}, SCENE["objects"][1]]
    Predictor.load(run).ask({"objects": objects, "width": 10, "height": 9}, "What is red?")
    labels = [("cup", "red", "tall"), ("desk",)]
    assert calls[-1] == ([[0, 0, 5, 5], [0, 5, 9, 9]], (10, 9), labels, ["what", "is", "red"])
