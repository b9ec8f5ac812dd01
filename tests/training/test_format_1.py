"""Runs that format 1 wrote, with what they answered then. They are never trained again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from dcgcn_pyg import Predictor
from dcgcn_pyg.cli import train
from tests.commands import call, logged

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
REGIONS = np.eye(3, 8) * 2 - 0.5, [[0, 0, 20, 20], [10, 0, 30, 20], [40, 40, 50, 50]]
QUESTION = "What color is the ball?"
models = pytest.mark.parametrize("model", ["dcgcn", "hiecoatt", "butd"])


@models
def test_it_answers_as_it_did(model):
    recorded = json.loads((FIXTURES / "runs" / "scores.json").read_text())[model]
    answers = Predictor.load(FIXTURES / "runs" / model).ask(REGIONS, QUESTION)
    assert dict(answers) == pytest.approx(recorded, abs=1e-4)


@models
def test_it_resumes(model, tmp_path):
    run = shutil.copytree(FIXTURES / "runs" / model, tmp_path / "run")
    before = logged(run)
    outcome = call(train.main, ["--cache", FIXTURES / "cache", "--out", run, "--resume", "--epochs", 12])
    assert outcome.status == 0, outcome.messages
    assert (logged(run)[:10], len(logged(run))) == (before, 12)
    assert logged(run)[-1] < 0.9 * before[0]
