"""How the layer's time and memory grow with nodes and with edges, out to ten times the usual batch."""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from experiments.boxes import Boxes, add_boxes_flag
from experiments.layer_speed import CPU, WIDTH, rivals
from experiments.measuring import in_turns, peak_tensor_bytes, spread, threads
from experiments.reporting import RESULTS, markdown_table, publish

LAYERS = {"fused": "DCGCNConv, fused", "GATv2Conv": "GATv2Conv"}
GRAPHS, NODES = 64, 36


class Point(NamedTuple):
    nodes: int
    edges: int
    milliseconds: dict[str, np.ndarray]
    megabytes: dict[str, float]


def measure(edge_index: Tensor, nodes: int, rounds: int) -> Point:
    works = {name: work for name, work in rivals(edge_index, nodes).items() if name in LAYERS}
    seconds = in_turns(works, rounds, warm_ups=1, cpu_time=True)
    times = {name: 1e3 * seconds[name] for name in works}
    memory = {name: peak_tensor_bytes(work, CPU) / 1e6 for name, work in works.items()}
    return Point(nodes, edge_index.size(1), times, memory)


def plot(sweeps: dict[str, list[Point]]) -> Figure:
    figure = Figure((9, 6), layout="constrained")
    for (size, points), column in zip(sweeps.items(), figure.subplots(2, 2, sharex="col").T, strict=True):
        thousands = [getattr(point, size) / 1e3 for point in points]
        for name, label in LAYERS.items():
            column[0].plot(thousands, [np.median(p.milliseconds[name]) for p in points], "o-", label=label)
            column[1].plot(thousands, [point.megabytes[name] for point in points], "o-")
        column[0].set_title(
            f"more graphs of {NODES} nodes" if size == "nodes" else "larger graphs, same nodes"
        )
        column[1].set_xlabel(f"thousand {size} in the batch")
        for axes, quantity in zip(column, ("forward and backward, ms", "peak memory, MB"), strict=True):
            axes.set(ylabel=quantity, xlim=0, ylim=0)
            axes.grid(alpha=0.3)
    figure.axes[0].legend()
    return figure


def rows(points: list[Point]) -> Iterator[list[str]]:
    for point in points:
        times = [spread(point.milliseconds[name], digits=0) for name in LAYERS]
        yield [
            f"{point.nodes:,}",
            f"{point.edges:,}",
            *times,
            *(f"{point.megabytes[n]:,.0f}" for n in LAYERS),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_boxes_flag(parser)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    boxes, nodes = Boxes(args.boxes), GRAPHS * NODES
    batches = {
        "nodes": [(GRAPHS * times, NODES) for times in (1, 2, 4, 7, 10)],
        "edges": [(nodes // size, size) for size in (NODES, 72, 144, 256, 384)],
    }
    with threads(1):
        sweeps = {
            size: [measure(boxes.edges(graphs, each), graphs * each, args.rounds) for graphs, each in shapes]
            for size, shapes in batches.items()
        }
    plot(sweeps).savefig(RESULTS / "layer_scaling.png", dpi=100)
    header = ["nodes", "edges", *(f"{name}, {unit}" for unit in ("ms", "MB") for name in LAYERS)]
    publish(
        RESULTS / "layer_scaling.md",
        "How the layer scales",
        f"Width {WIDTH}, float32, forward and backward, on graphs from {boxes.description}. Both layers use "
        "torch's matrix products, and take turns on one thread, in CPU time. "
        f"Medians of {args.rounds} rounds, with quartiles.",
        "![Time and memory against nodes and edges](layer_scaling.png)",
        *(markdown_table(header, rows(points)) for points in sweeps.values()),
    )


if __name__ == "__main__":
    main()
