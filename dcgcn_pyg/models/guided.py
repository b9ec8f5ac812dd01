"""A model in which each word of the question picks out objects, by what their labels and relations mean.

Of `Q` questions, the longest has `L` words and the fullest scene `N` objects. A *fit* `[Q, N, L]` is the log
of how well an object fits the phrase around a word. `tests/models/reference_guided.py` has the equations.
"""

from collections.abc import Collection
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.encoders.text import ENGLISH_WORD_MODEL
from dcgcn_preprocess.limits import MAX_QUESTION_WORDS
from dcgcn_pyg.data.answers import plain
from dcgcn_pyg.data.batch import VQABatch
from dcgcn_pyg.data.graphs import RELATIONS
from dcgcn_pyg.data.lexicon import Lexicon, lexicon_of
from dcgcn_pyg.data.vocabulary import Vocabulary, label_words
from dcgcn_pyg.models.base import VQAModel, register_model
from dcgcn_pyg.models.guided_answers import (
    COUNTED,
    LISTED,
    PAIR,
    RELATION,
    ROLES_OF_CHECK,
    SUBJECT,
    UNION,
    Answers,
    Found,
    Readout,
)
from dcgcn_pyg.models.guided_scene import Scenes, beyond, near, scenes_of, sharing, with_extreme
from dcgcn_pyg.models.guided_steps import edge_labels, record_steps
from dcgcn_pyg.models.guided_wording import as_written, garbled, in_familiar_words
from dcgcn_pyg.models.guided_words import CUES, LINK_WIDTH, NEVER, Matcher, Reader, Reading, WordVectors
from dcgcn_pyg.models.losses import record_loss
from dcgcn_pyg.models.settings import NonNegativeInt, PositiveInt, Probability
from dcgcn_pyg.nn.guided import GuidedConv
from dcgcn_pyg.nn.layout import to_device
from dcgcn_pyg.nn.recorder import current_recording
from dcgcn_pyg.nn.sparse import weighted_rows

LEAST = 1e-3  # What an object keeps of its chance when it fails a condition.
COMPLEXITY_COST = 0.01
_RECIPE = {
    "data.text_encoder": ENGLISH_WORD_MODEL,
    "standardize": True,
    "optimizer": "muon",
    "epochs": 4,
    "lr": 8e-3,
    "weight_decay": 0.3,
    "batch_size": 128,
    "max_gradient_norm": 1.0,
    "schedule": "plateau",
    "curriculum": (0.5,),
    "prior_bias": False,
}


class _Steps(NamedTuple):
    fit: Tensor
    sent: list[Tensor]  # [R, L] for each step: the object that each word names, as a distribution
    alpha: Tensor  # [P, L]


