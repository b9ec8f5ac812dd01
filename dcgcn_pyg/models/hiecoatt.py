"""Hierarchical Question-Image Co-Attention (Lu et al., NeurIPS 2016)."""

from typing import ClassVar, Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.recorder import record_attention

Level = Literal["word", "phrase", "question"]
LEVELS: tuple[Level, ...] = get_args(Level)
# The task of both presets: choose each question's most common answer among the 1,000 most frequent ones.
_CLASSIFICATION = {"max_answers": 1000, "target": "consensus"}


class Pooled(NamedTuple):
    """A weighted mean of each question's words, or of its regions."""

    mean: Tensor  # [questions, width]
    weights: Tensor  # [rows, 1]


@register_model("hiecoatt")
class HieCoAtt(VQAModel):
    """Hierarchical Co-Attention (Lu et al., 2016) attends to the image and the question at the level of
    words, of phrases and of the whole question.

    Args:
        hidden: The width of the hidden layers.
        word_width: The width of the word vectors. Pretrained vectors bring their own width.
        answer_hidden: The width of the classifier's hidden layer.
        dropout: The dropout rate.
        coattention: Whether the image and the question are attended to in turn or at once.
        rounds: The rounds of alternating co-attention. Each has its own weights.
        attend_to: Which side gets attention. The other side is averaged.
        convolution: Build phrases by convolution. Without it, a second embedding stands in for them.
        uniform_levels: The levels that are averaged instead of attended to.
    """

    shares_images = True
    has_softmax = True
    reads_labels = False
    presets: ClassVar = {
        "paper": {
            **_CLASSIFICATION,
            "max_words": 26,
            "optimizer": "rmsprop",
            "epochs": 256,
            "patience": 5,
            "batch_size": 300,
            "lr": 4e-4,
            "schedule": "constant",
        },
        "small": {**_CLASSIFICATION, "hidden": 128, "word_width": 128, "dropout": 0.1, "lr": 2e-3},
    }

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 512,
        word_width: PositiveInt = 512,
        answer_hidden: PositiveInt = 1024,
        dropout: Probability = 0.5,
        coattention: Literal["alternating", "parallel"] = "alternating",
        rounds: PositiveInt = 1,
        attend_to: Literal["both", "image", "question"] = "both",
        convolution: bool = True,
        uniform_levels: tuple[Level, ...] = (),
    ) -> None:
        super().__init__(feature_width)
        if rounds > 1 and (coattention, attend_to) != ("alternating", "both"):
            problem = "needs alternating co-attention that attends to both sides"
            raise InputError("model.rounds", problem, "Leave it at 1.")

        def coattention_at(level: Level) -> nn.Module:
            attends = level not in uniform_levels
            on_words = attends and attend_to in ("both", "question")
            on_regions = attends and attend_to in ("both", "image")
            if coattention == "parallel" and attends:
                return ParallelCoAttention(hidden, dropout, on_words, on_regions)
            return AlternatingCoAttention(hidden, dropout, on_words, on_regions, rounds)

        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.project_words = nn.Identity() if word_width == hidden else nn.Linear(word_width, hidden)
        self.phrases = (
            PhraseConvolution(hidden) if convolution else nn.Embedding(num_words, hidden, padding_idx=0)
        )
        self.lstm = nn.LSTM(hidden, hidden, num_layers=2)
        # Regions that have no features are described by the word vectors of their labels.
        self.project_regions = nn.Linear(feature_width or word_width, hidden)
        self.coattention = nn.ModuleDict({level: coattention_at(level) for level in LEVELS})
        # The last two also read the output of the level below.
        self.head = nn.ModuleDict(
            {
                "word": nn.Linear(hidden, hidden),
                "phrase": nn.Linear(2 * hidden, hidden),
                "question": nn.Linear(2 * hidden, answer_hidden),
            }
        )
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        regions = self.project_regions(batch.region_inputs(self.embedding)).tanh()
        regions = self.dropout(batch.per_question(regions))
        words = self.dropout(self.project_words(self.embedding(batch.tokens)))
        if isinstance(self.phrases, PhraseConvolution):
            phrases = self.phrases(words, batch.word_batch)
        else:
            phrases = self.phrases(batch.tokens)
        phrases = self.dropout(phrases)
        lstm_states = batch.words.recur(self.lstm, phrases)

        hidden = None
        for level, rows in zip(LEVELS, (words, phrases, lstm_states), strict=True):
            question, image = self.coattention[level](rows, regions, batch)
            record_attention("coattention", question.weights, "words", level=level)
            record_attention("coattention", image.weights, "regions", level=level)
            joint = question.mean + image.mean
            if hidden is not None:
                joint = torch.cat([joint, hidden], dim=1)
            hidden = self.head[level](self.dropout(joint)).tanh()
        return self.classifier(self.dropout(hidden))


