"""Hierarchical Question-Image Co-Attention (Lu et al., NeurIPS 2016)."""

from typing import ClassVar, Literal, get_args

import torch
from torch import Tensor, nn

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.settings import PositiveInt, Probability
from dcgcn_pyg.nn.dropout import Dropout
from dcgcn_pyg.nn.layout import Layout
from dcgcn_pyg.nn.linear import Linear
from dcgcn_pyg.nn.recorder import record_attention

Level = Literal["word", "phrase", "question"]
LEVELS: tuple[Level, ...] = get_args(Level)
Pooled = tuple[Tensor, Tensor]  # a side's summary [questions, width], and its rows' weights
_ONE_OF_A_THOUSAND = {"max_answers": 1000, "target": "consensus"}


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

    shares_images = has_softmax = True
    reads_labels = False
    presets: ClassVar = {
        "paper": {
            **_ONE_OF_A_THOUSAND,
            "max_words": 26,
            "optimizer": "rmsprop",
            "epochs": 256,
            "patience": 5,
            "batch_size": 300,
            "lr": 4e-4,
            "schedule": "constant",
        },
        "small": {**_ONE_OF_A_THOUSAND, "hidden": 128, "word_width": 128, "dropout": 0.1, "lr": 2e-3},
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

        def block(level: Level) -> nn.Module:
            on_words, on_regions = (
                level not in uniform_levels and attend_to in ("both", side) for side in ("question", "image")
            )
            if coattention == "parallel" and (on_words or on_regions):
                return ParallelCoAttention(hidden, dropout, on_words, on_regions)
            return AlternatingCoAttention(hidden, dropout, on_words, on_regions, rounds)

        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0)
        self.project_words = nn.Identity() if word_width == hidden else Linear(word_width, hidden)
        self.phrases = PhraseConvolution(hidden) if convolution else nn.Embedding(num_words, hidden, 0)
        self.lstm = nn.LSTM(hidden, hidden, num_layers=2)
        self.project_regions = Linear(feature_width or word_width, hidden)
        self.coattention = nn.ModuleDict({level: block(level) for level in LEVELS})
        widths = (hidden, hidden), (2 * hidden, hidden), (2 * hidden, answer_hidden)
        self.head = nn.ModuleDict({level: Linear(*pair) for level, pair in zip(LEVELS, widths, strict=True)})
        self.dropout = Dropout(dropout)
        self.classifier = Linear(answer_hidden, num_answers)

    def forward(self, batch: VQABatch) -> Tensor:
        regions = self.dropout(
            batch.per_question(self.project_regions(batch.region_inputs(self.embedding)).tanh())
        )
        words = self.dropout(self.project_words(self.embedding(batch.tokens)))
        convolves = isinstance(self.phrases, PhraseConvolution)
        phrases = self.dropout(
            self.phrases(words, batch.word_batch) if convolves else self.phrases(batch.tokens)
        )
        states = batch.words.recur(self.lstm, phrases)

        below: list[Tensor] = []
        for level, rows in zip(LEVELS, (words, phrases, states), strict=True):
            (question, on_words), (image, on_regions) = self.coattention[level](rows, regions, batch)
            record_attention("coattention", on_words, "words", level=level)
            record_attention("coattention", on_regions, "regions", level=level)
            below = [self.head[level](self.dropout(torch.cat([question + image, *below], dim=1))).tanh()]
        return self.classifier(self.dropout(below[0]))


class PhraseConvolution(nn.Module):
    """The largest of a unigram, a bigram (with the word before) and a trigram filter, at each word."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unigram, self.bigram, self.trigram = (Linear(words * width, width) for words in (1, 2, 3))

    def forward(self, words: Tensor, word_batch: Tensor) -> Tensor:
        """From and to `[W, width]`. Beyond a question's ends there are zeros."""
        goes_on, zeros = (word_batch.diff() == 0)[:, None], words.new_zeros(1, words.size(1))
        before, after = torch.cat([zeros, words[:-1] * goes_on]), torch.cat([words[1:] * goes_on, zeros])
        bigrams, trigrams = torch.cat([before, words], dim=1), torch.cat([before, words, after], dim=1)
        return self.unigram(words).maximum(self.bigram(bigrams)).maximum(self.trigram(trigrams)).tanh()


def _tanh_score(width: int, dropout: float) -> nn.Module:
    """`w . tanh(x)` for each row."""
    return nn.Sequential(nn.Tanh(), Dropout(dropout), Linear(width, 1, bias=False))


class GuidedAttention(nn.Module):
    """The paper's `A(X; g)`."""

    def __init__(self, width: int, dropout: float, guided: bool = True) -> None:
        super().__init__()
        self.project, self.score = Linear(width, width), _tanh_score(width, dropout)
        self.guide = Linear(width, width, bias=False) if guided else None

    def forward(self, x: Tensor, layout: Layout, guide: Tensor | None = None) -> Pooled:
        hidden = self.project(x)
        if self.guide is not None:
            hidden = hidden + self.guide(guide).index_select(0, layout.batch)
        return layout.pool(x, self.score(hidden))


class AlternatingCoAttention(nn.Module):
    """Each round has its own weights. A side that is not attended to is averaged."""

    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool, rounds: int) -> None:
        super().__init__()
        self.rounds = rounds if on_words and on_regions else 1
        self.summarise = GuidedAttention(width, dropout, guided=False) if on_words and on_regions else None
        self.to_regions, self.to_words = (
            nn.ModuleList(GuidedAttention(width, dropout) for _ in range(self.rounds * attended))
            for attended in (on_regions, on_words)
        )

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Pooled, Pooled]:
        question = self.summarise(words, batch.words) if self.summarise else batch.words.pool(words)
        for turn in range(self.rounds):
            if self.to_regions:
                image = self.to_regions[turn](regions, batch.regions, question[0])
            else:
                image = batch.regions.pool(regions)
            if self.to_words:
                question = self.to_words[turn](words, batch.words, image[0])
        return question, image


class ParallelCoAttention(nn.Module):
    def __init__(self, width: int, dropout: float, on_words: bool, on_regions: bool) -> None:
        super().__init__()
        self.affinity = Linear(width, width, bias=False)
        self.project_words, self.project_regions = Linear(width, width), Linear(width, width)
        self.score_words = _tanh_score(width, dropout) if on_words else None
        self.score_regions = _tanh_score(width, dropout) if on_regions else None

    def forward(self, words: Tensor, regions: Tensor, batch: VQABatch) -> tuple[Pooled, Pooled]:
        of_words, of_regions = batch.words.paddings_with(batch.regions)
        q, v = self.project_words(words), self.project_regions(regions)
        # Padding is zeros here, and so are its affinities.
        pairs = zip(of_words.zero_pad(self.affinity(words)), of_regions.zero_pad(regions), strict=True)
        affinities = [torch.tanh(left @ right.mT) for left, right in pairs]
        word_scores = region_scores = None
        if self.score_words:
            seen = [c @ rows for c, rows in zip(affinities, of_regions.pad(v), strict=True)]
            word_scores = self.score_words(q + of_words.pack(seen))
        if self.score_regions:
            seen = [c.mT @ rows for c, rows in zip(affinities, of_words.pad(q), strict=True)]
            region_scores = self.score_regions(v + of_regions.pack(seen))
        return batch.words.pool(words, word_scores), batch.regions.pool(regions, region_scores)
