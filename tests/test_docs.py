"""The manual's commands and code run, its links lead somewhere, and its reference is current."""

import io
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest

import dcgcn_pyg
from dcgcn_preprocess.encoders.text import ENGLISH_MODEL
from dcgcn_pyg import add_images, add_questions, train
from dcgcn_pyg.training import auto
from scripts import reference
from tests import manual
from tests.builtin_runs import require_its_encoder
from tests.manual import PAGES, ROOT, blocks_of, commands_in

FOLLOWED_ELSEWHERE = {"reproducing.md"}  # by tests/test_recipes.py, on miniature downloads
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
    code = "".join(block.text for block in blocks_of(page) if block.language in ("bash", "python"))
    # The built-in weights fit only the real text encoder.
    trains_from_builtin = page.name == "scene-graphs.md" or "kitchen.jpg" in code or "photos/" in code
    if trains_from_builtin:
        require_its_encoder()
    manual.stand_in_for_the_hub(
        monkeypatch, tiny_encoders, keep=ENGLISH_MODEL if trains_from_builtin else None
    )
    manual.write_inputs(tmp_path)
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
    if page.name == "own-model.md":  # The attention of a registered layer is drawn.
        manual.write_features(Path("runs/parts"))
        shown = dcgcn_pyg.Predictor.load("runs/parts").explain("kitchen.npz", "What?")
        assert "image-graph-layer-2" in shown.figure_names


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


def test_the_reference_is_current_and_leaves_nothing_unexplained():
    """Writing it fails on a flag, a setting or a registered name that has no meaning."""
    pages = reference.pages()
    assert set(reference.FOLDER.iterdir()) == pages.keys()
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "run `make reference`"
    for name in dcgcn_pyg.__all__:
        assert re.search(rf"^### {name}\n\n(?!#)", pages[reference.FOLDER / "python.md"], re.MULTILINE)


def test_a_setting_without_a_meaning_stops_the_reference(monkeypatch):
    monkeypatch.setattr(dcgcn_pyg.MCAN, "__doc__", dcgcn_pyg.MCAN.__doc__.replace(" layers:", " depth:"))
    with pytest.raises(ValueError, match=r"`model\.layers` has no meaning"):
        list(reference.settings())


def test_the_pages_written_by_hand_stay_short():
    by_hand = [page for page in PAGES if reference.FOLDER not in page.parents]
    assert sum(page.stat().st_size for page in by_hand) <= 80_000


def test_the_site_has_every_page():
    nav = (ROOT / "mkdocs.yml").read_text(encoding="utf-8")
    assert {ROOT / path for path in re.findall(r" (\S+\.md)$", nav, re.MULTILINE)} == set(PAGES)


def test_the_layer_learns_inside_another_model(capsys):
    run_example("layer_in_pyg.py")
    assert int(capsys.readouterr().out.split()[0]) >= 12


def test_a_loop_of_one_s_own_learns(tiny_cache, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", str(tiny_cache)])
    run_example("own_loop.py")
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < 0.9 * losses[0]
