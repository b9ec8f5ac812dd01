"""Time and memory of DCGCNConv, forward and backward, beside GATv2Conv and beside its own matrix products."""

import argparse
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from dcgcn_pyg import DCGCNConv
from dcgcn_pyg.nn import linear
from experiments.boxes import Boxes, add_boxes_flag
from experiments.measuring import Work, in_turns, peak_tensor_bytes, spread, threads
from experiments.reporting import RESULTS, markdown_table, publish

WIDTH, RELATIONS = 512, 310
BATCHES = ((64, 36), (16, 100))  # graphs, and nodes in each
CPU = torch.device("cpu")


def rivals(edge_index: Tensor, nodes: int) -> dict[str, Work]:
    """Each takes the gradients of its input and its weights. The floor has the layer's three products."""
    x = torch.randn(nodes, WIDTH, device=edge_index.device, requires_grad=True)
    types = torch.randint(RELATIONS, edge_index.shape[1:], device=edge_index.device)

    def work(layer: nn.Module, width: int, *graph: Tensor, **typed: Tensor) -> Work:
        leaves, d_out = [x, *layer.to(x.device).parameters()], x.new_empty(nodes, width).normal_()
        return lambda: torch.autograd.grad(layer(x, *graph, **typed), leaves, d_out)

    return {
        "fused": work(DCGCNConv(WIDTH, backend="fused"), WIDTH, edge_index),
        "typed": work(
            DCGCNConv(WIDTH, num_relations=RELATIONS, backend="fused"), WIDTH, edge_index, edge_type=types
        ),
        "floor": work(linear.Linear(WIDTH, 3 * WIDTH), 3 * WIDTH),
        "scatter": work(DCGCNConv(WIDTH, backend="scatter"), WIDTH, edge_index),
        "GATv2Conv": work(GATv2Conv(WIDTH, WIDTH, add_self_loops=False), WIDTH, edge_index),
    }


def side_by_side(works: dict[str, Work], device: torch.device, rounds: int) -> dict[str, str]:
    seconds = in_turns(works, rounds)
    memory = {name: peak_tensor_bytes(works[name], device) / 1e6 for name in ("fused", "typed", "GATv2Conv")}
    return {
        **{f"{name}, ms": spread(1e3 * times, digits=1) for name, times in seconds.items()},
        "fused: times faster than GATv2Conv": spread(seconds["GATv2Conv"] / seconds["fused"]),
        "fused: times faster than scatter": spread(seconds["scatter"] / seconds["fused"]),
        "fused: time over the floor's": spread(seconds["fused"] / seconds["floor"]),
        "typed: time over fused": spread(seconds["typed"] / seconds["fused"]),
        "typed: memory over fused": f"{memory['typed'] / memory['fused']:.2f}",
        "peak memory, fused and GATv2Conv": "{fused:,.0f} and {GATv2Conv:,.0f} MB".format(**memory),
        "fused: memory over GATv2Conv's": f"{memory['fused'] / memory['GATv2Conv']:.3f}",
    }


def thread_gains(works: dict[str, Work], rounds: int) -> Iterator[tuple[str, str]]:
    def on(count: int, work: Work) -> None:
        with threads(count):
            work()

    names = "fused", "floor"
    seconds = in_turns({f"{name} {n}": partial(on, n, works[name]) for name in names for n in (1, 2)}, rounds)
    for name in names:
        yield (
            f"{name}: two threads, times faster than one",
            spread(seconds[f"{name} 1"] / seconds[f"{name} 2"]),
        )


def table(boxes: Boxes, device: torch.device, rounds: int) -> str:
    header, columns, boxes = [""], [], deepcopy(boxes)  # Each table draws the same graphs.
    for graphs, nodes in BATCHES:
        edge_index = boxes.edges(graphs, nodes).to(device)
        works = rivals(edge_index, graphs * nodes)
        header.append(f"{graphs} graphs of {nodes} nodes, {edge_index.size(1):,} edges")
        with threads(1):
            columns.append(side_by_side(works, device, rounds))
        if device == CPU:
            columns[-1].update(thread_gains(works, 3 * rounds))
    return markdown_table(header, [(row, *(column[row] for column in columns)) for row in columns[0]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    boxes = Boxes(args.boxes)
    sections = [
        f"Width {WIDTH}, float32, forward and backward, one thread, on graphs from {boxes.description}. "
        f"The floor is one `Linear({WIDTH}, {3 * WIDTH})` through the library that the layer uses. "
        f"The typed layer is the fused one with {RELATIONS} relations, drawn at random. "
        f"Medians of {args.rounds} rounds, and of {3 * args.rounds} for threads, with quartiles."
    ]
    if linear.ONEDNN_IS_FASTER:
        sections += [
            "## As installed: the layer and the floor multiply in oneDNN",
            table(boxes, CPU, args.rounds),
        ]
    with patch.object(linear, "ONEDNN_IS_FASTER", False):
        sections += ["## All multiply in torch's default library", table(boxes, CPU, args.rounds)]
    publish(RESULTS / "layer_speed.md", "The layer's speed", *sections)


if __name__ == "__main__":
    main()
