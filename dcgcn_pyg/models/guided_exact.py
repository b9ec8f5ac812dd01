"""An earlier form of `guided`, in which a word picks out only the objects that have that very word as a
label.

It is frozen: it stays so that its saved runs open, and shares no code with `guided`.

Of `Q` questions, the longest has `L` words and the fullest image `N` objects. A *fit* `[Q, N, L]` is the log
of how well an object fits the phrase around a word.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.advice import Advice, DataSummary
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability
from dcgcn_pyg.nn.guided import GuidedConv
from dcgcn_pyg.nn.recorder import is_explaining, record_attention

LINK_WIDTH = 16  # of the queries and keys by which two words find each other
FARTHEST_WORD = 32  # Greater distances between words count as this one.
NEVER = -1e4  # A score for padding that is still finite in float16.
LEAST_HEARD = 1e-3  # Keeps the log finite where nothing arrives.
LABEL_SCALE = 4  # Gives the sum of a few unit vectors channels of about 1.
GEOMETRY = 5  # values that describe a box
LEAN = 2.0  # The score that a choice gains at its end of the question.
USES = slice(0, 1), slice(1, 3), slice(3, 5), slice(5, 7)  # of the readout's choices
_RECIPE = {
    "standardize": True,
    "optimizer": "muon",
    "epochs": 5,
    "lr": 8e-3,
    "weight_decay": 0.3,
    "batch_size": 128,
    "max_gradient_norm": 1.0,
    "schedule": "plateau",
    "curriculum": (0.5,),
    "prior_bias": True,
}


@register_model("guided_exact")
class GuidedExact(VQAModel):
    """An earlier form of `guided`, which is kept so that its runs open. Use `guided` for new runs.

    It learns its words from the questions, and answers only from its list.

    Args:
        hidden: The width of each direction of the LSTM.
        word_width: The width of the word vectors. Pretrained vectors bring their own.
        steps: The longest chain of relations that it can follow.
        image_graph: The edges that it follows. In a set without relations, the default is `spatial`.
        num_relations: The number of edge types. It is measured from the data.
        edge_attr_width: The width of the edges' features. It is measured from the data.
        weighting: With `sigmoid`, an object hears from all its neighbours and sets can be counted. `softmax`
            is a control.
        dropout: The dropout on the words' states and before the classifier.
        label_dropout: The chance that a label's word looks unknown in training, as a new label's will.
    """

    has_softmax = True
    reads_pairs = True
    can_replay = True
    presets: ClassVar = {
        "paper": _RECIPE | {"max_words": 256, "lr": 2e-3, "epochs": 10},
        "small": _RECIPE | {"hidden": 64, "word_width": 64, "dropout": 0.0},
    }

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 256,
        word_width: PositiveInt = 300,
        steps: PositiveInt = 3,
        image_graph: str = "relations",
        num_relations: NonNegativeInt = 0,
        edge_attr_width: NonNegativeInt = 0,
        weighting: Literal["sigmoid", "softmax"] = "sigmoid",
        dropout: Probability = 0.1,
        label_dropout: Probability = 0.1,
    ) -> None:
        super().__init__(feature_width, image_graph)
        self.steps = steps
        self.label_dropout = label_dropout
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.ahead, self.back = nn.LSTM(word_width, hidden), nn.LSTM(word_width, hidden)
        self.norm = nn.LayerNorm(2 * hidden)
        self.dropout = nn.Dropout(dropout)
        # A word starts out described by its neighbours, and related to what is named some words later.
        self.describes, self.relates = WordLinks(2 * hidden, 0, 0.5), WordLinks(2 * hidden, 5, 0.3)
        self.project_looks = nn.Linear(feature_width + GEOMETRY, word_width, bias=False)
        self.match_slope, self.match_bias = (nn.Parameter(torch.tensor(start)) for start in (6.0, -2.0))
        self.conv = GuidedConv(
            2 * hidden,
            num_relations=2 * num_relations,
            edge_dim=2 * edge_attr_width,
            trait_channels=word_width,
            weighting=weighting,
        )
        self.readout = ExactReadout(hidden, word_width, feature_width, counts=weighting == "sigmoid")
        self.classifier = nn.Linear(4 * hidden, num_answers)

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return Advice(preset="small", paper_from=1_000_000, questions_to_see=400_000)

    def forward(self, batch: VQABatch) -> Tensor:
        regions = batch.regions
        states, is_word = batch.words.pad(self._read(batch))
        no_word = states.new_zeros(is_word.shape).masked_fill_(~is_word, NEVER)[..., None]
        describes, relates = self.describes(states, no_word), self.relates(states, no_word)

        looks = self.project_looks(torch.cat([batch.features, _geometry(batch)], dim=1))
        objects = batch.summed_labels(self._unit_vectors) + looks * looks.size(1) ** -0.5
        padded, is_object = regions.pad(objects)
        no_object = padded.new_zeros(is_object.shape).masked_fill_(~is_object, NEVER)[..., None]
        bears = functional.logsigmoid(self.match_slope * self._match(padded, batch) + self.match_bias)
        fit = own_fit = bears @ describes

        traits = LABEL_SCALE * objects
        pairs = batch.region_pairs
        steps = []
        for step in range(self.steps):
            # A word always counts for what it sends, or a gate that closed early would never reopen.
            sent = regions.pack((fit + bears + no_object).softmax(dim=1))
            if step == 0:  # An edge's weights do not depend on what is sent.
                labels = batch.pair_labels(self.conv.num_relations // 2, self.conv.edge_dim // 2)
                heard, (_, alpha) = self.conv(
                    sent,
                    pairs,
                    states,
                    batch.region_batch,
                    traits=traits,
                    return_attention_weights=True,
                    **labels,
                )
            else:
                heard = self.conv.propagate(pairs, x=sent, alpha=alpha)
            fit = own_fit + (regions.pad(heard)[0] + LEAST_HEARD).log() @ relates
            steps.append(sent)

        question, asked, picked = self.readout(fit, states, no_word, no_object)
        values = regions.pad(self.readout.project_objects(torch.cat([traits, batch.features], dim=1)))[0]
        if is_explaining() and pairs is not None:
            use = self._deciding_use(question, picked, values)
            _record_steps(steps, alpha, describes[0], relates[0], asked[0, :, use], picked[0, :, use], pairs)
        return self.classifier(self.dropout(self.readout.summary(question, picked, values)))

    def _deciding_use(self, question: Tensor, picked: Tensor, values: Tensor) -> slice:
        """For one question: the use whose objects move the answer most, if removed or swapped."""
        trials = picked.repeat(len(USES), 2, 1, 1)
        for own, use in zip(trials, USES, strict=True):
            own[0, :, use] = 0
            others = 1 - own[1, :, use.start]
            own[1, :, use.start] = others / others.sum().clamp(min=1) if use.start < 3 else others
        trials = torch.cat([picked, trials.flatten(0, 1)])
        summaries = self.readout.summary(question.expand(len(trials), -1), trials, values)
        scores = self.classifier(summaries).softmax(dim=1)
        return USES[int((scores[1:] - scores[0]).abs().view(len(USES), -1).sum(dim=1).argmax())]

    def _read(self, batch: VQABatch) -> Tensor:
        """`[W, 2 * hidden]`. In training some labels' words look unknown, as a new label's will."""
        words = batch.words
        vectors = self.embedding(batch.tokens)
        if self.training and batch.labels is not None:
            is_label = vectors.new_zeros(self.embedding.num_embeddings, 1).index_fill_(0, batch.labels, 1)
            chance = self.label_dropout * is_label.index_select(0, batch.tokens)
            vectors = vectors * (torch.rand_like(chance) >= chance)
        ahead, back = words.recur(self.ahead, vectors), words.recur(self.back, words.reverse(vectors))
        return self.dropout(self.norm(torch.cat([ahead, words.reverse(back)], dim=1)))

    def _unit_vectors(self, tokens: Tensor) -> Tensor:
        """It scales the tokens' rows or the whole table, whichever is smaller."""
        if len(tokens) < self.embedding.num_embeddings:
            return functional.normalize(self.embedding(tokens), dim=1)
        return functional.embedding(tokens, functional.normalize(self.embedding.weight, dim=1), padding_idx=0)

    def _match(self, objects: Tensor, batch: VQABatch) -> Tensor:
        """`[Q, N, L]`: about 1 where a word is among an object's labels, also if training never saw it."""
        match = objects @ batch.words.pad(self._unit_vectors(batch.tokens))[0].mT
        if batch.unknown_matches is None or not batch.unknown_matches.numel():
            return match
        word, region = batch.unknown_matches
        place = batch.word_batch[word], batch.regions.positions[region], batch.words.positions[word]
        return match.index_put(place, match.new_ones(len(word)), accumulate=True)


