"""Checking a fast path in a child process, and what training makes of each outcome."""

import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from dcgcn_pyg import doctor
from dcgcn_pyg.nn.kernels import cpu
from dcgcn_pyg.training import fast_paths, trials
from dcgcn_pyg.training.fast_paths import GRAPHS, KERNEL, PRECISION, Trial, chosen_paths
from dcgcn_pyg.training.settings import from_assignment, new_config
from tests.commands import call

CPU, GPU = torch.device("cpu"), torch.device("cuda")
FASTER = """print('{"plain_seconds": 2, "fast_seconds": 1}')"""


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """With this program as each trial, on a GPU that has only a name: the paths, and what was said."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(fast_paths, "device_name", lambda device: "some GPU")

    def with_trial(program, *settings, can_replay=True):
        monkeypatch.setattr(fast_paths, "TRIAL", [sys.executable, "-c", f"import os, sys, time\n{program}"])
        reporter = Mock()
        paths = chosen_paths(new_config(list(map(from_assignment, settings))), can_replay, GPU, reporter)
        return paths, [(kind, text) for kind, (text,), _ in reporter.method_calls if "checking" not in text]

    return with_trial


def test_right_and_faster_paths_are_taken_and_remembered_for_these_versions(choose, monkeypatch):
    paths, [(kind, line)] = choose(FASTER)
    assert (paths, kind, line.count("on (2.00 times as fast)")) == ({KERNEL, PRECISION, GRAPHS}, "note", 3)
    assert choose("os.abort()")[0] == paths
    monkeypatch.setattr(fast_paths, "device_name", lambda device: "another GPU")
    assert not choose("sys.exit(1)")[0]


@pytest.mark.parametrize(
    ("program", "kind", "reason"),
    [
        ("os.kill(os.getpid(), 9)", "warn", "its check crashed: status -9"),
        ("raise RuntimeError('no compiler')", "warn", "its check crashed: RuntimeError: no compiler"),
        ("print('noise')", "warn", "its check crashed: status 0"),
        ("time.sleep(60)", "warn", "its check did not end in 2 seconds"),
        ("""print('{"fault": "its values differ"}')""", "warn", "its values differ"),
        ("""print('{"plain_seconds": 1, "fast_seconds": 2}')""", "note", "0.50 times as fast"),
    ],
)
def test_any_other_outcome_leaves_that_path_off_in_one_line(choose, monkeypatch, program, kind, reason):
    monkeypatch.setattr(fast_paths, "TRIAL_SECONDS", 2)
    paths, [said] = choose(f"if sys.argv[2] == {KERNEL!r}: {program}\nelse: {FASTER}")
    assert (paths, said[0]) == ({PRECISION, GRAPHS}, kind)
    assert f"fused kernel off ({reason})" in said[1]


@pytest.mark.parametrize(
    ("program", "seconds"),
    [
        ("raise RuntimeError('CUDA out of memory')", 60),
        ("os.kill(os.getpid(), 9)", 60),
        ("time.sleep(60)", 0.01),
    ],
)
def test_a_busy_machine_is_checked_again(choose, monkeypatch, program, seconds):
    with monkeypatch.context() as patch:
        patch.setattr(fast_paths, "TRIAL_SECONDS", seconds)
        assert not choose(program)[0]
    assert len(choose(FASTER)[0]) == 3


def test_what_the_user_chose_is_not_checked_but_the_rest_is_checked_beside_it(choose):
    assert choose("os.abort()", "backend=scatter", "precision=fp32", "static_shapes=false") == (set(), [])
    program = f"assert sys.argv[2:] == {[GRAPHS, 'dcgcn', KERNEL, PRECISION]}\n{FASTER}"
    assert choose(program, "backend=fused", "precision=bf16")[0] == {GRAPHS}
    assert choose(FASTER, "model=mcan", can_replay=False)[0] == {PRECISION}


@pytest.mark.parametrize(("model", "tried"), [("guided_exact", "guided_exact"), ("mcan", "dcgcn")])
def test_only_a_model_that_declares_replay_is_tried_itself(choose, model, tried):
    program = f"assert sys.argv[3] == {tried!r}\n{FASTER}"
    assert choose(program, f"model={model}", can_replay=False)[0] == {PRECISION}


@pytest.mark.parametrize("can_replay", [True, False])
def test_a_model_that_may_turn_autocast_off_keeps_its_float32_weights(can_replay):
    stepper = trials._stepper("dcgcn", [PRECISION], 4, CPU)
    stepper._device = GPU
    stepper.model.can_replay = can_replay
    assert stepper._rounds_weights_together() == can_replay


def test_the_trial_finds_a_wrong_gradient(monkeypatch):
    def without_edge_types(*arguments):
        *others, d_relations = backward(*arguments)
        return *others, 0 * d_relations

    backward = cpu.backward
    monkeypatch.setattr(cpu, "backward", without_edge_types)
    assert "gradients differ" in trials.verdict_on(Trial(KERNEL, "dcgcn", ()), CPU).fault


def test_the_doctor_s_page(monkeypatch, tmp_path):
    """The kernel's trial runs as a real child. The others run here, which saves importing torch for each."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tried = fast_paths._tried
    monkeypatch.setattr(
        fast_paths,
        "_tried",
        lambda trial, device: (tried if trial.path == KERNEL else trials.verdict_on)(trial, device),
    )
    page = call(doctor.main, ["--device=cpu"]).output
    assert f"- torch: {torch.__version__}" in page
    assert page.count("| correct, and") == 3


@pytest.mark.parametrize("model", ["dcgcn", "guided_exact"])
def test_rounding_all_weights_at_once_equals_autocast(model):
    stepper, found = trials._stepper(model, [PRECISION], 4, CPU), []
    for stepper.objective.rounded_dtype in (None, torch.bfloat16):
        with stepper.precision.autocast():
            loss = stepper.objective(trials.generated_batch(4, 0), np.arange(4)).sum()
        found.append([loss, *torch.autograd.grad(loss, list(stepper.model.parameters()))])
    torch.testing.assert_close(*found)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["dcgcn", "guided_exact"])
@pytest.mark.parametrize(
    ("path", "beside"), [(KERNEL, ()), (PRECISION, ()), (GRAPHS, ()), (GRAPHS, (KERNEL, PRECISION))]
)
def test_each_fast_path_is_right_on_a_gpu(model, path, beside):
    assert not fast_paths._tried(Trial(path, model, beside), GPU).fault
