"""A model that follows a question over a scene graph."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.nn.guided import GuidedConv


@register_model("guided")
class Guided(VQAModel):
    has_softmax = reads_pairs = True
    presets: ClassVar = {
        "small": {
            "max_words": 48,
            "optimizer": "muon",
            "lr": 4e-3,
            "weight_decay": 0.05,
            "batch_size": 128,
            "max_gradient_norm": 1.0,
            "schedule": "plateau",
            "curriculum": (0.25, 0.5),
            "epochs": 12,
        }
    }

    def __init__(
        self,
        num_words,
        num_answers,
        feature_width,
        *,
        hidden=64,
        word_width=64,
        reader=64,
        steps=4,
        heads=4,
        picks=4,
        image_graph="relations",
        num_relations=0,
        edge_attr_width=0,
        sender=True,
        norm=False,
        mult=2,
        control=False,
        layers=1,
        conj=True,
        x0=True,
        drop=0.0,
        wdrop=0.0,
        qnorm=True,
        shared=True,
        times=False,
    ):
        super().__init__(feature_width)
        self._image_graph, self.num_relations, self.steps, self.picks = (
            image_graph,
            num_relations,
            steps,
            picks,
        )
        self.control, self.conj, self.x0, self.wdrop, self.times = control, conj, x0, wdrop, times
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.ahead, self.back = nn.LSTM(word_width, reader), nn.LSTM(word_width, reader)
        D = 2 * reader
        self.qnorm = nn.LayerNorm(D) if qnorm else nn.Identity()
        self.drop = nn.Dropout(drop)
        S = steps + 1
        self.attend = nn.Linear(D, S + 1)
        self.gates = nn.Linear(D, S * picks)
        nn.init.constant_(self.gates.bias, -2)
        self.sharp = nn.Parameter(torch.tensor([6.0, -2.0]))
        self.project = nn.Linear(word_width, hidden)
        self.fits = nn.ModuleList(nn.Linear(2 * picks, hidden) for _ in range(S))
        self.convs = nn.ModuleList(
            GuidedConv(
                hidden, D, heads=heads, num_relations=2 * num_relations, sender=sender, norm=norm, mult=mult
            )
            for _ in range(steps)
        )
        if shared:
            self.convs = nn.ModuleList([self.convs[0]] * steps)
            self.fits = nn.ModuleList([self.fits[0]] * S)
        if control:
            self.queries = nn.ModuleList(nn.Linear(2 * D, D * (1 + picks)) for _ in range(S))
        self.final = nn.Linear(2 * D, 3 * hidden)
        self.pick = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, 2))
        self.value = nn.Linear(hidden, hidden)
        self.count = nn.Sequential(nn.Linear(6, hidden), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(5 * hidden, 4 * hidden), nn.ReLU())
        self.classifier = nn.Linear(4 * hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        S, G = self.steps + 1, self.picks
        tokens = batch.tokens
        words = self.embedding(tokens)
        read = words
        if self.training and self.wdrop:
            is_label = torch.zeros(len(self.embedding.weight)).index_fill_(0, batch.labels, 1)[tokens]
            read = words * (torch.rand(len(tokens)) >= self.wdrop * is_label)[:, None]
        states = self.drop(
            self.qnorm(
                torch.cat(
                    [
                        batch.words.recur(self.ahead, read),
                        batch.words.reverse(batch.words.recur(self.back, batch.words.reverse(read))),
                    ],
                    1,
                )
            )
        )
        H, is_word = batch.words.pad(states)
        mask = torch.zeros(is_word.shape).masked_fill_(~is_word, -1e4)[..., None]
        scores = self.attend(H) + mask
        gates = self.gates(H) + mask
        if self.control:
            question = (scores[..., -1:].softmax(1).mT @ H)[:, 0]
            ins, gs, last = [], [], torch.zeros_like(question)
            for t in range(S):
                query = self.queries[t](torch.cat([question, last], 1)).view(len(H), 1 + G, -1)
                extra = H @ query.mT * H.size(2) ** -0.5
                last = ((scores[..., t : t + 1] + extra[..., :1]).softmax(1).mT @ H)[:, 0]
                ins.append(last)
                gs.append(extra[..., 1:])
            gates = gates + torch.cat(gs, 2)
            instructions = [*ins, question]
        else:
            instructions = (scores.softmax(1).mT @ H).unbind(1)
        gates = gates.sigmoid()
        unit = F.normalize(self.embedding.weight, dim=1)
        labels = batch.summed_labels(lambda t: unit.index_select(0, t))
        match = batch.regions.pad(labels)[0] @ batch.words.pad(unit.index_select(0, tokens))[0].mT
        if self.conj:
            log_fit = batch.regions.pack(F.logsigmoid(self.sharp[0] * match + self.sharp[1]) @ gates).view(
                -1, S, G
            )
            fits = torch.cat([2 * log_fit.exp(), log_fit * 0.25], 2).unbind(1)
        else:
            fit = batch.regions.pack(match @ gates).view(-1, S, G)
            fits = torch.cat([fit, fit], 2).unbind(1)
        x = x0 = self.project(labels * 4)
        types = batch.region_edge_type
        if types is not None:
            types = torch.cat([types, types + self.num_relations])
        rb = batch.region_batch
        for t, conv in enumerate(self.convs):
            x = conv(
                x + self.fits[t](fits[t]),
                batch.region_pairs,
                instructions[t],
                rb,
                types,
                batch.pair_of_edge,
                x0 if self.x0 else None,
            )
        x = x + self.fits[-1](fits[-1])
        scale, gate, question = self.final(torch.cat(instructions[-2:], 1)).chunk(3, 1)
        picks = self.pick(x * (1 + scale).index_select(0, rb)).sigmoid()
        if self.times:
            picks = picks * log_fit[:, -1, :2].exp()
        both = x.new_zeros(len(H)).index_add_(0, rb, picks[:, 0] * picks[:, 1])
        value = F.pad(self.value(x), (0, 1), value=1.0)
        sums = x.new_zeros(len(H), 2, value.size(1)).index_add_(0, rb, picks[..., None] * value[:, None])
        a, b = (sums[..., :-1] * (1 + gate[:, None])).unbind(1)
        m, n = sums[..., -1].unbind(1)
        counts = self.count(torch.stack([m, n, m - n, (m - n).abs(), both, m + n - both], 1))
        return self.classifier(self.head(torch.cat([a, b, (a - b).abs(), counts, question], 1)))
