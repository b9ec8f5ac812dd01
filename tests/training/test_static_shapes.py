"""Batches padded to a few shapes, and steps replayed on them."""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dcgcn_pyg.api import fitting
from dcgcn_pyg.data.static_shapes import Sizes, StaticShapes
from dcgcn_pyg.training import trials
from dcgcn_pyg.training.fast_paths import GRAPHS, Trial
from dcgcn_pyg.training.replay import Replayer
from dcgcn_pyg.training.step import Stepper
from tests.commands import TOKEN_MODELS, logged, trained, weights

CPU = torch.device("cpu")
EXACT = {"dropout": 0, "optimizer": "adamw", "batch_size": 7}
OWN = {"guided_exact": {"label_dropout": 0}, "glimpse": {"region_dropout": 0}} | {
    name: {"answer_dropout": 0} for name in ("butd", "regat", "ban")
}


def first_gradients(monkeypatch, cache, run, **settings):
    found, update = [], Stepper._update

    def keep(stepper):
        found.append([weight.grad.clone() for weight in stepper.model.parameters()])
        update(stepper)

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "_update", keep)
        trained(cache, run, epochs=1, lr=1e-9, **EXACT, **settings)
    return found, logged(run)


@pytest.mark.parametrize(
    ("corpus", "settings"),
    [
        *(("tiny_cache", {"model": name, **OWN.get(name, {})}) for name in TOKEN_MODELS),
        (
            "tiny_cache",
            {"question_graph": "complete", "spatial_classes": True, "learned_mixin": True, "accumulate": 2},
        ),
        ("scene_cache", {"image_graph": "relations", "dependency_labels": True}),
        ("scene_cache", {"model": "guided_exact", "label_dropout": 0}),
    ],
    ids=str,
)
def test_padding_changes_neither_loss_nor_gradients(request, monkeypatch, tmp_path, corpus, settings):
    cache = request.getfixturevalue(corpus)
    plain, padded = (
        first_gradients(monkeypatch, cache, tmp_path / str(static), static_shapes=static, **settings)
        for static in (False, True)
    )
    torch.testing.assert_close(padded, plain, rtol=1e-3, atol=1e-5)


def test_few_shapes_and_little_waste():
    batches = [trials.generated_batch(64, seed) for seed in range(100)]
    padded = list(map(StaticShapes(batches[:48], 64, trials.MOST_WORDS).padded, batches))
    assert all(each.static for each in padded)
    assert 1 < len({tuple(tensor.shape for tensor in each.tensors().values()) for each in padded}) <= 8
    real, whole = (np.sum(list(map(Sizes.of, each)), axis=0)[:4] for each in (batches, padded))
    assert (real / whole > 0.85).all()


def test_a_batch_that_fits_no_shape_stays_as_it_is():
    batch = trials.generated_batch(8, 0)
    assert StaticShapes([trials.generated_batch(2, seed) for seed in range(4)], 2, 14).padded(batch) is batch


class Launches(TorchDispatchMode):
    """Each operator with its shapes and its plain arguments: all that a CUDA graph would freeze."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        leaves = tree_leaves((arguments, options))
        if "profiler" not in str(operator):
            self.seen.append((operator, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        return operator(*arguments, **options or {})


@pytest.mark.parametrize(("model", "backend"), [("dcgcn", "fused"), ("guided_exact", None)])
def test_two_batches_of_a_shape_launch_the_same_and_read_nothing_back(
    stand_in_graphs, monkeypatch, model, backend
):
    batches = [trials.generated_batch(questions, seed) for seed, questions in enumerate((8, 8, 8, 7, 5))]
    shapes, stepper = StaticShapes(batches[:3], 8, 14), trials._stepper(model, [GRAPHS], 8, CPU)
    stepper.step(0, 1e-4, np.arange(8), iter([shapes.padded(batches[0])]))
    monkeypatch.setattr("dcgcn_pyg.nn.edges._can_read", lambda index: False)  # As on a GPU.
    monkeypatch.setattr("dcgcn_pyg.nn.layout.to_device", None)
    runs = []
    for batch in map(shapes.padded, batches[3:]):
        with Launches() as launches:
            stepper._update_from(batch)
        runs.append(launches.seen)
    assert runs[0] == runs[1]
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    # These two wait only for a mask, or without an output size.
    assert {str(operator) for operator, _ in runs[0] if waits & set(operator.tags)} <= {
        "aten.index.Tensor",
        "aten.repeat_interleave.Tensor",
    }


@pytest.fixture
def stand_in_graphs(monkeypatch):
    """A capture does no work, and a replay does the captured step on whatever its inputs then hold."""
    state, call = SimpleNamespace(capturing=None, replays=0), Replayer.__call__

    @contextmanager
    def capture(graph, pool, stream):
        state.capturing = graph
        yield
        state.capturing = None

    def with_deferred_update(replayer, update, given):
        def deferred(batch):
            if not state.capturing:
                return update(batch)
            loss = torch.zeros(())

            def replay():
                state.replays += 1
                loss.copy_(update(batch.with_tensors(lambda tensor: tensor)))

            state.capturing.replay = replay
            return loss

        return call(replayer, deferred, given)

    monkeypatch.setattr(Replayer, "__call__", with_deferred_update)
    for name in ("CUDAGraph", "Stream", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    return state


@pytest.mark.parametrize("settings", [{"max_gradient_norm": 1}, {"model": "guided_exact"}], ids=str)
def test_a_replayed_run_equals_a_plain_one_and_resumes(
    stand_in_graphs, monkeypatch, tiny_cache, tmp_path, settings
):
    settings |= {"epochs": 4, "static_shapes": True}
    trained(tiny_cache, tmp_path / "plain", **settings)
    monkeypatch.setattr(fitting, "chosen_paths", lambda *_: {GRAPHS})
    with monkeypatch.context() as patch:
        patch.setattr("dcgcn_pyg.training.loop._call_back", lambda _, epoch: epoch.epoch == 2)
        trained(tiny_cache, tmp_path / "replayed", **settings)
    trained(tiny_cache, tmp_path / "replayed", "--resume", **settings)
    assert stand_in_graphs.replays > 4
    assert logged(tmp_path / "replayed") == pytest.approx(logged(tmp_path / "plain"), rel=1e-4)
    torch.testing.assert_close(
        *(weights(tmp_path / name, "state") for name in ("replayed", "plain")), rtol=0.01, atol=1e-3
    )


def test_graphs_go_with_their_stepper_and_wait_for_no_collection(stand_in_graphs):
    trials._stepper("guided_exact", [], 4, CPU)  # The first optimiser imports modules, which keep its frames.
    stepper = trials._stepper("guided_exact", [GRAPHS], 4, CPU)
    replayer = weakref.ref(stepper._replay)
    gc.disable()
    try:
        del stepper
        assert replayer() is None
    finally:
        gc.enable()


def test_the_trial_passes_a_right_replay_and_finds_stale_inputs(stand_in_graphs, monkeypatch):
    monkeypatch.setattr(trials, "ROUNDS", 1)
    assert not trials.verdict_on(Trial(GRAPHS, "guided_exact", ()), CPU).fault
    monkeypatch.setattr(torch, "_foreach_copy_", lambda *_: None)
    assert "differ" in trials.verdict_on(Trial(GRAPHS, "guided_exact", ()), CPU).fault
