"""One fast path against the plain one, on values, gradients and time. `fast_paths` runs it as a child."""

import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import count, product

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

WORDS, ANSWERS, FEATURES, MOST_WORDS = 100, 100, 256, 14
ROUNDS, STEPS = 5, 6
# Of the difference's norm over the plain result's. Rounding flips ReLUs, so gradients differ more.
EXACT, ROUNDED_VALUES, ROUNDED_GRADIENTS = 2e-3, 0.05, 0.25


class MismatchError(Exception):
    pass


def generated_batch(questions: int, seed: int) -> VQABatch:
    """On the host, with 10 to 60 regions an image, joined by typed edges to their nearest neighbours."""
    random = np.random.default_rng(seed)
    words, regions = random.integers(2, MOST_WORDS + 1, questions), random.integers(10, 61, questions)
    later = torch.from_numpy(np.setdiff1d(np.arange(words.sum()), words.cumsum() - words))
    chains = torch.stack([torch.cat([later - 1, later]), torch.cat([later, later - 1])])
    batch = VQABatch(
        tokens=torch.from_numpy(random.integers(WORDS, size=words.sum())),
        word_edges=chains[:, chains[1].argsort(stable=True)],
        word_edge_type=None,
        word_counts=words,
        features=torch.from_numpy(random.normal(size=(regions.sum(), FEATURES))).half(),
        boxes=torch.from_numpy(np.sort(random.uniform(0, 100, (regions.sum(), 2, 2)), axis=1))
        .float()
        .flatten(1),
        image_sizes=torch.full((questions, 2), 100),
        region_edges=None,
        region_counts=regions,
        target=torch.eye(ANSWERS)[random.integers(ANSWERS, size=questions)],
    )
    return with_image_graph(batch, SPATIAL).paired()


def require_close(what: str, found: Sequence[Tensor], plain: Sequence[Tensor], tolerance: float) -> None:
    ours, true = (torch.cat([part.detach().float().flatten() for part in each]) for each in (found, plain))
    if not (error := float((ours - true).norm() / true.norm())) <= tolerance:  # NaN fails too.
        raise MismatchError(f"its {what} differ from the plain path's by {error:.1%}")


def timed(plain: Callable[[], object], fast: Callable[[], object], device: torch.device) -> Verdict:
    """The median of some rounds, taken in turns after one to warm up."""
    seconds = []
    for work in (plain, fast) * (ROUNDS + 1):
        start = time.perf_counter()
        work()
        torch.ones((), device=device).item()  # It waits for the work.
        seconds.append(time.perf_counter() - start)
    return Verdict("", *np.median(np.reshape(seconds[2:], (-1, 2)), axis=0).tolist())


def try_kernel(trial: Trial, device: torch.device) -> Verdict:
    """The paper's layer, and one with heads, types and edge features, each in both precisions."""
    batch = generated_batch(64 if device.type == "cuda" else 4, 0).to(device)
    edges, types, width = batch.region_edges, batch.region_edge_type, 512
    assert edges is not None
    x, d_out = torch.randn(2, len(batch.boxes), width, device=device)
    typed = DCGCNConv(width, heads=4, edge_dim=3, num_relations=SPATIAL_CLASSES)
    labels = {"edge_type": types, "edge_attr": torch.randn(edges.size(1), 3, device=device)}

    def through(backend: str) -> list[Tensor]:
        conv.backend, leaves = backend, [x.requires_grad_(), *conv.to(device).parameters()]
        with precision.autocast():
            out = conv(x, edges, **given)
        return [out, *torch.autograd.grad(out, leaves, d_out.to(out.dtype))]

    precisions = Precision("mixed", device), Precision("fp32", device)
    for (conv, given), precision in product(((typed, labels), (DCGCNConv(width), {})), precisions):  # noqa: B007
        tolerances = (EXACT, 5 * EXACT) if precision.name == "fp32" else (ROUNDED_VALUES, ROUNDED_GRADIENTS)
        (out, *gradients), (true, *true_gradients) = through("fused"), through("scatter")
        require_close("values", [out], [true], tolerances[0])
        for gradient, true_gradient in zip(gradients, true_gradients, strict=True):
            require_close("gradients", [gradient], [true_gradient], tolerances[1])
    return timed(lambda: through("scatter"), lambda: through("fused"), device)


