"""DCGCNConv inside PyG's own model class, finding the communities of Zachary's karate club."""

from typing import Any

import torch
from torch_geometric.datasets import KarateClub
from torch_geometric.nn.models.basic_gnn import BasicGNN

from dcgcn_pyg import DCGCNConv


class Network(BasicGNN):
    supports_edge_weight = supports_edge_attr = False

    def init_conv(self, in_channels: int, out_channels: int, **options: Any) -> DCGCNConv:
        # BasicGNN applies the activation. A member's only feature is its id, which a residual would memorise.
        return DCGCNConv(in_channels, out_channels, out_act=None, residual=False, **options)


torch.manual_seed(0)
club = KarateClub()[0]
model = Network(club.num_features, hidden_channels=32, num_layers=2, out_channels=4, heads=4)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
labelled = torch.arange(club.num_nodes) % 2 == 0

for _ in range(50):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(club.x, club.edge_index)[labelled], club.y[labelled]).backward()
    optimizer.step()

is_right = model(club.x, club.edge_index).argmax(dim=1) == club.y
print(f"{is_right[~labelled].sum()} of {(~labelled).sum()} unlabelled members placed right")