@register_model("guided")
class Guided(VQAModel):
    """Our model for scene graphs. Words find objects by meaning, and follow the relations that they ask for.

    It can answer with any name, attribute or relation of the scene, also one that training never saw.

    Args:
        hidden: The width of each direction of the LSTM.
        word_width: The width of the word vectors. Pretrained vectors bring their own.
        steps: The longest chain of relations that it can follow.
        image_graph: The edges that it follows. In a set without relations, the default is `spatial`.
        num_relations: The number of edge types. It is measured from the data.
        edge_attr_width: The width of the edges' features. It is measured from the data.
        weighting: With `sigmoid`, an object hears from all its neighbours and sets can be counted. `softmax`
            is a control.
        dropout: The dropout on the words' states.
        label_dropout: The share of words whose vectors are blurred in training, as a plural or a synonym is.
        rewording: The share of training questions that lose some of their words or have them reordered.
        encoder: The text encoder that reads new words. It is copied from `data.text_encoder`.
        encoder_revision: That encoder's version. It is recorded when training starts.
    """

    has_softmax = reads_pairs = True
    _can_pad = False
    presets: ClassVar = {
        "paper": _RECIPE | {"max_words": MAX_QUESTION_WORDS, "lr": 2e-3, "epochs": 10},
        "small": _RECIPE | {"hidden": 64, "dropout": 0.0},
    }
    # Muon would give a few hundred questions' chance features as much weight as what they have in common.
    fine_tuning: ClassVar = {
        "optim.optimizer": "adamw",
        "optim.lr": 2e-3,
        "optim.weight_decay": 0.1,
        "optim.batch_size": 64,
        "optim.epochs": 20,
        "optim.curriculum": (),
        "model.dropout": 0.2,
    }
    centre: Tensor
    known_as: Tensor

    def __init__(
        self,
        num_words: int,
        num_answers: int,
        feature_width: int,
        *,
        hidden: PositiveInt = 256,
        word_width: PositiveInt = 300,
        steps: PositiveInt = 3,
        image_graph: str = RELATIONS,
        num_relations: NonNegativeInt = 0,
        edge_attr_width: NonNegativeInt = 0,
        weighting: Literal["sigmoid", "softmax"] = "sigmoid",
        dropout: Probability = 0.1,
        label_dropout: Probability = 0.15,
        rewording: Probability = 0.3,
        encoder: str = "",
        encoder_revision: str = "",
    ) -> None:
        super().__init__(feature_width)
        self._image_graph, self.steps, self._noise = image_graph, steps, (label_dropout, rewording)
        self._vectors = WordVectors(encoder, encoder_revision, word_width)
        self._vocabulary: Vocabulary | None = None
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(word_width))
        # Which words occur in training's labels, and which in its relations.
        self.register_buffer("known_as", torch.zeros(2, num_words, dtype=torch.bool))
        self.match_labels, self.match_relations = Matcher(word_width), Matcher(word_width)
        self.reader = Reader(word_width, hidden, dropout)
        self.looks = _Looks(feature_width, word_width, hidden) if feature_width else None
        self.term_key, self.name_key = (
            nn.Linear(word_width, LINK_WIDTH),
            nn.Parameter(torch.randn(LINK_WIDTH) / 2),
        )
        self.state_category = nn.Linear(2 * hidden, LINK_WIDTH)
        self.word_category = nn.Linear(word_width, LINK_WIDTH, bias=False)
        self.conv = GuidedConv(
            2 * hidden, num_relations=2 * num_relations, edge_dim=2 * edge_attr_width, weighting=weighting
        )
        self.nothing, self.falloff = (nn.Parameter(torch.tensor(start)) for start in (-1.0, 1.0))
        self.readout = Readout(hidden, feature_width, num_answers, dropout, sums=weighting == "sigmoid")
        self.classifier = nn.Linear(2 * hidden, num_answers)
        nn.init.normal_(self.term_key.weight, std=0.3)
        nn.init.normal_(self.word_category.weight, std=0.1)
        nn.init.zeros_(self.conv.lin_steer.weight)
        with torch.no_grad():  # Edges start closed, but for those whose relation a word means.
            self.conv.lin_steer.bias.zero_()[0] = -3

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, numbers = vocabulary, self.readout.numbers
        texts = map(plain, vocabulary.answers)
        numbers.copy_(
            torch.tensor([int(text) if text.isdecimal() and len(text) < 5 else -1 for text in texts])
        )

    @torch.no_grad()
    def start(self, labels: Collection[str], has_vectors: bool) -> None:
        """Before training: fill in the words' vectors unless it has them, and mark the words of labels."""
        vocabulary, table = self.vocabulary, self.embedding.weight
        if not has_vectors:
            table[1:] = self._vectors.encode(vocabulary.words[1:])
        if has_vectors or self._vectors.is_pretrained:  # Vectors that were drawn have nothing in common.
            self.centre.copy_(table[1:].mean(dim=0))
        self.reader.cues.copy_(self._unit(self._vectors.look_up(["", *CUES], vocabulary, table)[1:]))
        for known, texts in zip(self.known_as, (labels, vocabulary.relations), strict=True):
            known[[row for text in texts for row in vocabulary.label_ids(text) if row]] = True
        for answer, polarity in (("yes", 1), ("no", -1)):
            if (column := vocabulary.answer_id(answer)) >= 0:
                self.readout.polarity[column] = polarity

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            remedy = "Get it from `train` or `Predictor.model`. GuidedExact needs only token ids."
            raise InputError(f"model {type(self).__name__}", "has no run's words and answers", remedy)
        return self._vocabulary

    def more_answers(self, batch: VQABatch) -> list[str]:
        texts = [text for text in (batch.scenes.texts if batch.scenes else ()) if label_words(text)]
        return list({plain(text): text for text in texts if self.vocabulary.answer_id(text) < 0}.values())

    def forward(self, batch: VQABatch) -> Tensor:
        """Log probabilities, of the run's answers and then of `more_answers`."""
        # Its products of probabilities need float32, and its matrices are too small to gain from less.
        with torch.autocast(batch.tokens.device.type, enabled=False):
            lexicon = lexicon_of(batch)
            return self._logits(self._answers(batch, lexicon), batch, lexicon)

    def _unit(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors - self.centre, dim=1)

    def _answers(self, batch: VQABatch, lexicon: Lexicon) -> Answers:
        table, scenes = self.embedding.weight, scenes_of(batch, lexicon)
        vectors = self._unit(self._vectors.look_up(lexicon.words, self.vocabulary, table))
        known_labels, known_relations = (self._unit(table[is_known]) for is_known in self.known_as)
        if self.training:
            common = self._unit(self._vectors.common.to(table))
            asked = garbled(vectors, lexicon, batch.words, known_labels, common, *self._noise)
        else:
            asked = as_written(vectors, lexicon, batch.words)
        spelling, count = to_device(lexicon.spelling, table.device), len(lexicon.terms)
        means, is_label = self.match_labels(asked, vectors, known_labels, spelling, scenes.labels, count)
        relates, is_relation = self.match_relations(
            asked, vectors, known_relations, spelling, scenes.relations, count
        )
        if not self.training:  # Only now, so that a new label has matched as itself.
            asked = in_familiar_words(asked, self._unit(table[1:]))
        reading = self.reader(asked, is_label, is_relation)

        misses, looks = scenes.has @ functional.logsigmoid(-means), batch.regions.pad(batch.features)[0]
        if self.looks:
            misses = misses + functional.logsigmoid(-self.looks(looks, asked.vectors, asked.tokens))
        matches = (1 - misses.exp()).lerp(misses.exp(), reading.negated[:, None])
        bears = (1 - (1 - LEAST) * reading.conditions[:, None] * (1 - matches)).log()

        terms = vectors.new_zeros(count, vectors.size(1)).index_add_(0, spelling[0], vectors[spelling[1]])
        keys = self.term_key(functional.normalize(terms, dim=1))
        label_keys = functional.embedding(scenes.labels, keys) + scenes.is_name[..., None] * self.name_key
        categories = functional.embedding(asked.tokens, self.word_category(asked.vectors))
        categories = categories + self.state_category(reading.states)
        leads = scenes.ranks @ reading.extremes.mT @ reading.describes
        is_of_category = (label_keys @ categories.mT / 2 - 1).sigmoid()
        steps = self._follow(
            bears @ reading.describes, leads, is_of_category, relates, batch, scenes, reading
        )

        places = batch.region_batch * scenes.has.size(1) + batch.regions.positions
        edges = places[batch.region_edges] if len(scenes.relation_slots) else places.new_zeros(2, 0)
        relation_keys = functional.embedding(scenes.relations, keys)
        found = Found(
            steps.fit,
            leads,
            matches,
            bears,
            means.sigmoid(),
            label_keys,
            relation_keys,
            categories,
            looks,
            edges,
        )
        answers = self.readout(found, scenes, asked, reading, self.classifier)
        record_loss("complexity", COMPLEXITY_COST * (reading.complexity + answers.complexity))
        if current_recording():
            _record(steps, reading, answers, batch)
        return answers

    def _follow(
        self,
        own_fit: Tensor,
        leads: Tensor,
        is_of_category: Tensor,
        relates: Tensor,
        batch: VQABatch,
        scenes: Scenes,
        reading: Reading,
    ) -> _Steps:
        """Each word sends the object that it names along its link. What arrives is a condition on another."""
        regions, pairs, fit, sent = batch.regions, batch.region_pairs, own_fit, list[Tensor]()
        orders, links = scenes.ranks @ reading.gates.order_axes.mT, reading.links.mT[:, :, None].unbind(dim=1)
        for step in range(self.steps):
            scores = with_extreme(fit + scenes.no_object, leads)
            named = (scores - torch.logaddexp(scores.logsumexp(dim=1, keepdim=True), 5 * self.nothing)).exp()
            sent.append(regions.pack(named))
            if step == 0:  # An edge's weights do not depend on what is sent.
                labels = edge_labels(batch, self.conv) | {
                    "edge_bias": _meant(relates, batch, scenes, reading)
                }
                heard, (_, alpha) = self.conv(
                    sent[-1],
                    pairs,
                    reading.states,
                    batch.region_batch,
                    return_attention_weights=True,
                    **labels,
                )
            else:
                heard = self.conv.propagate(pairs, x=sent[-1], alpha=alpha)
            heard = (
                links[0]
                + links[1] * regions.pad(heard)[0]
                + links[2] * sharing(named, scenes.has, is_of_category)
                + links[3] * beyond(named, orders)
                + links[4] * near(named, scenes.centres, 15 * self.falloff)
            )
            fit = own_fit + (heard + LEAST).clamp(max=1 + LEAST).log() @ reading.attaches
        return _Steps(fit, sent, alpha)

    def _logits(self, answers: Answers, batch: VQABatch, lexicon: Lexicon) -> Tensor:
        listed, more = answers.listed, Vocabulary([], self.more_answers(batch))
        columns = np.zeros(len(lexicon.terms), np.int64)
        for at, term in enumerate(lexicon.terms[1:], 1):
            column = self.vocabulary.answer_id(term)
            columns[at] = column if column >= 0 else listed.size(1) + more.answer_id(term)
        terms = np.concatenate([lexicon.labels, lexicon.relations], axis=1)
        places, is_term = (to_device(each, listed.device) for each in (columns[terms], terms > 0))
        listed = functional.pad(listed, (0, len(more.answers)))
        if self.training:  # If guessing a label earned anything, a hard question would be sent to the list.
            listed = listed * (torch.zeros_like(listed).scatter_add_(1, places, is_term.to(listed)) == 0)
        floor = functional.pad(torch.full_like(answers.listed, 1e-9), (0, len(more.answers)))
        chances = (listed + floor).scatter_add(
            1, places, torch.cat([answers.labels, answers.relations], dim=1)
        )
        return chances.clamp(min=1e-12).log().masked_fill(chances == 0, NEVER)  # Another scene's label.