def _record_steps(
    steps: Sequence[Tensor],
    alpha: Tensor,
    describes: Tensor,
    relates: Tensor,
    asked: Tensor,
    picked: Tensor,
    pairs: Tensor,
) -> None:
    """Every word sends at every step. This follows back the words that one question's answer came from.

    Each of `steps` `[N, L]` is what the words sent, and `alpha` `[P, L]` weights the `pairs`. `describes` and
    `relates` are `[L, L]`. The answer came from the words `asked` `[L, k]` and the objects `picked` `[N, k]`.
    """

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


def _geometry(batch: VQABatch) -> Tensor:
    """`[R, 5]`: a box's corners, from -1 to 1, and its area. Zeros for a point or a missing box."""
    sizes = batch.image_sizes.clamp(min=1).repeat(1, 2)[batch.region_batch]
    boxes = batch.boxes.to(batch.features.dtype) / sizes
    area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
    return torch.cat([2 * boxes - 1, area], dim=1) * (area > 0)


class WordLinks(nn.Module):
    """`[Q, L, L]`: from 0 to 1, how much the word of a row counts for the word of a column.

    It is a gate on their states and their distance, which starts most open at `offset` words later.
    """

    def __init__(self, width: int, offset: int, falloff: float) -> None:
        super().__init__()
        self.project = nn.Linear(width, 2 * LINK_WIDTH + 1)
        distances = torch.arange(-FARTHEST_WORD, FARTHEST_WORD + 1)
        start = -falloff * (distances - offset).abs()
        if offset:  # A relation is rarer than a description, and seldom leads from a word to itself.
            start -= 1 + 3 * (distances == 0)
        # It is scaled up in use, so that it learns faster.
        self.by_distance = nn.Parameter(start.clamp(min=-4) / LINK_WIDTH**0.5)

    def forward(self, states: Tensor, no_word: Tensor) -> Tensor:
        query, key, bias = self.project(states).split(LINK_WIDTH, dim=2)
        places = torch.arange(states.size(1), device=states.device)
        distances = (places[:, None] - places).clamp(-FARTHEST_WORD, FARTHEST_WORD) + FARTHEST_WORD
        scores = key @ query.mT * LINK_WIDTH**-0.5 + self.by_distance[distances] * LINK_WIDTH**0.5
        return (scores + (bias + no_word)).sigmoid()


