"""The manual's code runs, its links lead somewhere, and its table of settings is the real one."""

import json
import re
import runpy
import sys
from pathlib import Path

import msgspec
import pytest

from dcgcn_pyg.training.choices import SETTINGS, from_assignment, new_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("name", ["README.md", "docs/layer.md", "docs/question-graphs.md"])
def test_the_python_in_a_page_runs(name):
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
def test_the_table_of_settings(preset):
    text = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    rows = [[cell.strip(" `") for cell in line.split("|")[1:4]] for line in text.splitlines()]
    listed = {row[0]: (preset == "small" and row[2]) or row[1] for row in rows if row and row[0] in SETTINGS}
    config = msgspec.to_builtins(new_config([from_assignment(f"preset={preset}")]))
    for key in SETTINGS.keys() - {"preset"}:
        section, _, name = key.rpartition(".")
        assert listed[key] == json.dumps(config.get(section, config)[name]).strip('"')


def test_the_layer_learns_inside_another_model(capsys):
    runpy.run_path(ROOT / "examples" / "layer_in_pyg.py")
    assert int(capsys.readouterr().out.split()[0]) >= 12


def test_a_loop_of_one_s_own_learns(tiny_cache, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", str(tiny_cache)])
    runpy.run_path(ROOT / "examples" / "own_loop.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.9 * losses[0]
