"""The manual's code runs, its links lead somewhere, and its table of settings is the real one."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from dcgcn_pyg.training.choices import SETTINGS, flat_settings, from_assignment, new_config
from tests.tiny_corpus import WIDTH

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_example(name):
    # A Path would become `__file__`, which breaks `inspect` if the example is the first to import PyG.
    runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize("name", ["README.md", "docs/layer.md", "docs/question-graphs.md", "docs/asking.md"])
def test_the_python_in_a_page_runs(name, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run("dcgcn"), "runs/first")
    np.savez("kitchen.npz", features=np.eye(2, WIDTH), boxes=[[0, 0, 60, 60], [40, 40, 90, 90]])
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize("model", SETTINGS)
def test_the_table_of_settings(model, preset):
    text = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    heading = "| Setting |" if model == "dcgcn" else f"| `--model {model}` |"
    lines = text.split(heading)[1].split("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:4]] for line in lines]
    listed = {key: (preset == "small" and small) or paper for key, paper, small in rows}
    real = flat_settings(new_config(map(from_assignment, [f"model={model}", f"preset={preset}"])))
    if model != "dcgcn":
        real = {key: value for key, value in real.items() if key.startswith("model.") and key != "model.name"}
    assert listed.keys() == real.keys()
    for key in real.keys() - {"preset"}:
        assert listed[key] == json.dumps(real[key]).strip('"')


def test_the_layer_learns_inside_another_model(capsys):
    run_example("layer_in_pyg.py")
    assert int(capsys.readouterr().out.split()[0]) >= 12


def test_a_loop_of_one_s_own_learns(tiny_cache, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", str(tiny_cache)])
    run_example("own_loop.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.9 * losses[0]
