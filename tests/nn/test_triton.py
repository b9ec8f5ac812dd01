"""The GPU kernel: its values in Triton's interpreter and on a GPU, and its build for an H100."""

import os
import subprocess
import sys

import pytest
import torch

from dcgcn_pyg import DCGCNConv
from dcgcn_pyg.nn.kernels import ops
from tests.nn.reference import assert_matches_paper, random_edges, randomised

triton = pytest.importorskip("triton")
gpu = pytest.importorskip("dcgcn_pyg.nn.kernels.gpu")

INTERPRETING = "TRITON_INTERPRET" in os.environ
INDICES = ("sources", "targets", "ptr", "order", "types")
IN_THE_INPUT_TYPE = (
    "target",
    "source",
    "value",
    "attr",
    "weight",
    "out",
    "d_out",
    "d_target",
    "d_source",
    "d_value",
)


@pytest.fixture(params=["cpu"] if INTERPRETING else [pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """In the interpreter, CPU tensors go to the GPU's kernel."""
    monkeypatch.setitem(ops.KERNELS, "cpu", "gpu")
    return request.param


def test_in_the_interpreter():
    """It changes Triton for good, so the tests that take `device` run again in a process of their own."""
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-k", "cpu", "-p", "no:cacheprovider"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout
    assert "8 passed" in finished.stdout


@pytest.mark.parametrize(
    ("heads", "channels", "edge_dim", "act", "edges"),
    [
        (1, 8, None, "relu", 14),
        (3, 5, 2, "leaky_relu", 14),
        (1, 130, 1, "relu", 120),
        (2, 1, None, "relu", 0),
    ],
)
def test_values_and_gradients_match_the_paper(device, heads, channels, edge_dim, act, edges):
    conv = DCGCNConv(
        (4, 3),
        heads * channels,
        heads=heads,
        edge_dim=edge_dim,
        num_relations=edge_dim and 3,
        act=act,
        backend="fused",
    )
    x = torch.randn(6, 4, device=device), torch.randn(5, 3, device=device)
    edge_attr = edge_dim and torch.randn(edges, edge_dim, device=device)
    types = edge_dim and torch.randint(3, (edges,), device=device)
    # The last target is isolated, and with 120 edges the others take several tiles.
    assert_matches_paper(
        randomised(conv).to(device), x, random_edges(6, 4, edges).to(device), edge_attr, edge_type=types
    )


def test_half_precision_accumulates_in_float32(device):
    """In float16, a sum of ones stops at 2,048."""
    edges = torch.zeros(2, 2200, dtype=torch.long, device=device)
    conv = DCGCNConv(4, backend="fused").to(device, torch.float16)
    x = torch.randn(1, 4).to(device, torch.float16)
    out, (_, alpha) = conv(x, edges, return_attention_weights=True)
    assert (out.dtype, alpha.dtype) == (torch.float16, torch.float32)
    torch.testing.assert_close(alpha, torch.full_like(alpha, 1 / 2200))
    torch.testing.assert_close(out, (x + conv.lin_value(x)).relu())


def test_half_precision_gradients(device):
    conv = DCGCNConv(8, heads=2, edge_dim=2, backend="fused").to(device, torch.float16)
    x, edge_attr = (torch.randn(shape).to(device, torch.float16) for shape in ((5, 8), (12, 2)))
    assert_matches_paper(conv, x, random_edges(5, 5, 12).to(device), edge_attr, tolerance=1e-2)


def test_dropout_matches_the_scatter_back_end(device):
    conv = DCGCNConv(6, heads=2, dropout=0.5, num_relations=4).to(device)
    x, edges, results = torch.randn(4, 6, device=device), random_edges(4, 4, 15).to(device), []
    for conv.backend in ("fused", "scatter"):
        torch.manual_seed(1)
        out = conv(x, edges, edge_type=edges[0])
        results.append((out, *torch.autograd.grad(out.square().sum(), list(conv.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_huge_scores_stay_finite(device):
    conv = DCGCNConv(4, backend="fused").to(device)
    x, edges = 1e6 * torch.randn(3, 4, device=device), random_edges(3, 3, 70).to(device)
    out, (_, alpha) = conv(x, edges, return_attention_weights=True)
    assert out.isfinite().all()
    assert alpha.sum().item() == pytest.approx(3)


@pytest.mark.parametrize(
    "name", ["forward", "backward_to_alpha", "backward_to_targets", "backward_to_sources"]
)
@pytest.mark.parametrize(
    ("dtype", "heads", "channels", "edge_dim"), [("fp32", 1, 512, 0), ("bf16", 8, 64, 3), ("fp16", 3, 5, 1)]
)
def test_it_builds_for_an_h100(tmp_path, monkeypatch, name, dtype, heads, channels, edge_dim):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    program = getattr(gpu.gpu_programs, name)
    constants = gpu.constants(heads, channels, edge_dim, dropout=edge_dim > 0, types=edge_dim) | {
        "ATTR_GRADIENT": True
    }
    types = {"slope": "fp32", "source_count": "i32", "target_count": "i32"}
    types |= dict.fromkeys(INDICES, "*i64") | dict.fromkeys(IN_THE_INPUT_TYPE, f"*{dtype}")
    types |= dict.fromkeys(constants, "constexpr")
    signature = {argument: types.get(argument, "*fp32") for argument in program.arg_names}
    source = triton.compiler.ASTSource(
        program, signature, {k: v for k, v in constants.items() if k in signature}
    )
    assert (
        ".target sm_90"
        in triton.compile(source, target=triton.backends.compiler.GPUTarget("cuda", 90, 32)).asm["ptx"]
    )


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["fused", "scatter"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.1)])
def test_the_paper_s_width_on_a_gpu(backend, dtype, tolerance):
    conv = DCGCNConv(512, backend=backend).to("cuda", dtype)
    x, edges = torch.randn(100, 512).to("cuda", dtype), random_edges(100, 100, 3000).cuda()
    if dtype == torch.float32:
        assert_matches_paper(conv, x, edges, tolerance=tolerance)
    found = conv(x, edges).float()
    torch.testing.assert_close(found, conv.float()(x.float(), edges), atol=tolerance, rtol=tolerance)
