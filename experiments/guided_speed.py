"""GuidedConv, forward and backward, beside the same step in stock PyG and beside its own matrix products."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import scatter, to_dense_batch

from dcgcn_pyg import GuidedConv
from dcgcn_pyg.nn.guided import KEY_WIDTH
from experiments.measuring import Work, in_turns, spread, threads
from experiments.reporting import RESULTS, markdown_table, publish

GRAPHS, OBJECTS, RELATIONS, TYPES = 128, 16, 50, 300
# Slots, and the widths of an instruction and of traits: those of `guided`'s presets `paper` and `small`.
SIZES = ((12, 512, 300), (20, 512, 300), (16, 128, 64))


class Scenes(NamedTuple):
    x: Tensor
    edge_index: Tensor
    instruction: Tensor
    batch: Tensor
    edge_type: Tensor
    traits: Tensor


def random_scenes(graphs: int, slots: int, width: int, trait_width: int) -> Scenes:
    """The edges come graph by graph, as in PyG's batches. Equally common types are our worst case."""
    nodes, first_node = graphs * OBJECTS, OBJECTS * torch.arange(graphs).repeat_interleave(RELATIONS)
    return Scenes(
        torch.rand(nodes, slots, requires_grad=True),
        first_node + torch.randint(OBJECTS, (2, len(first_node))),
        torch.randn(graphs, slots, width, requires_grad=True),
        torch.arange(nodes) // OBJECTS,
        torch.randint(TYPES, first_node.shape),
        torch.randn(nodes, trait_width, requires_grad=True),
    )


def ours(conv: GuidedConv, scenes: Scenes) -> Tensor:
    return conv(**scenes._asdict())


def stock_by_table(conv: GuidedConv, scenes: Scenes) -> Tensor:
    """One product scores every type for every slot, and each edge looks up its own."""
    graph, first_type = scenes.batch[scenes.edge_index[1]], 1 + conv.likenesses
    shared, by_type = conv.lin_steer(scenes.instruction).mT.split([first_type, TYPES], dim=1)
    score = by_type.flatten(0, 1).index_select(0, graph * TYPES + scenes.edge_type)
    score = score + (shared.contiguous().index_select(0, graph) * _likeness(conv, scenes)[..., None]).sum(
        dim=1
    )
    return _send(scenes, score)


def stock_by_edge(conv: GuidedConv, scenes: Scenes) -> Tensor:
    """Each edge gets a vector, and a batched product multiplies a graph's edges with its instructions."""
    graph, first_type = scenes.batch[scenes.edge_index[1]], 1 + conv.likenesses
    likeness, types = _likeness(conv, scenes), scenes.edge_type + first_type
    weight, bias = conv.lin_steer.weight, conv.lin_steer.bias
    vectors = torch.addmm(weight.index_select(0, types), likeness, weight[:first_type])
    padded, is_edge = to_dense_batch(vectors, graph, batch_size=len(scenes.instruction))
    score = (padded @ scenes.instruction.mT)[is_edge]
    return _send(scenes, score + (bias.index_select(0, types) + likeness @ bias[:first_type])[:, None])


def _likeness(conv: GuidedConv, scenes: Scenes) -> Tensor:
    assert conv.lin_key is not None
    source, target = map(conv.lin_key(scenes.traits).index_select, (0, 0), scenes.edge_index)
    likeness = (source * target).unflatten(1, (KEY_WIDTH, -1)).mean(dim=1)
    return torch.nn.functional.pad(likeness, (1, 0), value=1.0)


def _send(scenes: Scenes, score: Tensor) -> Tensor:
    positive, (source, target) = score.relu(), scenes.edge_index
    alpha = (score - positive + positive.log1p()).sigmoid()
    return scatter(scenes.x.index_select(0, source) * alpha, target, dim_size=len(scenes.x))


def rivals(conv: GuidedConv, scenes: Scenes) -> dict[str, Callable[[], Any]]:
    """Each returns its output, and the gradients of its inputs and weights."""
    leaves = [scenes.x, scenes.instruction, scenes.traits, *conv.parameters()]
    d_out = torch.randn_like(scenes.x)

    def work(step: Callable[[GuidedConv, Scenes], Tensor]) -> tuple[Tensor, ...]:
        out = step(conv, scenes)
        return out, *torch.autograd.grad(out, leaves, d_out)

    works = {"GuidedConv": ours, "stock, by table": stock_by_table, "stock, by edge": stock_by_edge}
    return {name: partial(work, step) for name, step in works.items()}


def products(conv: GuidedConv, scenes: Scenes, outputs: int) -> Work:
    """The keys, and `outputs` of `lin_steer`'s outputs for every slot."""
    assert conv.lin_key is not None
    pairs = (
        (scenes.traits, conv.lin_key.weight),
        (scenes.instruction, conv.lin_steer.weight[:outputs].detach()),
    )
    leaves = [tensor.requires_grad_() for pair in pairs for tensor in pair]
    d_outs = [torch.randn(*x.shape[:-1], len(weight)) for x, weight in pairs]
    return lambda: torch.autograd.grad([x @ weight.T for x, weight in pairs], leaves, d_outs)


def side_by_side(graphs: int, slots: int, width: int, trait_width: int, rounds: int) -> dict[str, str]:
    conv = GuidedConv(width, num_relations=TYPES, trait_channels=trait_width)
    scenes = random_scenes(graphs, slots, width, trait_width)
    works = rivals(conv, scenes)
    found, *others = (work() for work in works.values())
    for other in others:
        for theirs, own in zip(other, found, strict=True):
            torch.testing.assert_close(theirs, own, rtol=0, atol=1e-5 * float(own.detach().abs().max()))

    types_in_use = len((scenes.batch[scenes.edge_index[1]] * TYPES + scenes.edge_type).unique()) / graphs
    works["products for the types in use"] = products(conv, scenes, 1 + conv.likenesses + round(types_in_use))
    works["products for all types"] = products(conv, scenes, len(conv.lin_steer.weight))
    seconds = in_turns(works, rounds, cpu_time=True)
    layer = seconds["GuidedConv"]
    stock = min(seconds["stock, by table"], seconds["stock, by edge"], key=np.median)
    return {
        **{f"{name}, ms": spread(1e3 * times, digits=1) for name, times in seconds.items()},
        "times faster than the faster stock form": spread(stock / layer),
        **{f"time over the {name}": spread(layer / seconds[name]) for name in seconds if "products" in name},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    torch.manual_seed(0)
    with threads(1):
        columns = [side_by_side(GRAPHS, *size, args.rounds) for size in SIZES]
    header = ["", *("{} slots, instructions of {}, traits of {}".format(*size) for size in SIZES)]
    publish(
        RESULTS / "guided_speed.md",
        "GuidedConv's speed",
        f"Forward and backward in float32, on {GRAPHS} synthetic graphs of {OBJECTS} objects and {RELATIONS} "
        f"relations, with {TYPES} equally common types. The stock forms use only torch's and PyG's "
        "operators. One scores every type and looks up each edge's, and the other makes a vector for each "
        "edge. Their outputs and gradients are checked to equal the layer's. All use torch's dense matrix "
        "products, but the layer's kernel computes only the scores of the types in use. The rows for "
        "products time the layer's two linear maps alone, as dense products. The rivals take turns on one "
        "thread, in CPU time. "
        f"Medians of {args.rounds} rounds, with quartiles.",
        markdown_table(header, [(row, *(column[row] for column in columns)) for row in columns[0]]),
    )


if __name__ == "__main__":
    main()
