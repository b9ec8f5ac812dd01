"""A researcher's own models, layers and graphs."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv

from dcgcn_preprocess.base import plugins
from dcgcn_pyg import (
    DCGCN,
    Encode,
    InputError,
    Predictor,
    VQADataset,
    evaluate,
    register_conv,
    register_graph,
    register_model,
    train,
)
from dcgcn_pyg.cli import ask
from dcgcn_pyg.cli.train import main
from dcgcn_pyg.runs.folder import Run
from tests.commands import TINY_DCGCN, call, logged, scored, trained, try_scoring, try_training, weights
from tests.own_parts import AWKWARD_RUN, Plain
from tests.preprocessing.commands import error_of
from tests.tiny_corpus import WIDTH

pytestmark = pytest.mark.usefixtures("forget_plugins")
REGIONS = np.eye(3, WIDTH), [[0, 0, 20, 20], [10, 5, 30, 20], [40, 40, 50, 50]]
PLUGIN = """
from dcgcn_pyg import register_model
from tests.own_parts import Plain

@register_model("mine")
class Mine(Plain):
    def forward(self, batch):
        return {}
"""


def plugin_file(folder, returned="super().forward(batch)", name="mine.py"):
    (folder / name).write_text(PLUGIN.format(returned))
    return folder / name


def try_plugin(cache, out, plugin, *flags):
    return call(
        main, ["--cache", cache, "--out", out, "--plugin", plugin, "--model=mine", "--epochs=1", *flags]
    )


def stop(epoch):
    raise StopIteration


def config_of(run):
    return json.loads((run / "config.json").read_text())


def test_a_model_in_one_file_trains_resumes_scores_and_answers(tiny_cache, tmp_path, forget_plugins):
    plugin, run = plugin_file(tmp_path), tmp_path / "run"
    flags = "--preset=small", "--set=hidden=32", "--set=lr=0.02", "--set=batch_size=8", "--resume"
    scoring = run, "--cache", tiny_cache, "--split", "val"
    asking = run, tiny_cache.parent / "regions.tsv", "--image=13", "What color is the shirt?", "--json"
    for epochs in (2, 15):
        outcome = try_plugin(tiny_cache, run, plugin, *flags, f"--epochs={epochs}")
        assert outcome.status == 0, outcome.messages
        forget_plugins()
    assert config_of(run)["model"] == {"name": "mine", "hidden": 32}
    assert not [path for path in run.iterdir() if b"mine.py" in path.read_bytes()]
    for outcome in (
        try_scoring(*scoring),
        call(ask.main, asking),
        try_training(tiny_cache, run, "--resume", model="mine"),
    ):
        assert "model 'mine': there is no such model" in error_of(outcome)
        assert "--plugin" in error_of(outcome)

    assert scored(*scoring, "--plugin", plugin, "--report", tmp_path / "report.html")["accuracy"] > 90
    forget_plugins()
    answer = call(
        ask.main, [*asking, "--plugin", plugin, "--plugin", plugin, "--explain", tmp_path / "why.html"]
    )
    assert json.loads(answer.output)["answers"][0]["answer"] == "green"


@pytest.mark.parametrize("plugin", ["mine", "mine.py", "json.py", "my model.py"])
def test_a_plug_in_is_a_module_or_a_file_of_any_name(tiny_cache, tmp_path, monkeypatch, plugin):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "beside.py").write_text("FACTOR = 2")
    plugin_file(tmp_path, "super().forward(batch) * __import__('beside').FACTOR", f"{Path(plugin).stem}.py")
    assert try_plugin(tiny_cache, "run", plugin).status == 0
    assert sys.modules["json"] is json


def test_an_installed_plug_in_needs_no_flag(tiny_cache, tmp_path, monkeypatch):
    plugin_file(tmp_path)
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[dcgcn_pyg.plugins]\nmine = mine\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins._load_installed.cache_clear()
    assert len(logged(train(tiny_cache, tmp_path / "run", model="mine", epochs=1))) == 1


@pytest.mark.parametrize(
    ("returned", "flags", "message"),
    [
        ("super().forward(batch).T", [], "model 'mine': forward returned shape [6, 33]"),
        ("super().forward(batch), 0", [], "model 'mine': forward returned a tuple"),
        ("0", ["--set=hiden=8"], "hiden is not a setting of mine. Did you mean model.hidden?"),
        ("0", ["--set=hidden=wide"], "model.hidden cannot have this value"),
        (
            "0",
            ["--set=prior_bias=true"],
            "does not support optim.prior_bias. Make its last layer self.classifier",
        ),
        ("0", ["--set=learned_mixin=true"], "does not support optim.learned_mixin. Make its last layer"),
        ("0", ["--glove=glove.txt"], "does not support data.glove. Give it a keyword word_width"),
        ("0", ["--set=text_encoder=any"], "does not support data.text_encoder"),
        ("0", ["--model=scaled"], "model.temperature has no default"),
        ("0", ["--model=awkward", "--set=lr=1"], "could be optim.lr or model.lr"),
        ("0", ["--plugin=absent.py"], "--plugin absent.py: there is no such Python file"),
        ("0", ["--plugin=absent.module"], "there is no such module"),
    ],
)
def test_a_fault_names_its_part(tiny_cache, tmp_path, returned, flags, message):
    assert message in error_of(
        try_plugin(tiny_cache, tmp_path / "run", plugin_file(tmp_path, returned), *flags)
    )


@pytest.mark.parametrize(
    ("returned", "error"),
    [
        ("open('absent')", FileNotFoundError),
        ("int('x')", ValueError),
        ("0\nimport absent", ModuleNotFoundError),
    ],
)
def test_an_exception_in_their_code_keeps_its_traceback(tiny_cache, tmp_path, returned, error):
    with pytest.raises(error) as caught:
        try_plugin(tiny_cache, tmp_path / "run", plugin_file(tmp_path, returned))
    assert caught.traceback[-1].path.name == "mine.py"


def test_a_loss_for_the_whole_batch_is_refused(tiny_cache, tmp_path):
    register_model("mean")(type("Mean", (Plain,), {"losses": lambda self, logits, target: logits.mean()}))
    with pytest.raises(InputError, match=r"Mean.losses: returned shape \[\]"):
        train(tiny_cache, tmp_path, model="mean")


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: register_model("ban")(Plain), "built in"),
        (lambda: register_graph("pruned")(stop), "built in"),
        (lambda: register_conv("my-gat")(stop), "my_gat already has that name"),
        (lambda: register_model("linear")(torch.nn.Linear), "is not a VQAModel"),
        (lambda: register_model(Plain), "needs a name"),
    ],
)
def test_a_wrong_registration_is_refused(register, message):
    with pytest.raises(InputError, match=message):
        register()


def test_a_notebook_may_register_a_name_again(tiny_cache, tmp_path):
    for returned in ("0", "super().forward(batch)"):
        exec(PLUGIN.format(returned), {"__name__": "__main__"})
    assert logged(train(tiny_cache, tmp_path, model="mine", epochs=1))


@pytest.mark.parametrize("preset", ["paper", "small", "plus"])
def test_any_preset_s_recipe_serves_without_what_the_model_lacks(tiny_cache, tmp_path, preset):
    config = config_of(train(tiny_cache, tmp_path, model="plain", preset=preset, epochs=1))
    assert (config["optim"]["prior_bias"], config["data"]["text_encoder"]) == (False, None)
    assert config["data"]["standardize"] == (config["optim"]["lr"] == 1e-3) == (preset != "paper")
    assert weights(tmp_path)["feature_mean"].any() == (preset != "paper")


def test_keywords_of_every_kind_are_settings(tiny_cache, tmp_path):
    pairs = "model=awkward preset=deep epochs=1 word_width=4 aggr=max model.lr=2 table=a.txt anything=0.5"
    assert (
        call(
            main, ["--cache", tiny_cache, "--out", tmp_path, *(f"--set={pair}" for pair in pairs.split())]
        ).status
        == 0
    )
    assert Run.open(tmp_path).best_model()[0].given == (4, (8, 8, 8), "max", 2.0, Path("a.txt"), 0.5)
    assert config_of(tmp_path)["optim"]["lr"] == 0.5


@pytest.mark.parametrize("extra", [{}, {"workers": 1}, {"learned_mixin": True}], ids=str)
def test_tied_unused_and_lazy_weights_resume_exactly(tiny_cache, tmp_path, extra):
    whole = train(tiny_cache, tmp_path / "whole", **AWKWARD_RUN, **extra | {"workers": 0})
    cut = train(
        tiny_cache, tmp_path / "cut", **AWKWARD_RUN, **extra | {"start_method": "fork"}, callbacks=[stop]
    )
    train(tiny_cache, cut, resume=True)
    assert logged(cut) == logged(whole)
    torch.testing.assert_close(weights(cut, "state"), weights(whole, "state"), rtol=0, atol=0)
    model = Run.open(cut).best_model()[0]
    assert model.first.weight is model.second.weight
    assert evaluate(cut, tiny_cache)["accuracy"] == max(logged(cut, "val_accuracy"))


def test_fine_tuning_finds_the_words_and_answers_in_any_model(tiny_cache, tmp_path):
    first = train(tiny_cache, tmp_path / "first", model="plain", epochs=1)
    (tmp_path / "answers.json").write_text('["zebra", "blue"]')
    second = train(
        tiny_cache,
        tmp_path / "second",
        init=first,
        train="val",
        val="none",
        max_words=3,
        answers=tmp_path / "answers.json",
        lr=1e-20,
        epochs=1,
    )
    (old, was), (new, now) = ((weights(run), Run.open(run).vocabulary) for run in (first, second))
    assert now.words != was.words
    torch.testing.assert_close(
        new["words.weight"][[*map(now.words.index, was.words), -1]], old["words.weight"]
    )
    torch.testing.assert_close(new["out.weight"][1], old["out.weight"][was.answers.index("blue")])


def test_a_subclass_and_a_registered_layer_take_the_place_of_ours(tiny_cache, tmp_path):
    trained(tiny_cache, tmp_path / "ours")
    trained(tiny_cache, tmp_path / "own", model="scaled", temperature=1, **TINY_DCGCN)
    assert logged(tmp_path / "own") == pytest.approx(logged(tmp_path / "ours"), rel=1e-5)


@pytest.mark.parametrize("conv", ["my-gat", "dcgcn", "gine"])
def test_a_graph_s_edge_features_reach_the_layer(tiny_cache, tmp_path, conv):
    trained(tiny_cache, tmp_path, conv=conv, image_graph="offsets")
    assert config_of(tmp_path)["model"]["edge_attr_width"] == 2
    predictor = Predictor.load(tmp_path)
    assert predictor.ask((REGIONS[0][:1], REGIONS[1][:1]), "How many?")
    drawn = [
        one.edge_index
        for one in predictor.explain(REGIONS, "How many?").attention
        if one[:3] == ("graph", "1", "regions")
    ]
    edges = [{pair for pair in zip(*each.tolist(), strict=True) if pair[0] != pair[1]} for each in drawn]
    assert edges == [{(0, 1), (0, 2), (1, 2)}] * (conv != "gine")
    assert predictor.ask((*REGIONS, (50, 50)), "How many?") != predictor.ask(
        (*REGIONS, (500, 500)), "How many?"
    )


def test_any_model_gets_the_chosen_graph_from_either_loader(tiny_cache, tmp_path):
    batches = []

    @register_model("spy")
    class Spy(Plain):
        def forward(self, batch):
            source, target = batch.region_edges
            assert torch.equal(batch.region_batch[source], batch.region_batch[target])
            assert target.diff().min() >= 0
            assert len(source) == sum(count * (count - 1) // 2 for count in batch.region_batch.bincount())
            torch.testing.assert_close(
                batch.region_edge_attr, (batch.boxes[target] - batch.boxes[source])[:, :2] / 100
            )
            assert torch.equal(batch.region_edge_type, (batch.region_edge_attr[:, 1] > 0).long())
            batches.append((batch.num_questions, len(batch.image_sizes)))
            return super().forward(batch)

    run = Run.open(train(tiny_cache, tmp_path, model="spy", image_graph="offsets", epochs=1))
    dataset = VQADataset(tiny_cache, "train", transform=Encode(run.vocabulary.words, run.vocabulary.answers))
    run.best_model()[0](next(iter(DataLoader(dataset, 20))))
    # Training, validation, calibration, and PyG's loader.
    assert batches == [(33, 33), (15, 15), (15, 15), (20, 20)]


def test_a_model_built_by_hand_is_told_the_width_of_its_edges(tiny_cache):
    sample = VQADataset(tiny_cache, "train", transform=Encode.fit(tiny_cache, "train"))[6]
    assert DCGCN(99, 5, WIDTH, hidden=8, image_graph="offsets", edge_attr_width=2)(sample).shape == (1, 5)
    with pytest.raises(InputError, match="edge_attr is 2 wide, but the model's edge_attr_width is 0"):
        DCGCN(99, 5, WIDTH, hidden=8, image_graph="offsets")(sample)


LOOP = torch.zeros(2, 1, dtype=torch.long)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda n: Data(edge_index=LOOP + n), "out of range for"),
        (lambda n: Data(edge_index=LOOP - 1), "holds -1"),
        (lambda n: Data(edge_index=LOOP.T), "edge_index is torch.int64 [1, 2]"),
        (lambda n: Data(edge_index=LOOP.float()), "edge_index is torch.float32"),
        (lambda n: LOOP, "has no edge_index"),
        (lambda n: Data(edge_index=LOOP, edge_attr=torch.ones(2)), "edge_attr is torch.float32 [2]"),
        (lambda n: Data(edge_index=LOOP, edge_attr=torch.ones(1, n)), "differs in width"),
        (lambda n: Data(edge_index=LOOP, edge_attr=torch.zeros(1).log()), "NaN or infinity"),
        (lambda n: Data(edge_index=LOOP, edge_type=torch.ones(1)), "edge_type is torch.float32"),
    ],
)
def test_a_wrong_graph_is_named(tiny_cache, tmp_path, graph, message):
    register_graph("wrong")(lambda boxes, size: graph(len(boxes)))
    error = error_of(try_training(tiny_cache, tmp_path, image_graph="wrong"))
    assert error.startswith("error: graph 'wrong'")
    assert message in error


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda width, _: GCNConv(width, 3), "returned shape"),
        (lambda *_: None, "returned a NoneType"),
    ],
)
def test_a_wrong_layer_is_named(tiny_cache, tmp_path, make, message):
    register_conv("wrong")(make)
    error = error_of(try_training(tiny_cache, tmp_path, conv="wrong"))
    assert error.startswith("error: conv 'wrong'")
    assert message in error


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("name", "os.path", "model 'os.path': there is no such model"),
        ("conv", "gone", "conv 'gone': there is no such conv"),
        ("image_graph", "gone", "graph 'gone': there is no such graph"),
        ("depth", 3, "has no setting depth"),
    ],
)
def test_a_run_whose_part_is_missing_names_it(tiny_cache, tiny_run, tmp_path, key, value, message):
    run, config = shutil.copytree(tiny_run("dcgcn"), tmp_path / "run"), config_of(tiny_run("dcgcn"))
    config["model"][key] = value
    (run / "config.json").write_text(json.dumps(config))
    assert message in error_of(try_scoring(run, "--cache", tiny_cache, "--split", "val"))


def test_word_vectors_set_the_width_of_a_model_that_opts_in(tiny_cache, tmp_path):
    @register_model("fixed")
    class Fixed(Plain):
        embedding = property(lambda self: self.words)

    (glove := tmp_path / "glove.txt").write_text("shirt 1 2 3\n")
    for model, settings, name in (("awkward", {}, "embedding"), ("fixed", {"hidden": 3}, "words")):
        run = train(
            tiny_cache,
            tmp_path / model,
            model=model,
            glove=glove,
            epochs=1,
            **settings,
            **{"optim.lr": 1e-20},
        )
        assert weights(run)[f"{name}.weight"][Run.open(run).vocabulary.word_id("shirt")].tolist() == [1, 2, 3]
    with pytest.raises(InputError, match=r"word vectors of width 3\. Give it a keyword word_width"):
        train(tiny_cache, tmp_path / "wide", model="fixed", glove=glove)


def test_a_graph_that_our_model_would_ignore_gets_a_warning(tiny_cache, tmp_path):
    assert "regat reads no image graph" in trained(
        tiny_cache, tmp_path, model="regat", image_graph="rightwards", epochs=1
    )
