"""The parser of `builtin:scenes` as a part for other models. It turns each soft parse into a `Plan`."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcgcn_pyg import TextStates, Vocabulary, VQABatch, is_asking

from .categories import CATEGORY_WIDTH, SCALE, THRESHOLD
from .contextual_readout import ContextualReadout
from .in_context import STAND_INS
from .meanings import LabelSenses, RelationSenses, TermMatcher, directed
from .parse import Reader
from .plan_building import PlanBuilder, SoftPlan
from .plans import Plan
from .terms import question_terms, term_vectors
from .tokens import QuestionTokens

HIDDEN = 128  # as in `builtin:scenes`
SOME_NAME = "chair"  # A question asks for a name if it would take this for an answer.
MOST_REMEMBERED = 500_000  # plans, of about 1 kB each


class Planner(nn.Module):
    """Parses questions as `builtin:scenes` does. Its weights are frozen, and come from `take_weights`.

    The words of each of `names` stay together, so that a "hot dog" is no dog.
    """

    centre: Tensor

    def __init__(self, names: Collection[str] = ()) -> None:
        super().__init__()
        self._names = frozenset(names)
        self.text = TextStates(rounded=True)
        width = self.text.width
        self.register_buffer("centre", torch.zeros(width))
        self.reader = Reader(width, HIDDEN, dropout=0, context_width=width)
        self.readout = ContextualReadout(HIDDEN, feature_width=0, num_answers=2, dropout=0)
        self.match_terms = TermMatcher(width)
        self.term_key = nn.Linear(width, CATEGORY_WIDTH)
        self.name_key = nn.Parameter(torch.zeros(CATEGORY_WIDTH))
        self.state_category = nn.Linear(2 * HIDDEN, CATEGORY_WIDTH)
        self.word_category = nn.Linear(width, CATEGORY_WIDTH, bias=False)
        self._plans: dict[tuple[str, ...], Plan] = {}
        self.requires_grad_(False).eval()

    def take_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Copy what it needs from the weights of `builtin:scenes`."""
        self.load_state_dict({name: weights[name] for name in self.state_dict()})

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def unit_vectors(self, texts: Sequence[str]) -> Tensor:
        """Return `[texts, width]`, centred so that their products are cosines."""
        with torch.autocast(self.centre.device.type, enabled=False):
            vectors = self.text.vectors(["not" if text == "n't" else text for text in texts])
        return functional.normalize(vectors.to(self.centre) - self.centre, dim=1)

    def means(self, terms: Sequence[str], names: Sequence[str]) -> Tensor:
        """Return `[terms, names]`: the chance that a term is the name, a synonym of it, or its kind."""
        return torch.stack(self.senses(terms, names)).amax(dim=0)

    def senses(self, terms: Sequence[str], names: Sequence[str]) -> LabelSenses[Tensor]:
        """Return the three chances of `means` apart: `same` (or its plural), `synonym` and `kind`."""
        asked, listed = (term_vectors(each, self.unit_vectors) for each in (terms, names))
        as_one_question = (type(each)(*(part[None] for part in each)) for each in (asked, listed))
        return LabelSenses(*self.match_terms.labels(*as_one_question)[0].sigmoid().permute(2, 1, 0))

    @torch.no_grad()
    def forward(self, batch: VQABatch) -> list[Plan]:
        """A `Plan` for each question."""
        words = iter(batch.word_texts)
        questions = [tuple(islice(words, count)) for count in batch.word_counts.tolist()]
        if len(self._plans) > MOST_REMEMBERED:
            self._plans.clear()
        plans = {} if is_asking() else self._plans  # What a visitor asks is not kept.
        if not all(question in plans for question in questions):
            with torch.autocast(self.centre.device.type, enabled=False):
                plans.update(zip(questions, self._parsed(batch), strict=True))
        return [plans[question] for question in questions]

    def _parsed(self, batch: VQABatch) -> list[Plan]:
        vectors = self.unit_vectors(list(map(Vocabulary.base_word, batch.word_texts)))
        rows, is_word = batch.words.pad(torch.arange(len(vectors), device=vectors.device)[:, None])
        tokens = QuestionTokens(vectors, vectors, rows[..., 0], is_word, batch.words)
        unmarked = vectors.new_zeros(is_word.shape)
        parse = self.reader(tokens, unmarked, unmarked, self.text(batch))
        operations = parse.operations
        readout = self.readout.plan(tokens, parse)
        terms = question_terms(batch, operations.joins, [self._names] * batch.num_questions)

        distinct = list(dict.fromkeys([*STAND_INS, *terms]))
        by_term = self.match_terms.box_logits(term_vectors(distinct, self.unit_vectors)).sigmoid().flatten(1)
        row_of = {term: row for row, term in enumerate(distinct)}
        own = batch.words.pad(by_term[[row_of[term] for term in terms]])[0]
        chances = (
            own * operations.link_term[..., :1] + operations.link_term[..., 1:] @ by_term[: len(STAND_INS)]
        )
        senses = chances.unflatten(2, (-1, 2)).unbind(dim=3)
        as_target, as_source = directed(RelationSenses(*senses), parse.gates.edge_direction.sigmoid())

        queries = tokens.per_word(self.word_category(vectors)) + self.state_category(parse.states)
        name_key = self.term_key(self.unit_vectors([SOME_NAME]))[0] + self.name_key
        name_scores = SCALE * (readout.roles.category * (queries @ name_key)).sum(dim=1)
        soft = SoftPlan.of(parse, readout, as_source, as_target, takes_a_name=name_scores > THRESHOLD)
        remaining = iter(terms)
        return [
            PlanBuilder(own_soft, list(islice(remaining, count))).plan()
            for own_soft, count in zip(soft, batch.word_counts.tolist(), strict=True)
        ]
