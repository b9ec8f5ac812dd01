"""A plug-in, written as a researcher would: with the public names alone."""

from pathlib import Path
from typing import ClassVar, Literal

import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GATv2Conv, SAGEConv, global_mean_pool

from dcgcn_pyg import DCGCN, DCGCNConv, VQAModel, record_loss, register_conv, register_graph, register_model

AWKWARD_RUN = {
    "model": "awkward",
    "image_graph": "rightwards",
    "preset": "small",
    "epochs": 3,
    "batch_size": 8,
}
AWKWARD_RUN |= {"optimizer": "adamw", "weight_decay": 0.1, "device": "cpu"}
MEASURED_RUN = {"model": "measured", "preset": "small", "mean": True, "batch_size": 8, "device": "cpu"}


@register_model("plain")
class Plain(VQAModel):
    """It opts into nothing."""

    def __init__(self, num_words, num_answers, feature_width, *, hidden: int = 16):
        super().__init__(feature_width)
        self.words, self.regions = nn.Embedding(num_words + 1, hidden), nn.Linear(feature_width, hidden)
        self.out = nn.Linear(hidden, num_answers)

    def forward(self, batch):
        question = global_mean_pool(self.words(batch.tokens), batch.word_batch, batch.num_questions)
        image = global_mean_pool(
            self.regions(batch.features.float()), batch.region_batch, batch.num_questions
        )
        return self.out(question * image)


@register_model("measured")
class Measured(Plain):
    """Losses whose values are known, and rates of its own."""

    def __init__(self, *sizes, mean: bool = False):
        super().__init__(*sizes)
        self.mean, self.slope, self.scale = mean, *(nn.Parameter(torch.ones(())) for _ in range(2))

    def parameter_groups(self):
        yield {"params": [self.slope, self.scale], "lr_factor": 0.5}
        yield {"params": self.out.parameters(), "lr": 0.03}

    def forward(self, batch):
        ids = torch.tensor(batch.question_ids, device=batch.tokens.device)
        record_loss("ids", (self.slope * ids).mean() if self.mean else self.slope * ids)
        record_loss("words", self.scale * batch.words.pool(batch.tokens[:, None].float())[0][:, 0])
        if 10 in batch.question_ids:  # Only some batches, and so only some ranks, record this one.
            record_loss("first", (ids == 10).float())
        return super().forward(batch)


@register_model("awkward")
class Awkward(VQAModel):
    """Tied, unused, frozen and lazy weights, and settings of many kinds."""

    presets: ClassVar = {"deep": {"widths": (8, 8, 8), "optim.lr": 0.5}}

    def __init__(
        self,
        num_words,
        num_answers,
        feature_width,
        word_width=8,
        *,
        widths: tuple[int, ...] = (8,),
        aggr: Literal["mean", "max"] = "mean",
        lr=float("inf"),
        table: Path | None = None,
        anything=None,
        act=torch.tanh,
    ):
        super().__init__(feature_width)
        self.given, self.act = (word_width, widths, aggr, lr, table, anything), act
        self.embedding, self.conv = nn.Embedding(num_words, word_width), SAGEConv(-1, word_width, aggr)
        self.first, self.second, self.unused = (nn.Linear(word_width, word_width) for _ in range(3))
        self.second.weight = self.first.weight
        self.second.bias.requires_grad_(False)
        self.classifier = nn.LazyLinear(num_answers)

    def forward(self, batch):
        question, _ = batch.words.pool(self.first(self.embedding(batch.tokens)))
        image, _ = batch.regions.pool(self.second(self.conv(batch.features, batch.region_edges)))
        return self.classifier(self.act(question * image))


@register_model("scaled")
class Scaled(DCGCN):
    def __init__(self, *sizes, temperature: float, **settings):
        super().__init__(*sizes, conv="dcgcn-again", **settings)
        self.temperature = temperature

    def forward(self, batch):
        return super().forward(batch) / self.temperature


@register_conv("my-gat")
def my_gat(channels, edge_dim):
    return GATv2Conv(channels, channels, edge_dim=edge_dim)


@register_conv("dcgcn-again")
def dcgcn_again(channels, edge_dim):
    return DCGCNConv(channels, edge_dim=edge_dim)


@register_graph("rightwards")
def rightwards(boxes, image_size):
    return Data(edge_index=(boxes[:, None, 0] < boxes[None, :, 0]).nonzero().T)


@register_graph("offsets")
def offsets(boxes, image_size):
    source, target = edges = rightwards(boxes, image_size).edge_index
    if not len(source):
        return Data(edge_index=edges)
    apart = (boxes[target, :2] - boxes[source, :2]) / torch.tensor(image_size)
    return Data(edge_index=edges, edge_attr=apart, edge_type=(apart[:, 1] > 0).long())
