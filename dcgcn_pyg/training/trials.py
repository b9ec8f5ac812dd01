"""Compare one fast path with the plain one, on values, gradients and time.

`fast_paths` runs this file as a child process, with the arguments DEVICE PATH MODEL [OTHER_PATH ...].
"""

import math
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

import msgspec
import numpy as np
import torch
from torch import Tensor

from dcgcn_preprocess.base.devices import using
from dcgcn_preprocess.base.ranks import World
from dcgcn_preprocess.graphs.spatial import SPATIAL_CLASSES
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.graphs import SPATIAL, with_image_graph
from dcgcn_pyg.data.static_shapes import StaticShapes
from dcgcn_pyg.models.base import build_model
from dcgcn_pyg.nn.conv import DCGCNConv
from dcgcn_pyg.training.fast_paths import GRAPHS, KERNEL, PRECISION, Trial, Verdict
from dcgcn_pyg.training.objective import Objective
from dcgcn_pyg.training.settings import Override, new_config
from dcgcn_pyg.training.step import Precision, Stepper

# The generated data.
VOCABULARY_WORDS = 100
ANSWERS = 100
FEATURE_WIDTH = 256
FEWEST_WORDS, MOST_WORDS = 2, 14  # in a question
FEWEST_REGIONS, MOST_REGIONS = 10, 60  # in an image
IMAGE_SIDE = 100  # in pixels

# Questions in a batch. Only tests and the doctor run trials on other devices than a GPU.
KERNEL_QUESTIONS, KERNEL_QUESTIONS_ON_CPU = 64, 4
PRECISION_QUESTIONS, PRECISION_QUESTIONS_ON_CPU = 256, 8  # Large, so that products outweigh their launches.
GRAPHS_QUESTIONS, GRAPHS_QUESTIONS_ON_CPU = 64, 8

# The layers of the kernel's trial.
LAYER_WIDTH = 512
LAYER_HEADS = 4
EDGE_WIDTH = 3

# The steps of the trial of CUDA graphs.
DISTINCT_BATCHES = 6
PASSES = 3  # over those batches, so that each shape is warmed up, captured and replayed
FIRST_RATE, LAST_RATE = 1e-6, 1e-4

ROUNDS = 5  # of timing

# Tolerances, as the norm of the difference over the norm of the plain result. Rounding flips ReLUs, so
# gradients differ more than values do.
FLOAT32_VALUES = 2e-3
FLOAT32_GRADIENTS = 0.01
ROUNDED_VALUES = 0.05
ROUNDED_GRADIENTS = 0.25
REPLAYED_LOSSES = 0.01


class MismatchError(Exception):
    """The fast path's results are not the plain path's."""


def generated_batch(questions: int, seed: int) -> VQABatch:
    """A random batch on the host. Words are joined in a chain, and regions by the `spatial` graph."""
    random = np.random.default_rng(seed)
    word_counts = random.integers(FEWEST_WORDS, MOST_WORDS + 1, questions)
    region_counts = random.integers(FEWEST_REGIONS, MOST_REGIONS + 1, questions)
    tokens = random.integers(VOCABULARY_WORDS, size=word_counts.sum())
    features = random.normal(size=(region_counts.sum(), FEATURE_WIDTH))
    points = random.uniform(0, IMAGE_SIDE, (region_counts.sum(), 2, 2))  # [regions, two points, x and y]
    corners = np.sort(points, axis=1)
    answers = random.integers(ANSWERS, size=questions)
    batch = VQABatch(
        tokens=torch.from_numpy(tokens),
        word_edges=_chain_edges(word_counts),
        word_edge_type=None,
        word_counts=word_counts,
        features=torch.from_numpy(features).half(),
        boxes=torch.from_numpy(corners).float().flatten(1),
        image_sizes=torch.full((questions, 2), IMAGE_SIDE),
        region_edges=None,
        region_counts=region_counts,
        target=torch.eye(ANSWERS)[answers],
    )
    return with_image_graph(batch, SPATIAL).paired()