class PhraseConvolution(nn.Module):
    """The largest of a unigram, a bigram (with the word before) and a trigram filter, at each word."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unigram = nn.Linear(width, width)
        self.bigram = nn.Linear(2 * width, width)
        self.trigram = nn.Linear(3 * width, width)

    def forward(self, words: Tensor, word_batch: Tensor) -> Tensor:
        """From and to `[words, width]`. The neighbours beyond a question's ends are zeros."""
        next_is_in_same_question = (word_batch.diff() == 0)[:, None]
        zeros = words.new_zeros(1, words.size(1))
        before = torch.cat([zeros, words[:-1] * next_is_in_same_question])
        after = torch.cat([words[1:] * next_is_in_same_question, zeros])
        bigrams = torch.cat([before, words], dim=1)
        trigrams = torch.cat([before, words, after], dim=1)
        return self.unigram(words).maximum(self.bigram(bigrams)).maximum(self.trigram(trigrams)).tanh()


def _tanh_score(width: int, dropout: float) -> nn.Module:
    """`w . tanh(x)` for each row."""
    return nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1, bias=False))


def _pool(x: Tensor, layout: Layout, scores: Tensor | None = None) -> Pooled:
    """Weighted by the softmax of `scores`, or equally without them."""
    return Pooled(*layout.pool(x, scores))


class GuidedAttention(nn.Module):
    """The paper's `A(X; g)`: attention over the rows `X`, steered by a vector `g` for each question."""

    def __init__(self, width: int, dropout: float, guided: bool = True) -> None:
        super().__init__()
        self.project = nn.Linear(width, width)
        self.score = _tanh_score(width, dropout)
        self.guide = nn.Linear(width, width, bias=False) if guided else None

    def forward(self, x: Tensor, layout: Layout, guide: Tensor | None = None) -> Pooled:
        """`x` is `[rows, width]`, and `guide` is `[questions, width]`."""
        hidden = self.project(x)
        if self.guide is not None:
            hidden = hidden + self.guide(guide).index_select(0, layout.batch)
        return _pool(x, layout, self.score(hidden))


class AlternatingCoAttention(nn.Module):
    """The question guides attention to the regions, and that result guides attention to the words.

    Each round has its own weights. A side that is not attended to is averaged.
    """

    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool, rounds: int) -> None:
        super().__init__()
        on_both = on_words and on_regions
        self.rounds = rounds if on_both else 1
        self.summarise = GuidedAttention(width, dropout, guided=False) if on_both else None
        self.to_regions = nn.ModuleList()
        if on_regions:
            self.to_regions.extend(GuidedAttention(width, dropout) for _ in range(self.rounds))
        self.to_words = nn.ModuleList()
        if on_words:
            self.to_words.extend(GuidedAttention(width, dropout) for _ in range(self.rounds))

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Pooled, Pooled]:
        """Returns the pooled words and the pooled regions."""
        question = self.summarise(words, batch.words) if self.summarise else _pool(words, batch.words)
        for turn in range(self.rounds):
            if self.to_regions:
                image = self.to_regions[turn](regions, batch.regions, guide=question.mean)
            else:
                image = _pool(regions, batch.regions)
            if self.to_words:
                question = self.to_words[turn](words, batch.words, guide=image.mean)
        return question, image


class ParallelCoAttention(nn.Module):
    """Each pair of a word and a region gets an affinity, through which both sides are scored at once."""

    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool) -> None:
        super().__init__()
        self.affinity = nn.Linear(width, width, bias=False)
        self.project_words = nn.Linear(width, width)
        self.project_regions = nn.Linear(width, width)
        self.score_words = _tanh_score(width, dropout) if on_words else None
        self.score_regions = _tanh_score(width, dropout) if on_regions else None

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Pooled, Pooled]:
        """Returns the pooled words and the pooled regions."""
        # Questions are padded in groups, so each list below has one tensor for each group.
        word_padding, region_padding = batch.words.paddings_with(batch.regions)
        projected_words = self.project_words(words)
        projected_regions = self.project_regions(regions)
        # Padding with zeros gives the padding an affinity of zero, so no mask is needed.
        groups = zip(
            word_padding.zero_pad(self.affinity(words)), region_padding.zero_pad(regions), strict=True
        )
        affinities = [torch.tanh(left @ right.mT) for left, right in groups]  # [questions, words, regions]

        word_scores = None
        if self.score_words:
            groups = zip(affinities, region_padding.pad(projected_regions), strict=True)
            from_regions = word_padding.pack([affinity @ rows for affinity, rows in groups])
            word_scores = self.score_words(projected_words + from_regions)
        region_scores = None
        if self.score_regions:
            groups = zip(affinities, word_padding.pad(projected_words), strict=True)
            from_words = region_padding.pack([affinity.mT @ rows for affinity, rows in groups])
            region_scores = self.score_regions(projected_regions + from_words)
        return _pool(words, batch.words, word_scores), _pool(regions, batch.regions, region_scores)
