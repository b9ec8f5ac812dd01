"""What `guided` and `guided_exact` share: the labels of their edges, and how their steps are shown."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.nn.guided import GuidedConv
from dcgcn_pyg.nn.recorder import record_attention


def edge_labels(batch: VQABatch, conv: GuidedConv) -> dict[str, Tensor | None]:
    """An edge labels the pair that runs along it and, with a type of its own, the pair against it."""
    labels = {"label_edge": batch.pair_of_edge}
    types, attr = batch.region_edge_type, batch.region_edge_attr
    if conv.num_relations:
        types = batch.tokens[:0] if types is None else types
        labels["edge_type"] = torch.cat([types, types + conv.num_relations // 2])
    if conv.edge_dim:
        attr = batch.boxes.new_zeros(0, conv.edge_dim // 2) if attr is None else attr
        labels["edge_attr"] = torch.block_diag(attr, attr)
    return labels


def record_steps(
    steps: Sequence[Tensor],
    alpha: Tensor,
    describes: Tensor,
    relates: Tensor,
    asked: Tensor,
    picked: Tensor,
    pairs: Tensor | None,
) -> None:
    """Every word works at every step. This follows back the words that one question's answer came from.

    Each of `steps` `[N, L]` is what the words sent, and `alpha` `[P, L]` weights the `pairs`. `describes` and
    `relates` are `[L, L]`. The answer came from the words `asked` `[L, k]` and the objects `picked` `[N, k]`.
    """
    assert pairs is not None

    def show(level: str, words: Tensor, objects: Tensor) -> None:
        record_attention("step", words.clamp(max=1), "words", level=level)
        record_attention("step", objects.clamp(max=1), "regions", level=level)

    used = asked.sum(dim=1)
    chain = [used := (relates @ used).clamp(max=1) for _ in steps]
    for level, (sent, used) in enumerate(zip(steps, reversed(chain), strict=True), 1):
        show(str(level), describes @ used, sent @ used)
        edges = ((alpha * sent[pairs[0]]) @ used).clamp(max=1)
        record_attention("step", edges, "regions", edge_index=pairs, level=str(level))
    show(str(len(steps) + 1), describes @ asked.sum(dim=1), picked.amax(dim=1))