class _Looks(nn.Module):
    """The logit `[Q, N, L]` that a region's features show what a word says."""

    def __init__(self, feature_width: int, word_width: int, hidden: int) -> None:
        super().__init__()
        self.region, self.word = nn.Linear(feature_width, hidden), nn.Linear(word_width, hidden, bias=False)
        nn.init.normal_(self.word.weight, std=hidden**-0.5)

    def forward(self, features: Tensor, vectors: Tensor, tokens: Tensor) -> Tensor:
        return self.region(features) @ functional.embedding(tokens, self.word(vectors)).mT - 3


def _meant(relates: Tensor, batch: VQABatch, scenes: Scenes, reading: Reading) -> Tensor:
    """Scores `[P, L]` for the pairs whose relation a word means, from those logits `[Q, K, L]`."""
    assert batch.region_pairs is not None
    assert batch.pair_of_edge is not None
    scores = 4 * relates.sigmoid() * reading.gates.edge_strength.mT
    along = reading.gates.edge_direction.sigmoid().mT
    table = torch.stack([scores * along, scores * (1 - along)]).flatten(0, 2)
    rows = torch.cat([scenes.relation_slots, scenes.relation_slots + scenes.relations.numel()])
    pairs = batch.pair_of_edge[: len(rows)]  # No rows, if the graph is not the scenes' own.
    return weighted_rows(table, [(rows, table.new_ones(len(rows), 1), pairs)], batch.region_pairs.size(1))


def _record(steps: _Steps, reading: Reading, answers: Answers, batch: VQABatch) -> None:
    """Shows the roles that the answer came from: for yes or no, those of the strongest check."""
    way, check = int(answers.ways[0].argmax()), int(answers.checks[0].abs().argmax())
    roles = {LISTED: ROLES_OF_CHECK[check], COUNTED: UNION, RELATION: PAIR}.get(way, (SUBJECT,))
    links = reading.links[0]
    record_steps(
        steps.sent,
        steps.alpha * links[:, 1],
        reading.describes[0] * (reading.conditions[0] + 1 - links[:, 0])[:, None],
        reading.attaches[0] * (1 - links[:, :1]),
        answers.roles[0][:, roles],
        answers.picked[0][:, [role - SUBJECT for role in roles]],
        batch.region_pairs,
    )