def _chain_edges(word_counts: np.ndarray) -> Tensor:
    """Edges both ways between neighbouring words of a question: `[2, edges]`, sorted by target."""
    first_words = word_counts.cumsum() - word_counts
    later_words = torch.from_numpy(np.setdiff1d(np.arange(word_counts.sum()), first_words))
    sources = torch.cat([later_words - 1, later_words])
    targets = torch.cat([later_words, later_words - 1])
    return torch.stack([sources, targets])[:, targets.argsort(stable=True)]


def require_close(what: str, fast: Sequence[Tensor], plain: Sequence[Tensor], tolerance: float) -> None:
    """Compare each side's tensors as one long vector."""

    def as_vector(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([tensor.detach().float().flatten() for tensor in tensors])

    expected = as_vector(plain)
    error = float((as_vector(fast) - expected).norm() / expected.norm())
    if math.isnan(error) or error > tolerance:
        raise MismatchError(f"its {what} differ from the plain path's by {error:.1%}")


def timed(plain: Callable[[], object], fast: Callable[[], object], device: torch.device) -> Verdict:
    """Each side's median time. The sides take turns, after one round to warm up."""

    def seconds_of(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        torch.ones((), device=device).item()  # Reading a value waits until the device has finished.
        return time.perf_counter() - start

    seconds_of(plain)
    seconds_of(fast)
    rounds = [(seconds_of(plain), seconds_of(fast)) for _ in range(ROUNDS)]
    plain_seconds, fast_seconds = np.median(rounds, axis=0).tolist()
    return Verdict(plain_seconds=plain_seconds, fast_seconds=fast_seconds)


def try_kernel(trial: Trial, device: torch.device) -> Verdict:
    """Check the paper's layer, and one with heads, edge types and edge features, each in both precisions.

    The time is that of the paper's layer in float32.
    """
    questions = KERNEL_QUESTIONS if device.type == "cuda" else KERNEL_QUESTIONS_ON_CPU
    batch = generated_batch(questions, seed=0).to(device)
    edges = batch.region_edges
    assert edges is not None
    x, out_gradient = torch.randn(2, len(batch.boxes), LAYER_WIDTH, device=device)
    x.requires_grad_()
    typed_layer = DCGCNConv(
        LAYER_WIDTH, heads=LAYER_HEADS, edge_dim=EDGE_WIDTH, num_relations=SPATIAL_CLASSES
    ).to(device)
    typed_inputs = {
        "edge_type": batch.region_edge_type,
        "edge_attr": torch.randn(edges.size(1), EDGE_WIDTH, device=device),
    }
    paper_layer = DCGCNConv(LAYER_WIDTH).to(device)
    mixed = Precision("mixed", device)
    float32 = Precision("fp32", device)

    def output_and_gradients(
        layer: DCGCNConv, edge_inputs: Mapping[str, Tensor | None], precision: Precision, backend: str
    ) -> tuple[Tensor, Sequence[Tensor]]:
        layer.backend = backend
        with precision.autocast():
            out = layer(x, edges, **edge_inputs)
        return out, torch.autograd.grad(out, [x, *layer.parameters()], out_gradient.to(out.dtype))

    for layer, edge_inputs in ((typed_layer, typed_inputs), (paper_layer, {})):
        for precision, value_tolerance, gradient_tolerance in (
            (mixed, ROUNDED_VALUES, ROUNDED_GRADIENTS),
            (float32, FLOAT32_VALUES, FLOAT32_GRADIENTS),
        ):
            fused_out, fused_gradients = output_and_gradients(layer, edge_inputs, precision, "fused")
            plain_out, plain_gradients = output_and_gradients(layer, edge_inputs, precision, "scatter")
            require_close("values", [fused_out], [plain_out], value_tolerance)
            for fused, plain in zip(fused_gradients, plain_gradients, strict=True):
                require_close("gradients", [fused], [plain], gradient_tolerance)
    run_paper_layer = partial(output_and_gradients, paper_layer, {}, float32)
    return timed(lambda: run_paper_layer("scatter"), lambda: run_paper_layer("fused"), device)


def _stepper(model: str, paths: Collection[str], questions: int, device: torch.device) -> Stepper:
    """A stepper of a new model, which has the same first weights at each call, and no dropout."""
    settings = {
        "model": model,
        "preset": "paper" if device.type == "cuda" else "small",
        "dropout": 0,
        "batch_size": questions,
        "image_graph": SPATIAL,
        "num_relations": SPATIAL_CLASSES,
    }
    config = new_config([Override(key, value, "the check") for key, value in settings.items()])
    torch.manual_seed(0)
    objective = Objective(build_model(config.model, VOCABULARY_WORDS, ANSWERS, FEATURE_WIDTH))
    return Stepper(objective, config, device, World(), paths)


def try_precision(trial: Trial, device: torch.device) -> Verdict:
    """Check the losses and gradients of one batch."""
    questions = PRECISION_QUESTIONS if device.type == "cuda" else PRECISION_QUESTIONS_ON_CPU
    rows = np.arange(questions)
    batch = generated_batch(questions, seed=0).to(device)
    plain = _stepper(trial.model, trial.beside, questions, device)
    mixed = _stepper(trial.model, (*trial.beside, PRECISION), questions, device)

    def losses_and_gradients(stepper: Stepper) -> tuple[Tensor, Sequence[Tensor]]:
        with stepper.precision.autocast():
            losses = stepper.objective(_fresh_copy(batch), rows)
        return losses, torch.autograd.grad(losses.sum(), list(stepper.model.parameters()))

    mixed_losses, mixed_gradients = losses_and_gradients(mixed)
    plain_losses, plain_gradients = losses_and_gradients(plain)
    require_close("losses", [mixed_losses], [plain_losses], ROUNDED_VALUES)
    require_close("gradients", mixed_gradients, plain_gradients, ROUNDED_GRADIENTS)
    return timed(lambda: losses_and_gradients(plain), lambda: losses_and_gradients(mixed), device)


def try_graphs(trial: Trial, device: torch.device) -> Verdict:
    """Check whole steps on changing batches at a changing rate, so that a value frozen in a graph shows."""
    questions = GRAPHS_QUESTIONS if device.type == "cuda" else GRAPHS_QUESTIONS_ON_CPU
    rows = np.arange(questions)
    on_host = [generated_batch(questions, seed) for seed in range(DISTINCT_BATCHES)]
    shapes = StaticShapes(on_host, questions, MOST_WORDS)
    unpadded = [batch.to(device) for batch in on_host]
    padded = [shapes.padded(batch).to(device) for batch in on_host]
    plain = _stepper(trial.model, trial.beside, questions, device)
    replayed = _stepper(trial.model, (*trial.beside, GRAPHS), questions, device)
    first_weights = [weight.detach().clone() for weight in plain.model.parameters()]
    step_numbers = count()

    def losses_of_steps(stepper: Stepper, batches: Sequence[VQABatch]) -> list[Tensor]:
        rates = np.geomspace(FIRST_RATE, LAST_RATE, len(batches)).tolist()
        return [
            stepper.step(next(step_numbers), rate, rows, iter([_fresh_copy(batch)]))
            for rate, batch in zip(rates, batches, strict=True)
        ]

    def weight_changes(stepper: Stepper) -> list[Tensor]:
        return [now - first for now, first in zip(stepper.model.parameters(), first_weights, strict=True)]

    replayed_losses = losses_of_steps(replayed, padded * PASSES)
    plain_losses = losses_of_steps(plain, unpadded * PASSES)
    require_close("losses", replayed_losses, plain_losses, REPLAYED_LOSSES)
    require_close("updates", weight_changes(replayed), weight_changes(plain), ROUNDED_GRADIENTS)
    return timed(lambda: losses_of_steps(plain, unpadded), lambda: losses_of_steps(replayed, padded), device)


def _fresh_copy(batch: VQABatch) -> VQABatch:
    """The same tensors, without what an earlier forward pass has cached on the batch."""
    return replace(batch)


_TRIAL_OF_PATH = {KERNEL: try_kernel, PRECISION: try_precision, GRAPHS: try_graphs}


def verdict_on(trial: Trial, device: torch.device) -> Verdict:
    torch.manual_seed(0)
    try:
        with using(device):
            return _TRIAL_OF_PATH[trial.path](trial, device)
    except MismatchError as mismatch:
        return Verdict(str(mismatch))


if __name__ == "__main__":
    device_name, path, model, *beside = sys.argv[1:]
    verdict = verdict_on(Trial(path, model, tuple(beside)), torch.device(device_name))
    print(msgspec.json.encode(verdict).decode())
