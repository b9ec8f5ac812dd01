"""The model itself: its weights, how it starts from the data, and the order of its stages."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import (
    Advice,
    DataSummary,
    GuidedConv,
    InputError,
    NonNegativeInt,
    PositiveInt,
    Probability,
    Setup,
    TrainingSet,
    Vocabulary,
    VocabularyAxis,
    VQABatch,
    VQAModel,
    is_explaining,
    record_loss,
    register_model,
)

from . import recipe
from .categories import CATEGORY_WIDTH, Categories, is_of_category
from .figure import record_steps
from .finding import Follower, check_conditions
from .gates import CUE_WORDS
from .lexicon import Lexicon, lexicon_of
from .matching import FeatureMatcher, Matcher, Terms
from .parse import Parse, Reader
from .readout import NO_NUMBER, Answers, Found, Readout
from .rewording import Noise, with_noise
from .scenes import NEVER, Scenes, scenes_of
from .tokens import QuestionTokens, as_written, in_familiar_words
from .word_vectors import WordVectors

COMPLEXITY_COST = 0.01  # The loss for each cut of a parse, so that of two parses that work the simpler wins.
CLOSED_EDGE = -3  # An edge's first logit. Only a word that means its relation opens it.
# The optimiser moves all weights at about one speed, so these two are stored in units of their first values.
NO_OBJECT_UNIT = 5
FALLOFF_UNIT = 15
MOST_DIGITS = 4  # A longer answer is a code or a date, and no count.
LEAST_LISTED_CHANCE = 1e-9  # It keeps the loss finite.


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

    presets: ClassVar = recipe.PRESETS
    fine_tuning: ClassVar = recipe.FINE_TUNING
    has_softmax = True
    reads_pairs = True
    encodes_words = True
    takes_static_shapes = False
    centre: Tensor  # [word_width]: the mean of training's word vectors
    known_as: Tensor  # [2, words]: which words occur in training's labels, and which in its relations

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
        label_dropout: Probability = 0.15,
        rewording: Probability = 0.3,
        encoder: str = "",
        encoder_revision: str = "",
    ) -> None:
        super().__init__(feature_width, image_graph)
        self.steps = steps
        self._noise = Noise(blurred=label_dropout, reworded=rewording)
        self._vocabulary: Vocabulary | None = None

        self._word_vectors = WordVectors(encoder, encoder_revision, word_width)
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(word_width))
        self.register_buffer("known_as", torch.zeros(2, num_words, dtype=torch.bool))

        self.match_labels = Matcher(word_width)
        self.match_relations = Matcher(word_width)
        self.reader = Reader(word_width, hidden, dropout)
        self.looks = FeatureMatcher(feature_width, word_width, hidden) if feature_width else None

        # The keys and queries of `Categories`. `name_key` is added to the key of a label that is a name.
        self.term_key = nn.Linear(word_width, CATEGORY_WIDTH)
        self.name_key = nn.Parameter(torch.randn(CATEGORY_WIDTH) / 2)
        self.state_category = nn.Linear(2 * hidden, CATEGORY_WIDTH)
        self.word_category = nn.Linear(word_width, CATEGORY_WIDTH, bias=False)

        # The weights of `Follower`. The layer sees each edge in both directions, with a type for each.
        self.conv = GuidedConv(
            2 * hidden, num_relations=2 * num_relations, edge_dim=2 * edge_attr_width, weighting=weighting
        )
        self.nothing = nn.Parameter(torch.tensor(-1.0))
        self.falloff = nn.Parameter(torch.tensor(1.0))

        self.readout = Readout(hidden, feature_width, num_answers, dropout, counts=weighting == "sigmoid")
        self.classifier = nn.Linear(2 * hidden, num_answers)

        nn.init.normal_(self.term_key.weight, std=0.3)
        nn.init.normal_(self.word_category.weight, std=0.1)
        nn.init.zeros_(self.conv.lin_steer.weight)
        nn.init.zeros_(self.conv.lin_steer.bias)
        nn.init.constant_(self.conv.lin_steer.bias[0], CLOSED_EDGE)

    # Starting from the data.

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return recipe.advice(data)

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        """Records the text encoder, and adds the relations' words so that the run stores their vectors."""
        words = [word for each in data.vocabulary.relations for word in Vocabulary.label_words(each)]
        if data.source:  # It keeps its encoder, and also its answers: a few new questions may lack "yes".
            return Setup(words=words, answers=data.new_answers(data.source.answers))
        if not data.text_encoder:
            return Setup({"encoder": "", "encoder_revision": ""}, words)
        name, revision, width = data.text_encoder_choice()
        return Setup({"encoder": name, "encoder_revision": revision, "word_width": width}, words)

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        forms = map(Vocabulary.answer_form, vocabulary.answers)
        numbers = [
            int(form) if form.isdecimal() and len(form) <= MOST_DIGITS else NO_NUMBER for form in forms
        ]
        self.readout.numbers.copy_(torch.tensor(numbers))

    def fill_weights(self, data: TrainingSet) -> None:
        vocabulary = data.vocabulary
        table = self.embedding.weight
        has_glove = bool(data.settings["data.glove"])  # Training has then filled the table already.
        if not has_glove:
            table[1:] = self._word_vectors.encode(vocabulary.words[1:])
        # Pretrained vectors share a large mean, which would make all cosines high. Random ones do not.
        if has_glove or self._word_vectors.is_pretrained:
            self.centre.copy_(table[1:].mean(dim=0))
        self.reader.cues.copy_(self._unit_vectors(CUE_WORDS))

        for is_known, terms in zip(self.known_as, (data.label_words(), vocabulary.relations), strict=True):
            rows = {vocabulary.word_id(word) for term in terms for word in Vocabulary.label_words(term)}
            is_known[list(rows - {0})] = True
        for answer, polarity in (("yes", 1), ("no", -1)):
            if (column := vocabulary.answer_id(answer)) >= 0:
                self.readout.polarity[column] = polarity

    def vocabulary_axes(self) -> list[VocabularyAxis]:
        return [
            VocabularyAxis("embedding.weight", "words"),
            VocabularyAxis("known_as", "words", dim=1, keep="either"),
            VocabularyAxis("classifier.weight", "answers"),
            VocabularyAxis("classifier.bias", "answers"),
            VocabularyAxis("readout.polarity", "answers"),
        ]

    # Answering.

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            remedy = "Get the model from `Predictor.model`, or call its `use_vocabulary`."
            raise InputError(f"model {type(self).__name__}", "has no run's words and answers", remedy)
        return self._vocabulary

    def more_answers(self, batch: VQABatch) -> list[str]:
        """The labels and relations of the batch's scenes that the run's list lacks."""
        texts = filter(Vocabulary.label_words, batch.scenes.texts if batch.scenes else ())
        by_form = {
            Vocabulary.answer_form(text): text for text in texts if self.vocabulary.answer_id(text) < 0
        }
        return list(by_form.values())

    def forward(self, batch: VQABatch) -> Tensor:
        """Log probabilities, of the run's answers and then of `more_answers`."""
        # Its products of probabilities need float32, and its matrices are too small to gain from less.
        with torch.autocast(batch.tokens.device.type, enabled=False):
            lexicon = lexicon_of(batch)
            return self._log_probabilities(self._answer(batch, lexicon), batch, lexicon)

    def _answer(self, batch: VQABatch, lexicon: Lexicon) -> Answers:
        scenes = scenes_of(batch, lexicon)
        vectors = self._unit_vectors(lexicon.words)
        terms = Terms(vectors, batch.to_tensor(lexicon.term_words), len(lexicon.terms))
        table = self.embedding.weight
        known_labels, known_relations = (self._to_unit(table[is_known]) for is_known in self.known_as)
        if self.training:
            common = self._to_unit(self._word_vectors.common.to(table))
            tokens = with_noise(vectors, lexicon, batch, known_labels, common, self._noise)
        else:
            tokens = as_written(vectors, lexicon, batch)

        labels = self.match_labels(tokens, terms, scenes.labels, known_labels)
        relations = self.match_relations(tokens, terms, scenes.relations, known_relations)
        if not self.training:  # This comes after matching, so that a new label has matched as itself.
            tokens = in_familiar_words(tokens, self._to_unit(table[1:]))
        parse = self.reader(tokens, labels.means_any, relations.means_any)

        by_features = self.looks(scenes.features, tokens) if self.looks else None
        conditions = check_conditions(labels.logits, by_features, scenes, parse)
        categories = self._categories(terms, scenes, tokens, parse)
        follower = Follower(self.conv, self.steps, NO_OBJECT_UNIT * self.nothing, FALLOFF_UNIT * self.falloff)
        of_category = is_of_category(categories.label_scores())
        steps = follower.follow(conditions, of_category, relations.logits, batch, scenes, parse)

        found = Found(steps.fit, conditions, labels.logits.sigmoid(), categories)
        answers = self.readout(found, scenes, tokens, parse, self.classifier)
        record_loss("complexity", COMPLEXITY_COST * (parse.complexity + answers.complexity))
        if is_explaining() and batch.region_pairs is not None:
            record_steps(steps, parse, answers, batch.region_pairs)
        return answers

    def _unit_vectors(self, words: Sequence[str]) -> Tensor:
        """`[words, word_width]`, for any words."""
        return self._to_unit(self._word_vectors.look_up(words, self.vocabulary, self.embedding.weight))

    def _to_unit(self, vectors: Tensor) -> Tensor:
        """Centres word vectors and scales them to length 1, so that their products are cosines."""
        return functional.normalize(vectors - self.centre, dim=1)

    def _categories(self, terms: Terms, scenes: Scenes, tokens: QuestionTokens, parse: Parse) -> Categories:
        keys = self.term_key(terms.vectors())
        return Categories(
            label_keys=functional.embedding(scenes.labels, keys) + scenes.is_name[..., None] * self.name_key,
            relation_keys=functional.embedding(scenes.relations, keys),
            queries=tokens.per_word(self.word_category(tokens.vectors)) + self.state_category(parse.states),
        )

    def _log_probabilities(self, answers: Answers, batch: VQABatch, lexicon: Lexicon) -> Tensor:
        """Adds the chances of each scene's labels and relations to those of the answers that spell them."""
        more = Vocabulary([], self.more_answers(batch))
        column_of_term = np.zeros(len(lexicon.terms), np.int64)
        for term, text in enumerate(lexicon.terms[1:], 1):
            column = self.vocabulary.answer_id(text)
            column_of_term[term] = column if column >= 0 else answers.listed.size(1) + more.answer_id(text)
        scene_terms = np.concatenate([lexicon.labels, lexicon.relations], axis=1)
        columns = batch.to_tensor(column_of_term[scene_terms])

        def widened(of_listed: Tensor) -> Tensor:
            return functional.pad(of_listed, (0, len(more.answers)))

        listed = widened(answers.listed)
        if self.training:
            # The list may not give the scene's own terms. Otherwise the model would learn to guess them from
            # the list on hard questions, and never learn to find them.
            is_term = batch.to_tensor(scene_terms > 0).to(listed)
            listed = listed * (torch.zeros_like(listed).scatter_add_(1, columns, is_term) == 0)
        listed = listed + widened(torch.full_like(answers.listed, LEAST_LISTED_CHANCE))
        chances = listed.scatter_add(1, columns, torch.cat([answers.labels, answers.relations], dim=1))
        is_of_another_scene = chances == 0
        return chances.clamp(min=1e-12).log().masked_fill(is_of_another_scene, NEVER)
