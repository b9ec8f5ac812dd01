"""The model itself: its weights, how it starts from the data, and the order of its stages."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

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
    TextStates,
    TrainingSet,
    Vocabulary,
    VocabularyAxis,
    VQABatch,
    VQAModel,
    is_explaining,
    record_loss,
    register_model,
)

from . import in_context, recipe
from .categories import CATEGORY_WIDTH, Categories, is_of_category
from .columns import Columns
from .conditions import check_conditions
from .contextual_readout import ContextualReadout
from .doubt import with_doubt
from .figure import record_steps
from .finding import Follower, per_pair
from .fixed_answers import fixed_texts
from .gates import CUE_WORDS
from .lexicon import Lexicon, lexicon_of
from .matching import FeatureMatcher, Matcher, SceneTerms
from .meanings import TermMatcher
from .parse import Parse, Reader
from .readout import NO_NUMBER, Answers, Found, Readout
from .rewording import Noise, with_noise
from .scenes import NEVER, Scenes, scenes_of
from .tokens import QuestionTokens, as_written, in_familiar_words
from .understanding import Understanding
from .word_vectors import WordVectors

# The loss for each phrase of a parse, so that of two parses that work the simpler wins.
COMPLEXITY_COST = 0.01
PLAIN_EDGE_START = -3  # An edge's first logit. Only a word that means its relation opens it.
# The same for a contextual model, where many slightly open edges would add to a count.
CONTEXTUAL_EDGE_START = -10
EDGE_BONUS = 4  # What an edge's logit gains if the word means its relation, times the word's `edge_strength`.
LEAST_CHANCE = 1e-12  # It keeps the log finite.
UNLIKELY_ANSWER = -4.0  # a logit
# The optimiser moves all weights at about one speed, so these two are stored in units of their first values.
NO_OBJECT_UNIT = 5
FALLOFF_UNIT = 15
MOST_COUNT_DIGITS = 4  # A longer answer is a code or a date, and no count.


class Bytes(NamedTuple):
    """The memory that each part of a scene takes, rounded from the peak of a training step."""

    region: int
    label: int
    relation: int
    edge: int = 700
    region_and_label: int = 8
    pair: int = 0  # of regions


PLAIN_BYTES = Bytes(region=6_000, label=1_000, relation=1_000)
CONTEXTUAL_BYTES = Bytes(region=20_000, label=20_000, relation=40_000, pair=120)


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
            A contextual model ignores it.
        rewording: The share of training questions that lose words. Half as many others start in their middle.
            A contextual model ignores it.
        contextual: Read the question with the text encoder, and reason over sets of objects. This needs
            weights that were taught to parse, so it comes with `--init builtin:scenes`.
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
        contextual: bool = False,
        encoder: str = "",
        encoder_revision: str = "",
    ) -> None:
        super().__init__(feature_width, image_graph)
        if contextual and (weighting == "softmax" or not encoder):
            problem = "needs weighting=sigmoid, and the weights that it was taught"
            raise InputError("model.contextual", problem, f"Leave it out, and use --init {recipe.BUILTIN}.")
        self.steps = steps
        self._noise = Noise(blurred=label_dropout, reworded=rewording)
        self._vocabulary: Vocabulary | None = None

        self._word_vectors = WordVectors(encoder, encoder_revision, word_width)
        self.embedding = nn.Embedding(num_words, word_width, padding_idx=0).requires_grad_(False)
        self.register_buffer("centre", torch.zeros(word_width))
        self.register_buffer("known_as", torch.zeros(2, num_words, dtype=torch.bool))

        self.contextual = contextual
        if contextual:
            self.knows_every_word = True
            self.text = TextStates(encoder)
            self.match_terms = TermMatcher(word_width)
        else:
            self.match_labels = Matcher(word_width)
            self.match_relations = Matcher(word_width)
        self.reader = Reader(word_width, hidden, dropout, self.text.width if contextual else 0)
        # `looks` matches words with the objects' image features.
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
        # `nothing` is `Follower.no_object_fit`, in units of NO_OBJECT_UNIT.
        self.nothing = nn.Parameter(torch.tensor(-1.0), requires_grad=not contextual)
        # A contextual model's `near` link reaches every other object, and "nearest" then chooses among them.
        self.falloff = nn.Parameter(torch.tensor(0.0 if contextual else 1.0), requires_grad=not contextual)

        self.readout = (
            ContextualReadout(hidden, feature_width, num_answers, dropout)
            if contextual
            else Readout(hidden, feature_width, num_answers, dropout, can_count=weighting == "sigmoid")
        )
        self.classifier = nn.Linear(2 * hidden, num_answers)

        nn.init.normal_(self.term_key.weight, std=0.3)
        nn.init.normal_(self.word_category.weight, std=0.1)
        nn.init.zeros_(self.conv.lin_steer.weight)
        nn.init.zeros_(self.conv.lin_steer.bias)
        # The first output is the logit that all edges share.
        nn.init.constant_(
            self.conv.lin_steer.bias[0], CONTEXTUAL_EDGE_START if contextual else PLAIN_EDGE_START
        )

    # Starting from the data.

    @classmethod
    def advise_auto(cls, data: DataSummary, chosen: Mapping[str, Any]) -> Advice:
        return recipe.advice(data, chosen)

    @classmethod
    def set_up(cls, data: TrainingSet) -> Setup:
        """Records the text encoder, and adds the relations' words so that the run stores their vectors."""
        words = [word for each in data.vocabulary.relations for word in Vocabulary.label_words(each)]
        if data.source:  # It keeps its encoder.
            return Setup(words=words)
        if not data.text_encoder:
            return Setup({"encoder": "", "encoder_revision": ""}, words)
        name, revision, width = data.text_encoder_choice()
        return Setup({"encoder": name, "encoder_revision": revision, "word_width": width}, words)

    def use_vocabulary(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        forms = map(Vocabulary.answer_form, vocabulary.answers)
        numbers = [
            int(form) if form.isdecimal() and len(form) <= MOST_COUNT_DIGITS else NO_NUMBER for form in forms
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
        if not self.contextual:  # That one has learned its operations, and needs no cue words.
            self.reader.cues.copy_(self.unit_vectors(CUE_WORDS))
        else:  # The list gives an answer only once training has shown that the scene cannot.
            self.classifier.bias.fill_(UNLIKELY_ANSWER)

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

    def parameter_groups(self) -> list[dict[str, Any]]:
        if not self.contextual:
            return []
        untaught = set(self.classifier.parameters()) | set(self.conv.parameters()) | {self.match_terms.yields}
        taught = [weight for weight in self.parameters() if weight not in untaught]
        return [{"params": taught, "lr_factor": recipe.TAUGHT_RATE, "weight_decay": 0}]

    # Answering.

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            remedy = "Get the model from `Predictor.model`, or call its `use_vocabulary`."
            raise InputError(f"model {type(self).__name__}", "has no run's words and answers", remedy)
        return self._vocabulary

    def more_answers(self, batch: VQABatch) -> list[str]:
        """The answers that the batch's scenes allow and the run's list lacks."""
        return self._columns(batch).more.answers

    def _columns(self, batch: VQABatch) -> Columns:
        fixed = fixed_texts(int(batch.regions.counts.max())) if self.contextual else []
        return Columns(self.vocabulary, fixed, batch)

    def scene_bytes(self, regions: Any, labels: Any, relations: Any, edges: Any) -> Any:
        sizes = CONTEXTUAL_BYTES if self.contextual else PLAIN_BYTES
        per_region = sizes.region + sizes.pair * regions + sizes.region_and_label * labels
        return per_region * regions + sizes.label * labels + sizes.relation * relations + sizes.edge * edges

    def forward(self, batch: VQABatch) -> Tensor:
        """Log probabilities, of the run's answers and then of `more_answers`."""
        # Its products of probabilities need float32, and its matrices are too small to gain from less.
        with torch.autocast(batch.tokens.device.type, enabled=False):
            lexicon = lexicon_of(batch)
            scenes = scenes_of(batch, lexicon, common_by_name=self.contextual)
            if self.contextual:  # One call of the encoder is faster than two, and it remembers the vectors.
                self.unit_vectors([*lexicon.words, *in_context.scene_texts(lexicon)])
            vectors = self.unit_vectors(lexicon.words)
            terms = SceneTerms(vectors, batch.to_tensor(lexicon.term_words), len(lexicon.terms))

            understand = self._understand_in_context if self.contextual else self._understand_by_cosines
            understood = understand(batch, lexicon, scenes, terms)
            answers = self._answer(understood, batch, scenes, terms)

            chances, is_possible = self._columns(batch).chances(answers, lexicon, scenes, self.training)
            if understood.meanings:
                chances = with_doubt(
                    chances, is_possible, understood.parse, understood.meanings, answers, scenes
                )
            return chances.clamp(min=LEAST_CHANCE).log().masked_fill(~is_possible, NEVER)

    def _understand_by_cosines(
        self, batch: VQABatch, lexicon: Lexicon, scenes: Scenes, terms: SceneTerms
    ) -> Understanding:
        table = self.embedding.weight
        known_labels, known_relations = (self._to_unit(table[is_known]) for is_known in self.known_as)
        if self.training:
            common = self._to_unit(self._word_vectors.common.to(table))
            tokens = with_noise(terms.word_vectors, lexicon, batch, known_labels, common, self._noise)
        else:
            tokens = as_written(terms.word_vectors, lexicon, batch)

        labels = self.match_labels(tokens, terms, scenes.labels, known_labels)
        relations = self.match_relations(tokens, terms, scenes.relations, known_relations)
        if not self.training:  # This comes after matching, so that a new label has matched as itself.
            tokens = in_familiar_words(tokens, self._to_unit(table[1:]))
        parse = self.reader(tokens, labels.means_any, relations.means_any)

        by_relation = EDGE_BONUS * relations.logits.sigmoid() * parse.gates.edge_strength.mT
        forwards = parse.gates.edge_direction.sigmoid().mT
        bonus = per_pair(by_relation * forwards, by_relation * (1 - forwards), "sum", batch, scenes)
        return Understanding(
            tokens=tokens,
            parse=parse,
            means_label=labels.logits.sigmoid(),
            log_no_match=scenes.has_label @ functional.logsigmoid(-labels.logits),
            edge_weights=self._follower.edge_weights(bonus, batch, parse),
        )

    def _understand_in_context(
        self, batch: VQABatch, lexicon: Lexicon, scenes: Scenes, terms: SceneTerms
    ) -> Understanding:
        tokens = as_written(terms.word_vectors, lexicon, batch)
        unmarked = terms.word_vectors.new_zeros(tokens.rows.shape)  # The parse must not depend on the scene.
        parse = self.reader(tokens, unmarked, unmarked, self.text(batch))
        by_type = self._follower.edge_weights(None, batch, parse)
        return in_context.understand(
            tokens, parse, by_type, self.match_terms, self.unit_vectors, batch, lexicon, scenes
        )

    def _answer(
        self, understood: Understanding, batch: VQABatch, scenes: Scenes, terms: SceneTerms
    ) -> Answers:
        tokens, parse = understood.tokens, understood.parse
        log_no_match = understood.log_no_match
        if self.looks:
            log_no_match = log_no_match + functional.logsigmoid(-self.looks(scenes.features, tokens))
        conditions = check_conditions(log_no_match, scenes, parse)
        categories = self._categories(terms, scenes, tokens, parse)
        of_category = is_of_category(categories.label_scores())
        steps = self._follower.follow(
            conditions, of_category, understood.edge_weights, understood.box_links, batch, scenes, parse
        )

        conditions = conditions._replace(leads=steps.leads)
        found = Found(steps.fit, conditions, understood.means_label, categories, understood.word_values)
        answers = self.readout(found, scenes, tokens, parse, self.classifier)
        if not self.contextual:  # A taught parse needs no push towards simplicity.
            record_loss("complexity", COMPLEXITY_COST * (parse.complexity + answers.complexity))
        if is_explaining() and batch.region_pairs is not None:
            record_steps(steps, parse, answers, batch.region_pairs)
        return answers

    @property
    def _follower(self) -> Follower:
        return Follower(self.conv, self.steps, NO_OBJECT_UNIT * self.nothing, FALLOFF_UNIT * self.falloff)

    def unit_vectors(self, words: Sequence[str]) -> Tensor:
        """`[words, word_width]`, for any words."""
        return self._to_unit(self._word_vectors.look_up(words, self.vocabulary, self.embedding.weight))

    def _to_unit(self, vectors: Tensor) -> Tensor:
        """Centres word vectors and scales them to length 1, so that their products are cosines."""
        return functional.normalize(vectors - self.centre, dim=1)

    def _categories(
        self, terms: SceneTerms, scenes: Scenes, tokens: QuestionTokens, parse: Parse
    ) -> Categories:
        keys = self.term_key(terms.vectors())
        return Categories(
            label_keys=functional.embedding(scenes.labels, keys) + scenes.is_name[..., None] * self.name_key,
            relation_keys=functional.embedding(scenes.relations, keys),
            queries=self.category_queries(tokens, parse),
        )

    def category_queries(self, tokens: QuestionTokens, parse: Parse) -> Tensor:
        """`[Q, L, CATEGORY_WIDTH]`."""
        return tokens.per_word(self.word_category(tokens.vectors)) + self.state_category(parse.states)
