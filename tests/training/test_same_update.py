"""How the work is done does not change what is learned."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dcgcn_pyg import train
from tests.commands import logged, scored, train_arguments, trained, try_training
from tests.own_parts import AWKWARD_RUN, MEASURED_RUN
from tests.preprocessing.commands import error_of


@pytest.fixture(scope="module")
def plain(tiny_cache, tmp_path_factory):
    run = tmp_path_factory.mktemp("plain")
    trained(tiny_cache, run, dropout=0)
    return run


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 0),
        ({"workers": 2, "start_method": "fork"}, 0),
        ({"workers": 1, "start_method": "spawn"}, 0),
        ({"accumulate": 3}, 1e-5),
        ({"accumulate": 20}, 1e-5),
        ({"backend": "scatter"}, 1e-5),
        ({"compile": True}, 1e-5),
        ({"precision": "bf16"}, 1e-2),
        pytest.param({"device": "cuda", "precision": "fp32"}, 1e-3, marks=pytest.mark.gpu),
        pytest.param(
            {"device": "cuda", "precision": "fp32", "backend": "fused"}, 1e-3, marks=pytest.mark.gpu
        ),
        pytest.param({"device": "cuda", "precision": "bf16", "compile": True}, 2e-2, marks=pytest.mark.gpu),
        pytest.param(
            {"device": "cuda", "precision": "fp16"}, 0.2, marks=pytest.mark.gpu
        ),  # Skips its first steps.
    ],
    ids=str,
)
def test_the_losses_are_those_of_a_plain_run(tiny_cache, tmp_path, plain, settings, tolerance):
    trained(tiny_cache, tmp_path, dropout=0, **settings)
    assert logged(tmp_path) == pytest.approx(logged(plain), rel=tolerance, abs=0)


def test_another_seed_gives_other_losses(tiny_cache, tmp_path, plain):
    trained(tiny_cache, tmp_path, "--seed", 1, dropout=0)
    assert logged(tmp_path) != pytest.approx(logged(plain), rel=1e-3)


# One launch serves three checks, since starting three interpreters takes most of the time.
TRAININGS = """
import sys
from dcgcn_pyg.cli.train import main

main(sys.argv[3:])
import tests.own_parts
from dcgcn_pyg import train

def stop_after_two(epoch):
    print("callback", epoch["epoch"])
    if epoch["epoch"] == 2:
        raise StopIteration

train(*sys.argv[1:3], **tests.own_parts.AWKWARD_RUN, seeds=[0], callbacks=[stop_after_two])
train(sys.argv[1], sys.argv[2] + "-losses", **tests.own_parts.MEASURED_RUN, accumulate=2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_learn_what_one_does(tiny_cache, tmp_path, plain):
    ours, own = tmp_path / "ours", tmp_path / "own"
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = ["--no-python", sys.executable, "-c", TRAININGS, tiny_cache, own]
    finished = subprocess.run(
        [*launcher, *loopback, *script, *train_arguments(tiny_cache, ours, dropout=0, accumulate=2)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    assert "on 2 x cpu" in finished.stderr
    assert finished.stderr.count("epoch 2/2: loss") == 1
    assert logged(ours) == pytest.approx(logged(plain), rel=1e-5)
    assert logged(ours, "val_accuracy") == logged(plain, "val_accuracy")
    assert scored(ours, "--cache", tiny_cache, "--split", "val")["accuracy"] == max(
        logged(plain, "val_accuracy")
    )

    assert finished.stdout == "callback 1\ncallback 2\n"
    alone = train(tiny_cache, tmp_path / "alone", **AWKWARD_RUN)
    assert logged(own / "seed-0") == pytest.approx(logged(alone)[:2], rel=1e-4)
    alone = train(tiny_cache, tmp_path / "losses", **MEASURED_RUN)
    for name in ("train_loss", "ids", "first"):
        assert logged(tmp_path / "own-losses", name) == pytest.approx(logged(alone, name), rel=1e-5)


def test_fp16_needs_a_gpu(tiny_cache, tmp_path):
    assert "needs a GPU" in error_of(try_training(tiny_cache, tmp_path, precision="fp16"))
