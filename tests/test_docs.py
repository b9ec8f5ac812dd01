"""The manual's commands and code run, and its links lead somewhere."""

import io
import json
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from dcgcn_pyg import add_images, add_questions, train
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.training import auto
from dcgcn_pyg.training.settings import flat_settings, from_assignment, new_config
from tests import manual
from tests.manual import PAGES, ROOT, blocks_of, commands_in

# tests/test_recipes.py follows the first on miniature downloads.
FOLLOWED_ELSEWHERE = {"reproducing.md", "README.md"}
FOLLOWED_ELSEWHERE |= {"cache.md", "data.md", "photos.md", "training.md"}
RUNNABLE = [
    page
    for page in PAGES
    if page.name not in FOLLOWED_ELSEWHERE
    and any(
        block.language == "python" or (block.language == "bash" and "dcgcn-" in block.text)
        for block in blocks_of(page)
    )
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def run_example(name):
    # A Path would become `__file__`, which breaks `inspect` if the example is the first to import PyG.
    runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(page, request, tiny_encoders, tmp_path, monkeypatch, forget_plugins):
    """A page that builds no cache finds `cache` and `runs/first`, made from photos if it names one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("What is on the table?\n"))
    monkeypatch.setattr(auto, "MOST_EPOCHS", 1)
    manual.stand_in_for_the_hub(monkeypatch, tiny_encoders)
    manual.write_inputs(tmp_path)
    code = "".join(block.text for block in blocks_of(page) if block.language in ("bash", "python"))
    if not re.search(r"dcgcn-preprocess images|add_images\(", code):
        if "kitchen.jpg" in code:
            add_images("cache", "photos")
            for name in ("train", "val", "test"):
                add_questions("cache", "questions.csv", name)
            train("cache", "runs/first", epochs=1, members=0, val="none")
        elif "cache" in code or "runs/first" in code:
            manual.add_splits(request.getfixturevalue("own_cache"))
            if "runs/first" in code and "--out runs/first" not in code:
                shutil.copytree(request.getfixturevalue("tiny_run")("dcgcn"), "runs/first")
    if Path("runs/first").exists():
        manual.write_features(Path("runs/first"))
    manual.follow(page)


@each_page
def test_every_command_and_program_parses(page):
    for block in blocks_of(page):
        if block.language in ("py", "python"):
            compile(block.text, page.name, "exec")
        for module, arguments in commands_in(block.text) if block.language in ("sh", "bash") else ():
            parser = module.build_parser()
            (parser.parse_args if "preprocess" in module.NAME else parser.parse_intermixed_args)(arguments)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize("model", MODELS.built_in)
def test_the_table_of_settings(model, preset):
    text = (ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    heading = "| Setting |" if model == "dcgcn" else f"| `--model {model}` |"
    lines = text.split(heading)[1].split("\n\n")[0].splitlines()[2:]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:4]] for line in lines]
    listed = {key: (preset == "small" and small) or paper for key, paper, small in rows}
    real = flat_settings(new_config([from_assignment(f"model={model}"), from_assignment(f"preset={preset}")]))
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
