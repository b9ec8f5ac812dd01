"""The kernels as operators, and in the places where a compiled kernel tends to break."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dcgcn_pyg
from dcgcn_pyg import DCGCNConv
from dcgcn_pyg.nn.kernels import ops
from tests.nn.reference import random_edges

# Large enough to run on two threads.
LAYER = """
import gc; gc.disable()  # Imports are quicker without it.
import torch
from dcgcn_pyg import DCGCNConv

def agrees(_=None):
    torch.manual_seed(0)
    fused, scatter = DCGCNConv(64, backend="fused"), DCGCNConv(64, backend="scatter")
    scatter.load_state_dict(fused.state_dict())
    x, edges = torch.randn(50, 64), torch.randint(50, (2, 8000))
    return torch.allclose(fused(x, edges), scatter(x, edges), atol=1e-4)
"""


def python(program, **options):
    options["env"] = os.environ | options.get("env", {})
    finished = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=240, check=False, **options
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def operands(edge_dim, dropout):
    edges, shapes = (
        random_edges(5, 4, 12),
        [(4, 2, 3), (5, 2, 3), (5, 2, 3), (2, 3), (12, edge_dim), (edge_dim, 2, 3), (2, edge_dim, 2, 3)],
    )
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    keep = torch.randint(2, (12, 2 * dropout)).double()
    types = torch.randint(2, (12 * bool(edge_dim),))
    return *tensors, keep, types, edges, *ops.group_edges(edges[1], 4), 0.1, *ops.group_edges(edges[0], 5)


@pytest.mark.parametrize(("edge_dim", "dropout"), [(0, False), (2, True)])
def test_the_operators_pass_opcheck(edge_dim, dropout):
    arguments = operands(edge_dim, dropout)
    plain = [part.detach() if torch.is_tensor(part) else part for part in arguments]
    out, alpha = ops.attend(*plain)
    checks = [
        (ops.group_edges, (plain[9][1], 4)),
        (ops.attend, arguments),
        (ops.attend_backward, (*plain, alpha, torch.randn_like(out), torch.randn_like(alpha), dropout)),
    ]
    for operator, inputs in checks:
        assert set(torch.library.opcheck(operator, inputs).values()) == {"SUCCESS"}


def test_the_gradient_is_the_numerical_one():
    assert torch.autograd.gradcheck(ops.attend, operands(edge_dim=2, dropout=True))


def test_operands_that_do_not_fit_are_refused_before_any_read():
    target, source, value, *rest = operands(edge_dim=0, dropout=False)
    with pytest.raises(ValueError, match="do not fit"):
        ops.attend(target, source, value[:2], *rest)


@pytest.fixture(scope="module")
def second_process():
    """Two lines of output: from one thread, and then from a worker forked after two threads have run."""
    DCGCNConv(8, backend="fused")(torch.randn(2, 8), torch.tensor([[0], [1]]))
    program = """
from dcgcn_pyg.nn.kernels.cpu_loops import forward
torch.set_num_threads(1)
print(agrees(), len(forward.stats.cache_hits), len(forward.stats.cache_misses))
torch.set_num_threads(2)
assert agrees()
loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=agrees, multiprocessing_context="fork")
print(list(loader))
"""
    return python(LAYER + program, env={"OMP_NUM_THREADS": "2"}).splitlines()


def test_a_second_process_loads_the_compiled_kernel_from_disk(second_process):
    assert second_process[0] == "True 1 0"


def test_a_forked_worker_runs_the_kernel_after_its_parent_used_threads(second_process):
    assert second_process[1:] == ["[True]"]


def test_the_layer_works_where_nothing_can_be_cached(tmp_path):
    """A file in the place of each cache folder stops root too, whom permissions do not."""
    source = Path(dcgcn_pyg.__file__).parent
    copy = shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (copy / "nn" / "kernels" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    program = LAYER + "import dcgcn_pyg; print(agrees(), dcgcn_pyg.__file__)"
    output = python(program, cwd=tmp_path, env=environment | {"OMP_NUM_THREADS": "1"})
    assert output == f"True {copy / '__init__.py'}\n"
    assert not list(tmp_path.rglob("*.nbi"))
