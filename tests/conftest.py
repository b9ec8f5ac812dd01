import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

from dcgcn_preprocess.encoders import IMAGE_ENCODERS, JOINT_ENCODERS, TEXT_ENCODERS
from dcgcn_preprocess.graphs.parsing import PARSERS
from dcgcn_pyg.data.graphs import GRAPHS
from dcgcn_pyg.models import MODELS
from dcgcn_pyg.models.convs import CONVS
from tests.commands import TINY_DCGCN, trained
from tests.scene_corpus import build_scene_cache
from tests.tiny_corpus import build_cache
from tests.tiny_encoders import save_encoders

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which cannot be redistributed."""
    if not REAL_DATA.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return REAL_DATA


@pytest.fixture(scope="session")
def tiny_cache(tmp_path_factory):
    """Shared by all tests, so one that changes it takes a copy."""
    return build_cache(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def scene_cache(tmp_path_factory):
    return build_scene_cache(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    return save_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def tiny_run(tiny_cache, tmp_path_factory):
    """For a model's name, a run that has learned the tiny corpus. It is shared too, by all workers."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def of(model):
        folder = common / f"tiny-{model}"
        sizes = {
            "dcgcn": TINY_DCGCN,
            "mcan": {"layers": 1},
            "guided": {"steps": 1},
            "guided_exact": {"steps": 1},
            "glimpse": {"members": 2},
        }.get(model, {"answer_hidden": 32})
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                draft = tmp_path_factory.mktemp(model)
                trained(tiny_cache, draft, model=model, epochs=15, hidden=16, lr=0.02, dropout=0, **sizes)
                shutil.copytree(draft, folder)
        return folder

    return of


@pytest.fixture(scope="session", autouse=True)
def one_spacy():
    """Commands share one parser, since loading it takes longer than the rest of a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PARSERS, "spacy", cache(PARSERS["spacy"]))
        yield


@pytest.fixture
def own_cache(tiny_cache, tmp_path):
    return shutil.copytree(tiny_cache, tmp_path / "cache")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def forget_plugins(monkeypatch):
    """Undoes what the test has registered and imported: when called, and at the end."""
    known = {
        registry: set(registry._parts)
        for registry in (MODELS, CONVS, GRAPHS, IMAGE_ENCODERS, JOINT_ENCODERS, TEXT_ENCODERS)
    }
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def forget():
        for registry, names in known.items():
            for name in registry._parts.keys() - names - set(registry.built_in):
                del registry._parts[name]
        for name in [
            name
            for name in sys.modules
            if name.startswith("plugin_file_") or name in ("mine", "parts", "beside", "own_encoders")
        ]:
            del sys.modules[name]

    yield forget
    forget()


@pytest.fixture
def plugin_models(forget_plugins):
    """Registers the models of `experiments/plugins`, also if an earlier test has imported them."""
    from experiments.plugins import auxiliary, lcgn

    MODELS.register("lcgn")(lcgn.LCGN)
    MODELS.register("auxiliary")(auxiliary.Auxiliary)
