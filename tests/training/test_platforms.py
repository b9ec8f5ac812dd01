"""What torch, the file system and the GPU's driver demand, on stand-ins for those that we lack."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.store import is_pinned, pin
from dcgcn_preprocess.cache.writer import writing
from dcgcn_pyg.api.ranking import BATCH_SIZES
from dcgcn_pyg.nn.conv import DCGCNConv
from dcgcn_pyg.training import trials

ROOT = Path(__file__).parents[2]
# By torch's table of kernels, native_functions.yaml.
NOT_ON_MPS = {"aten::_convert_indices_from_coo_to_csr", "aten::segment_reduce"}


def test_on_mps_a_step_takes_only_operators_that_it_has(monkeypatch):
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            used.add(operator.name())
            return operator(*arguments, **keywords or {})

    stepper = trials._stepper("dcgcn", [], 2, torch.device("cpu"))
    for layer in stepper.model.modules():
        if isinstance(layer, DCGCNConv):
            layer.backend = "scatter"
    for is_mps in (False, True):
        monkeypatch.setattr(torch.Tensor, "is_mps", is_mps, raising=False)
        used = set()
        with Recording():
            stepper.step(0, 1e-3, np.arange(2), iter([trials.generated_batch(2, 0).to(torch.device("cpu"))]))
        assert used.isdisjoint(NOT_ON_MPS) == is_mps
    assert "mps" in BATCH_SIZES


@pytest.mark.parametrize(("version", "is_taken"), [("2.8.0", False), ("2.13.0", True)])
def test_mps_needs_a_torch_that_has_our_operators(version, is_taken, monkeypatch):
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    if is_taken:
        assert choose_device("mps").type == "mps"
    else:
        with pytest.raises(InputError, match=r"needs torch 2\.13"):
            choose_device("mps")


def test_where_an_open_file_cannot_be_deleted_its_store_stays_whole(tmp_path, monkeypatch):
    def as_windows(path, **options):
        if os.fspath(path).endswith("data.mdb"):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        unlink(path, **options)

    unlink, store = os.unlink, tmp_path / "stores" / "old"
    with writing(tmp_path):
        store.mkdir(parents=True)
        for name in ("data.mdb", "origins"):
            (store / name).touch()
        monkeypatch.setattr(os, "unlink", as_windows)
    assert sorted(file.name for file in store.iterdir()) == ["data.mdb", "origins"]
    monkeypatch.undo()
    with writing(tmp_path):
        assert not store.exists()


class Reader:
    pass


def test_a_store_in_use_is_found_on_nfs(tmp_path, monkeypatch):
    def as_nfs(file, operation):
        if operation & fcntl.LOCK_EX and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    flock, path, reader = fcntl.flock, tmp_path / "data.mdb", Reader()
    monkeypatch.setattr(fcntl, "flock", as_nfs)
    assert not is_pinned(path)
    path.touch()
    pin(path, reader)
    assert is_pinned(path)
    del reader
    assert not is_pinned(path)


def test_without_locks_a_store_is_kept(tmp_path, monkeypatch):
    def refuse(file, operation):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    (tmp_path / "data.mdb").touch()
    assert is_pinned(tmp_path / "data.mdb")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_without_a_guard_runs_once(tmp_path, method):
    (tmp_path / "script.py").write_text(
        "from dcgcn_preprocess.base.workers import worker_pool\n"
        "print('started', flush=True)\n"
        f"with worker_pool(1, {method!r}, int) as pool:\n"
        "    print(pool.submit(abs, -7).result())\n"
    )
    finished = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=60
    )
    assert finished.stdout.split() == ["started", "7"], finished.stderr


@pytest.mark.parametrize(
    ("gpus", "build"),
    [
        (["580.65.06, 7.5"], "PyPI"),
        (["590.44, 12.0"], "PyPI"),
        (["550.54.15, 9.0"], "cu126"),
        (["580.65.06, 8.0", "580.65.06, 7.0"], "cu126"),
        (["570.86, 12.0"], None),
    ],
)
def test_the_installed_torch_suits_the_gpu(tmp_path, gpus, build):
    (tmp_path / "gpus").write_text("\n".join(gpus) + "\n")
    programs = {"nvidia-smi": f"cat {tmp_path}/gpus", "python": '[ "$1" = -m ] && echo "$@"'}
    for name, line in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    finished = subprocess.run(
        ["sh", ROOT / "scripts" / "install-torch.sh", tmp_path / "python"],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    found = (
        "cu126" if "whl/cu126" in finished.stdout else "PyPI" if "pip install" in finished.stdout else None
    )
    assert (found, finished.returncode) == (build, 0 if build else 1)
