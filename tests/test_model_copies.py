"""Nothing outside a model's folder knows the model: a copy under another name does all that the original
does.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

import dcgcn_pyg
from dcgcn_preprocess.base.plugins import load_plugin
from dcgcn_pyg import Encode, Predictor, VQADataset, predict, train
from tests.commands import logged, weights
from tests.test_released_models import FIXTURES, use_released_encoders

ASKED = {
    "guided": ("scene.json", "What colour is the mug that is on the sofa?"),
    "grounded": ("photo.png", "What is left of the red sofa?"),
}


@pytest.fixture
def encoders(tmp_path, monkeypatch, forget_plugins):
    use_released_encoders(tmp_path / "home", monkeypatch)


def register_copy(model, folder):
    copy = shutil.copytree(Path(dcgcn_pyg.__file__).parent / "models" / model, folder / f"my_{model}")
    source = (copy / "model.py").read_text()
    (copy / "model.py").write_text(source.replace(f'register_model("{model}")', 'register_model("copy")'))
    load_plugin(str(copy))
    assert sys.modules[f"my_{model}.model"].__file__ == str(copy / "model.py")


def observed(model, name, folder):
    """It trains with `auto`'s choices and trials, fine-tunes on new answers, and explains."""
    cache = FIXTURES / model / "cache"
    first = train(
        cache, folder / "first", model=name, text_encoder="graded", hidden=8, epochs=1, device="cpu"
    )
    tuned = train(cache, folder / "tuned", init=first, train="new", epochs=1, device="cpu")
    config = json.loads((first / "config.json").read_text())
    assert config["model"].pop("name") == name
    image, question = ASKED[model]
    shown = Predictor.load(tuned).explain(FIXTURES / model / image, question)
    figure = shown.figure()
    return {
        "config": config,
        "losses": logged(first) + logged(tuned),
        "weights": {key: value.tolist() for key, value in weights(tuned).items()},
        "answers": shown.answers,
        "attention": [each.weights.tolist() for each in shown.attention],
        "figures": shown.figure_names,
        "texts": [text.get_text() for axes in figure.axes for text in axes.texts],
    }


@pytest.mark.parametrize("model", ASKED)
def test_a_copy_trains_and_explains_as_the_original_does(model, encoders, tmp_path):
    register_copy(model, tmp_path)
    original = observed(model, model, tmp_path / "original")
    assert {"step-1", "grounding"} & set(original["figures"])
    assert observed(model, "copy", tmp_path / "copy") == original


@pytest.mark.parametrize("model", ASKED)
def test_the_model_of_a_run_takes_pyg_s_batches(model, encoders):
    run, cache = FIXTURES / model / "run", FIXTURES / model / "cache"
    encode = Encode(**json.loads((run / "vocabulary.json").read_text()))
    dataset = VQADataset(cache, "test", transform=encode)
    module = Predictor.load(run).model
    batch = next(iter(DataLoader(dataset, batch_size=len(dataset))))
    with torch.no_grad():
        logits = module(batch)
        np.testing.assert_allclose(module(dataset[1]).max(), logits[1].max(), atol=1e-4)
    answers = encode.answers + module.more_answers(module.prepare_batch(batch))
    rows = predict(run, cache, "test", top=2)
    best = logits.topk(2)
    assert [answers[column] for column in best.indices[:, 0]] == [row["prediction"] for row in rows]
    # Calibration divides all logits by one temperature, so their gaps keep their proportions.
    gaps = np.log([row["top"][0]["score"] / row["top"][1]["score"] for row in rows])
    own_gaps = (best.values[:, 0] - best.values[:, 1]).numpy()
    np.testing.assert_allclose(own_gaps / own_gaps.sum(), gaps / gaps.sum(), atol=1e-4)
