"""The first release's commands, public names and runs keep working, with the same answers.

`released.json` holds what the functions in `OBSERVED` returned at commit 1b53195. Never record it again.
"""

import inspect
import json
import re
import shutil
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch_geometric.loader import DataLoader

import dcgcn_pyg
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg.cli import ask, evaluate, preprocess, train
from tests.commands import call, logged, scored

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
CACHE = FIXTURES / "cache"
REGIONS = np.eye(3, 8) * 2 - 0.5, [[0, 0, 20, 20], [10, 0, 30, 20], [40, 40, 50, 50]]
QUESTION = "What color is the ball?"
RESUMABLE = ["dcgcn", "hiecoatt", "butd"]
TRAININGS = {
    "dcgcn": "preset=small heads=2",
    "dcgcn-options": "preset=small alignment=literal model.image_graph=complete question_graph=complete "
    "spatial_classes=true relatedness=true gated_graphs=true learned_mixin=true",
    "question-only": "preset=small question_only=true dropped_relations=det accumulate=2",
    "hiecoatt": "model=hiecoatt answer_hidden=8 rounds=2",
    "hiecoatt-parallel": "model=hiecoatt preset=small answer_hidden=8 coattention=parallel attend_to=image",
    "butd": "model=butd answer_hidden=8",
}


def training(name, folder):
    then = f"preset=paper max_words={26 if 'hiecoatt' in name else 14}"  # These were the defaults.
    settings = f"{then} hidden=8 word_width=4 epochs=3 batch_size=2 device=cpu {TRAININGS[name]}".split()
    outcome = call(train.main, ["--cache", CACHE, "--out", folder, *(f"--set={pair}" for pair in settings)])
    assert outcome.status == 0, outcome.messages
    return {"losses": logged(folder), "config": json.loads((folder / "config.json").read_text())}


def resuming(name, folder):
    shutil.copytree(FIXTURES / "runs" / name, folder, dirs_exist_ok=True)
    outcome = call(train.main, ["--cache", CACHE, "--out", folder, "--resume", "--epochs", 12])
    assert outcome.status == 0, outcome.messages
    return logged(folder)


def answering(name, folder):
    run, results = FIXTURES / "runs" / name, folder / "results.json"
    shown = dcgcn_pyg.Predictor.load(run).explain(REGIONS, QUESTION)
    return {
        "answers": dict(shown.answers),
        "figures": " ".join(shown.figure_names),
        "attention": [[*one[:4], one.weights.round(5).tolist()] for one in shown.attention],
        "report": scored(run, "--cache", CACHE, "--split", "train", "--out", results, "--against", run),
        "results": json.loads(results.read_text()),
    }


def own_loop(folder):
    run = FIXTURES / "runs" / "dcgcn-options"
    lists, config = (json.loads((run / f"{name}.json").read_text()) for name in ("vocabulary", "config"))
    model = dcgcn_pyg.DCGCN(len(lists["words"]), len(lists["answers"]), feature_width=8, **config["model"])
    saved = load_file(run / "model.safetensors")
    model.load_state_dict({name: value for name, value in saved.items() if not name.startswith("mixin.")})
    dataset = dcgcn_pyg.VQADataset(CACHE, "train", transform=dcgcn_pyg.Encode(**lists))
    with torch.no_grad():
        return [model.eval()(next(iter(DataLoader(dataset, 3)))).tolist(), model.forward(dataset[0]).tolist()]


def flags(folder):
    commands = {"train": (train, []), "eval": (evaluate, []), "ask": (ask, [])}
    commands |= {name: (preprocess, [name]) for name in ("images", "questions", "dataset", "info", "verify")}
    return {
        name: dict.fromkeys(re.findall(r"^  (--[\w-]+)", call(cli.main, [*words, "-h"]).output, re.MULTILINE))
        for name, (cli, words) in commands.items()
    }


def signatures(folder):
    names = "DCGCNConv Encode Encode.fit InputError VQADataset image_graph question_graph Predictor.load"
    names += " Predictor.ask Predictor.explain Predictor.unknown_words"
    return {
        name: {
            each.name: f"{'keyword' if each.kind >= each.KEYWORD_ONLY else position}: {each.default!r}"
            for position, each in enumerate(
                inspect.signature(attrgetter(name)(dcgcn_pyg)).parameters.values()
            )
        }
        for name in names.split()
    }


OBSERVED = {
    **{f"training {name}": partial(training, name) for name in TRAININGS},
    **{f"resuming {name}": partial(resuming, name) for name in RESUMABLE},
    **{
        f"answering {name}": partial(answering, name)
        for name in [*RESUMABLE, "dcgcn-options", "hiecoatt-parallel"]
    },
    **{observe.__name__: observe for observe in (own_loop, flags, signatures)},
}


def assert_holds(found, released, path=""):
    """A later version may add keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in found, f"{path}/{key} is gone"
            assert_holds(found[key], value, f"{path}/{key}")
    elif isinstance(released, list):
        for position, pair in enumerate(zip(found, released, strict=True)):
            assert_holds(*pair, f"{path}/{position}")
    elif isinstance(released, float):
        is_setting = "/config/" in path
        assert found == (released if is_setting else pytest.approx(released, rel=1e-3, abs=1e-4)), path
    else:
        assert found == released, path


def dropout_with_the_released_draws(dropout, x):
    """The release drew a 16-bit number for each value. The recorded losses depend on those draws."""
    levels = 2**16
    dropped_levels = round(dropout.p * levels)
    if not (dropout.training and dropped_levels):
        return x
    random_words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = random_words.view(torch.int16)[: x.numel()].view(x.shape)
    is_kept = draws >= dropped_levels - levels // 2
    return x * is_kept * (levels / (levels - dropped_levels))


@pytest.mark.parametrize("name", OBSERVED)
def test_it_is_as_released(name, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", dropout_with_the_released_draws)
    released = json.loads((FIXTURES / "released.json").read_text())
    for encoder in ("Encode", "Encode.fit"):  # The one changed default: they cut questions at 14 words.
        defaults = released["signatures"][encoder]
        defaults["max_words"] = defaults["max_words"].replace("14", str(MAX_QUESTION_WORDS))
    assert_holds(OBSERVED[name](tmp_path), released[name])


def test_a_released_run_goes_on_without_signs_also_once_resumed(tmp_path):
    run = shutil.copytree(FIXTURES / "runs" / "butd", tmp_path / "run")
    again = ["--cache", CACHE, "--out", run, "--resume", "--epochs", 12, "--set", "dropped_relations="]
    for arguments in (None, again):
        assert not arguments or call(train.main, arguments).status == 0
        shown = dcgcn_pyg.Predictor.load(run).explain(REGIONS, "What color is the ball / the cube?")
        assert shown.words == ["what", "color", "is", "the", "ball", "the", "cube"]