def _stepper(model: str, paths: Collection[str], questions: int, device: torch.device) -> Stepper:
    """From the same weights each time, and without dropout."""
    settings = {"model": model, "preset": "paper" if device.type == "cuda" else "small", "dropout": 0}
    settings |= {"batch_size": questions, "image_graph": SPATIAL, "num_relations": SPATIAL_CLASSES}
    config = new_config([Override(key, value, "the check") for key, value in settings.items()])
    torch.manual_seed(0)
    objective = Objective(build_model(config.model, WORDS, ANSWERS, FEATURES))
    return Stepper(objective, config, device, World(), paths)


def try_precision(trial: Trial, device: torch.device) -> Verdict:
    """With a large batch, where the products count and not their launches."""
    rows = np.arange(256 if device.type == "cuda" else 8)
    batch = generated_batch(len(rows), 0).to(device)
    plain, mixed = (
        _stepper(trial.model, (*trial.beside, *more), len(rows), device) for more in ((), (PRECISION,))
    )

    def through(stepper: Stepper) -> Sequence[Tensor]:
        with stepper.precision.autocast():
            losses = stepper.objective(replace(batch), rows)
        return losses, *torch.autograd.grad(losses.sum(), list(stepper.model.parameters()))

    (losses, *gradients), (true, *true_gradients) = through(mixed), through(plain)
    require_close("losses", [losses], [true], ROUNDED_VALUES)
    require_close("gradients", gradients, true_gradients, ROUNDED_GRADIENTS)
    return timed(lambda: through(plain), lambda: through(mixed), device)


def try_graphs(trial: Trial, device: torch.device) -> Verdict:
    """Whole steps on changing batches at a changing rate, so that a value frozen into the graph shows."""
    rows, numbers = np.arange(64 if device.type == "cuda" else 8), count()
    batches = [generated_batch(len(rows), seed) for seed in range(STEPS)]
    shapes = StaticShapes(batches, len(rows), MOST_WORDS)
    # Every batch comes thrice, so that each shape is warmed up, captured and replayed.
    own, padded = ([each.to(device) for each in side] * 3 for side in (batches, map(shapes.padded, batches)))
    plain, replayed = (
        _stepper(trial.model, (*trial.beside, *more), len(rows), device) for more in ((), (GRAPHS,))
    )
    first = [weight.detach().clone() for weight in plain.model.parameters()]

    def through(stepper: Stepper, some: Sequence[VQABatch]) -> list[Tensor]:
        rates = np.geomspace(1e-6, 1e-4, len(some)).tolist()
        return [
            stepper.step(next(numbers), rate, rows, iter([replace(each)]))
            for rate, each in zip(rates, some, strict=True)
        ]

    require_close("losses", through(replayed, padded), through(plain, own), ROUNDED_VALUES / 5)
    moved, true = (
        [now - old for now, old in zip(each.model.parameters(), first, strict=True)]
        for each in (replayed, plain)
    )
    require_close("updates", moved, true, ROUNDED_GRADIENTS)
    return timed(lambda: through(plain, own[:STEPS]), lambda: through(replayed, padded[:STEPS]), device)


def verdict_on(trial: Trial, device: torch.device) -> Verdict:
    torch.manual_seed(0)
    try:
        with using(device):
            return {KERNEL: try_kernel, PRECISION: try_precision, GRAPHS: try_graphs}[trial.path](
                trial, device
            )
    except MismatchError as mismatch:
        return Verdict(str(mismatch))


if __name__ == "__main__":
    _, name, path, model, *beside = sys.argv
    print(msgspec.json.encode(verdict_on(Trial(path, model, tuple(beside)), torch.device(name))).decode())
