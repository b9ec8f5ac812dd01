"""A graph layer in which a question steers the messages."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

WEIGHTINGS = ("sigmoid", "softmax")


class GuidedConv(MessagePassing):
    def __init__(
        self,
        channels,
        instruction_channels=None,
        *,
        heads=4,
        num_relations=0,
        edge_dim=None,
        weighting="sigmoid",
        sender=True,
        norm=False,
        mult=2,
        **kwargs,
    ):
        super().__init__(**{"aggr": "add", "node_dim": 0, **kwargs})
        self.channels, self.heads, self.num_relations, self.edge_dim = (
            channels,
            heads,
            num_relations,
            edge_dim,
        )
        self.weighting = weighting
        self.sizes = [2 * channels + heads, num_relations * heads]
        self.steer = nn.Linear(instruction_channels or channels, sum(self.sizes))
        self.lin = nn.Linear(channels, channels + heads)
        self.key = nn.Linear(channels, channels)
        self.sender = sender
        self.norm = nn.LayerNorm(channels) if norm else nn.Identity()
        self.mlp = nn.Sequential(
            nn.Linear(3 * channels, mult * channels), nn.ReLU(), nn.Linear(mult * channels, channels)
        )

    def forward(self, x, edge_index, instruction, batch, edge_type=None, edge_of_type=None, x0=None):
        C, H = self.channels, self.heads
        of_nodes, of_types = self.steer(instruction).split(self.sizes, 1)
        scale, gate, bias = of_nodes.index_select(0, batch).split([C, C, H], 1)
        state = self.norm(x) * (1 + scale)
        value, sends = self.lin(state).split([C, H], 1)
        key = self.key(x if x0 is None else x0)
        source, target = edge_index
        score = ((key * gate).index_select(0, target) * key.index_select(0, source)).view(-1, H, C // H).sum(
            2
        ) * (C // H) ** -0.5 + bias.index_select(0, target)
        if edge_type is not None:
            rows = (
                batch.index_select(0, target).index_select(0, edge_of_type) * self.num_relations + edge_type
            )
            score = score.index_add(0, edge_of_type, of_types.reshape(-1, H).index_select(0, rows))
        alpha = score.sigmoid()
        value = value.view(-1, H, C // H)
        if self.sender:
            value = value * sends.sigmoid()[..., None]
        message = self.propagate(edge_index, value=value, alpha=alpha, size=(len(x), len(x))).flatten(1)
        return x + self.mlp(torch.cat([state, message, state * message], 1))

    def message(self, value_j: Tensor, alpha: Tensor) -> Tensor:
        return value_j * alpha.unsqueeze(-1)
