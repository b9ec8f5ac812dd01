"""Time and memory of DCGCNConv, forward and backward, beside GATv2Conv and beside its own matrix products."""

import argparse
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATv2Conv

from dcgcn_pyg import DCGCNConv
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
        "floor": work(nn.Linear(WIDTH, 3 * WIDTH), 3 * WIDTH),
        "scatter": work(DCGCNConv(WIDTH, backend="scatter"), WIDTH, edge_index),
        "GATv2Conv": work(GATv2Conv(WIDTH, WIDTH, add_self_loops=False), WIDTH, edge_index),
    }


def side_by_side(works: dict[str, Work], device: torch.device, rounds: int) -> dict[str, str]:
    seconds = in_turns(works, rounds, warm_ups=1, cpu_time=device == CPU)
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


def table(boxes: Boxes, device: torch.device, rounds: int) -> str:
    header, columns, boxes = [""], [], deepcopy(boxes)  # Each table draws the same graphs.
    for graphs, nodes in BATCHES:
        edge_index = boxes.edges(graphs, nodes).to(device)
        works = rivals(edge_index, graphs * nodes)
        header.append(f"{graphs} graphs of {nodes} nodes, {edge_index.size(1):,} edges")
        with threads(1):
            columns.append(side_by_side(works, device, rounds))
    return markdown_table(header, [(row, *(column[row] for column in columns)) for row in columns[0]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    boxes = Boxes(args.boxes)
    publish(
        RESULTS / "layer_speed.md",
        "The layer's speed",
        f"Width {WIDTH}, float32, forward and backward, on graphs from {boxes.description}. All rivals use "
        f"torch's matrix products. The floor is those products alone: one `nn.Linear({WIDTH}, {3 * WIDTH})`. "
        f"The typed layer is the fused one with {RELATIONS} relations, drawn at random. The rivals take "
        f"turns on one thread, in CPU time. Medians of {args.rounds} rounds, with quartiles.",
        table(boxes, CPU, args.rounds),
    )


if __name__ == "__main__":
    main()