class ExactReadout(nn.Module):
    """Chooses words for four uses: an object to describe, two to compare, two sets to unite, two to compare.

    Each use has its own choices. If shared, a pair would settle on the one subject of most questions.
    """

    leanings: Tensor

    def __init__(self, hidden: int, trait_width: int, feature_width: int, counts: bool) -> None:
        super().__init__()
        self.counts = counts
        # The first of a pair leans to the question's start, and the second to its end.
        self.register_buffer("leanings", LEAN * torch.tensor([0.0, -1, 1, -1, 1, -1, 1]), persistent=False)
        self.attend = nn.Linear(2 * hidden, 1 + len(self.leanings), bias=False)
        nn.init.normal_(self.attend.weight[1:], std=0.005)
        self.pick_slope, self.pick_bias = (nn.Parameter(torch.tensor(start)) for start in (1.0, 1.5))
        self.project_question = nn.Linear(2 * hidden, 2 * hidden)
        self.project_objects = nn.Linear(trait_width + feature_width, hidden)
        self.project_counts = nn.Sequential(nn.Linear(3, hidden), nn.ReLU())
        self.mlp = nn.Sequential(nn.Linear(4 * hidden, 4 * hidden), nn.ReLU())

    def forward(
        self, fit: Tensor, states: Tensor, no_word: Tensor, no_object: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The question `[Q, 2 * hidden]`, the words chosen `[Q, L, 7]`, and their objects `[Q, N, 7]`."""
        whole, choices = self.attend(states).split([1, len(self.leanings)], dim=2)
        question = self.project_question(((whole + no_word).softmax(dim=1).mT @ states)[:, 0])
        is_word = no_word == 0
        place = (2 * is_word.cumsum(dim=1) - 1).to(fit.dtype) / is_word.sum(dim=1, keepdim=True) - 1
        # The scores are bounded, so that an early choice can still change.
        asked = (4.5 * (choices / 3).tanh() + place * self.leanings + no_word).softmax(dim=1)
        named = (fit + no_object).softmax(dim=1) @ asked[..., :3]
        scores = self.pick_slope * fit + self.pick_bias + no_object
        sets = (scores.sigmoid() if self.counts else scores.softmax(dim=1)) @ asked[..., 3:]
        return question, asked, torch.cat([named, sets], dim=2)

    def summary(self, question: Tensor, picked: Tensor, values: Tensor) -> Tensor:
        """`[Q, 4 * hidden]`. `values` `[Q, N, hidden]` describe the objects."""
        gate, question = question.chunk(2, dim=1)
        subject, first, second = (picked[..., :3].mT @ values * (1 + gate[:, None])).unbind(dim=1)
        either, other, more, fewer = picked[..., 3:].unbind(dim=2)
        union, surplus = (either + other - either * other).sum(dim=1), (more - fewer).sum(dim=1)
        counts = self.project_counts(torch.stack([union, surplus, surplus.abs()], dim=1))
        return self.mlp(torch.cat([subject, (first - second).abs(), counts, question], dim=1))
