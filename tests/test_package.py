"""The layout that the design fixes."""

import ast
import configparser
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
OURS = ("dcgcn_preprocess", "dcgcn_pyg", "experiments", "tests")
HEAVY = {"spacy", "lmdb", "transformers"}


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield node.module


def modules_after(program):
    program += "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split())


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("preprocessing", OURS[:1]),
        ("dcgcn_pyg", OURS[:2]),
        ("experiments", OURS[:3]),
        ("dcgcn_pyg/nn", ("dcgcn_pyg.nn",)),
    ],
)
def test_imports_go_one_way(folder, allowed):
    ours = {name for name in imports_in(folder) if name.partition(".")[0] in OURS}
    assert ours
    assert not {name for name in ours if not name.startswith(allowed)}


def test_every_package_is_installed_and_nothing_else():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(root).parts)
        for root, name in ((ROOT, "dcgcn_pyg"), (ROOT / "preprocessing", "dcgcn_preprocess"))
        for path in (root / name).rglob("*.py")
    }
    assert set(setup["options"]["packages"].split()) == found


def test_the_layer_comes_alone():
    loaded = modules_after("from dcgcn_pyg import DCGCNConv; DCGCNConv(8)")
    assert "dcgcn_pyg.nn.conv" in loaded
    assert not loaded & (HEAVY | {"dcgcn_preprocess", "dcgcn_pyg.nn.kernels.cpu", "dcgcn_pyg.nn.kernels.gpu"})


def test_transformers_can_be_imported_after_the_layer():
    assert "transformers" in modules_after("from dcgcn_pyg import DCGCNConv; import transformers")


@pytest.mark.parametrize("command", ["preprocess", "train", "evaluate", "ask"])
def test_help_needs_no_heavy_import(command):
    program = f"from dcgcn_pyg.cli.{command} import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert not modules_after(program) & (HEAVY | {"torch"})


@pytest.mark.parametrize("command", ["dcgcn-preprocess", "dcgcn-train", "dcgcn-eval", "dcgcn-ask"])
def test_an_installed_command_has_a_version_and_an_example(command):
    path = Path(sys.executable).with_name(command)
    assert subprocess.check_output([path, "--version"], text=True).startswith(f"{command} 0.")
    assert f"example:\n  {command} " in subprocess.check_output([path, "--help"], text=True)
