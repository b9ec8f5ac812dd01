"""The layout that the design fixes."""

import ast
import configparser
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import dcgcn_pyg
from dcgcn_pyg.models import MODELS

ROOT = Path(__file__).parents[1]
OURS = ("dcgcn_preprocess", "dcgcn_pyg", "experiments", "tests")
HEAVY = {"spacy", "lmdb", "transformers"}


# Imports go down this list. A package itself stands for its public names.
PACKAGES = ("dcgcn_pyg", "dcgcn_preprocess")
LAYERS = [
    "experiments",
    *(
        f"dcgcn_pyg{name}"
        for name in (".demo", ".doctor", ".cli", "", ".api", ".explain", ".training", ".runs")
    ),
    *(f"dcgcn_pyg.{name}" for name in ("evaluation", "models", "data", "nn")),
    *(
        f"dcgcn_preprocess{name}"
        for name in ("", ".api", ".ingest", ".cache", ".encoders", ".graphs", ".readers")
    ),
    *(f"dcgcn_preprocess.{name}" for name in ("records", "base", "limits")),
]
FLOORS = [
    f"dcgcn_pyg.{name}"
    for name in ("cli", "api", "explain", "training", "runs", "evaluation", "models", "data")
]
SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root, name in (
        (ROOT, "experiments"),
        (ROOT, "dcgcn_pyg"),
        (ROOT / "preprocessing", "dcgcn_preprocess"),
    )
    for path in (root / name).rglob("*.py")
}
NAMED_TUPLE_API = ("_asdict", "_fields", "_make", "_replace")
MODEL_MODULES = [f"dcgcn_pyg.models.{name}" for name in MODELS.built_in]
MODEL_FOLDERS = [module for module in MODEL_MODULES if SOURCES[module].name == "__init__.py"]


def names_imported_by(module):
    """Pairs of a module of ours and a name, also from inside functions and for type checkers."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names if alias.name.startswith(OURS))
        elif isinstance(node, ast.ImportFrom):
            assert not node.level or folder_of(module), f"{module} has a relative import"
            source = resolve_name("." * node.level + (node.module or ""), folder_of(module))
            yield from ((source, alias.name) for alias in node.names if source.startswith(OURS))


def folder_of(module):
    """The model's folder that the module is in, if any."""
    return next((each for each in MODEL_FOLDERS if f"{module}.".startswith(f"{each}.")), None)


def module_of(source, name, importer):
    """In a model's folder, a public name counts as an import of the module that defines it."""
    if source == "dcgcn_pyg" and folder_of(importer):
        return next(module for module, names in dcgcn_pyg._EXPORTS.items() if name in names)
    return f"{source}.{name}" if f"{source}.{name}" in SOURCES else source


@cache
def imports_of(module):
    return {module_of(source, name, module) for source, name in names_imported_by(module)}


def layer_of(module):
    (layer,) = [
        each for each in LAYERS if module == each or (each not in PACKAGES and module.startswith(f"{each}."))
    ]
    return layer


def modules_after(program, then=""):
    program = f"import gc; gc.disable()\n{program}\nimport sys; print(*sys.modules)\n{then}"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1].split())


def test_every_import_goes_down():
    pairs = [(module, imported) for module in SOURCES for imported in imports_of(module)]
    assert len(pairs) > len(SOURCES)
    assert not [pair for pair in pairs if LAYERS.index(layer_of(pair[0])) > LAYERS.index(layer_of(pair[1]))]
    assert {layer_of(imported) for module, imported in pairs if layer_of(module) == "dcgcn_pyg.nn"} == {
        "dcgcn_pyg.nn"
    }


def test_no_files_import_each_other_in_a_circle():
    assert len(
        list(TopologicalSorter({module: imports_of(module) for module in SOURCES}).static_order())
    ) == len(SOURCES)


@pytest.mark.parametrize("model", ["mcan", "regat", "ban", "glimpse", "guided_exact"])
def test_a_baseline_uses_the_public_interface_alone(model):
    names = list(names_imported_by(f"dcgcn_pyg.models.{model}"))
    assert names
    for source, name in names:
        assert getattr(dcgcn_pyg, name) is getattr(import_module(source), name)


def test_no_floor_imports_a_model():
    floors = [module for module in SOURCES if layer_of(module) in FLOORS and not is_a_model(module)]
    assert len(floors) > 50
    assert not [(module, each) for module in floors for each in imports_of(module) if is_a_model(each)]


def is_a_model(module):
    return module in MODEL_MODULES or bool(folder_of(module))


def test_a_model_s_folder_imports_only_public_names_and_its_own_files():
    assert len(MODEL_FOLDERS) >= 2
    for module in filter(folder_of, SOURCES):
        for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith(OURS) for alias in node.names), module
            elif isinstance(node, ast.ImportFrom) and node.level:
                assert node.level == 1, module
            elif isinstance(node, ast.ImportFrom) and node.module.startswith(OURS):
                assert node.module == "dcgcn_pyg", module
                assert {alias.name for alias in node.names} <= set(dcgcn_pyg.__all__), module
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr != "__init__":
                is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
                assert is_own or node.attr in (*NAMED_TUPLE_API, "__name__", "__next__"), module


def test_every_public_name_is_there():
    assert all(getattr(dcgcn_pyg, name) for name in dcgcn_pyg.__all__)
    assert f"version = {dcgcn_pyg.__version__}\n" in (ROOT / "setup.cfg").read_text()


def test_metrics_need_no_torch():
    assert "torch" not in modules_after("import dcgcn_pyg.evaluation.summary")


def test_every_package_is_installed_and_nothing_else():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {
        ".".join(path.parent.relative_to(root).parts)
        for root, name in ((ROOT, "dcgcn_pyg"), (ROOT / "preprocessing", "dcgcn_preprocess"))
        for path in (root / name).rglob("*.py")
    }
    assert set(setup["options"]["packages"].split()) == found


def test_the_layer_comes_alone_and_hides_no_module():
    watch = "sys.addaudithook(lambda *_: seen.append(sys.modules.get('transformers', 0)))"
    use = "from dcgcn_pyg import DCGCNConv; DCGCNConv(8); assert None not in seen"
    loaded = modules_after(f"import sys; seen = []; {watch}; {use}")
    assert "dcgcn_pyg.nn.conv" in loaded
    assert not loaded & {
        "spacy",
        "lmdb",
        "dcgcn_preprocess",
        "dcgcn_pyg.nn.kernels.cpu",
        "dcgcn_pyg.nn.kernels.gpu",
    }


def test_a_command_starts_without_transformers_which_can_follow():
    program = "from dcgcn_pyg.cli.command import start_torch; start_torch()"
    assert "transformers" not in modules_after(program, then="import transformers")


@pytest.mark.parametrize("command", ["preprocess", "train", "evaluate", "ask"])
def test_help_needs_no_heavy_import(command):
    program = f"from dcgcn_pyg.cli.{command} import main\ntry: main(['--help'])\nexcept SystemExit: pass"
    assert not modules_after(program) & (HEAVY | {"torch"})


@pytest.mark.parametrize("command", ["dcgcn-preprocess", "dcgcn-train", "dcgcn-eval", "dcgcn-ask"])
def test_an_installed_command_has_a_version_and_an_example(command):
    path = Path(sys.executable).with_name(command)
    assert subprocess.check_output([path, "--version"], text=True).startswith(f"{command} 0.")
    assert f"example:\n  {command} " in subprocess.check_output([path, "--help"], text=True)
