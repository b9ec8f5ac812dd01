import torch

from experiments import gpu_speed, layer_speed
from experiments.boxes import Boxes


def test_the_gpu_benchmark_runs_on_a_cpu_at_a_tiny_size(monkeypatch):
    """It is the only way to try that code without a GPU."""
    monkeypatch.setattr(layer_speed, "BATCHES", ((2, 5),))
    _, layer, _, training = gpu_speed.report(
        Boxes(None), torch.device("cpu"), 2, (("backend=fused", 2),), 1, "--set=hidden=8"
    )
    assert "2 graphs of 5 nodes" in layer
    assert training.splitlines()[-1].startswith("| backend=fused | 2 | ")
