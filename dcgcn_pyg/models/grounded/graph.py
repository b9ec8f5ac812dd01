"""Reasoning over words, regions and answers, with few enough weights to learn from some hundred examples.

A question has a *subject* and a *reference*, as "lamp" and "sofa" in "Is the lamp left of the sofa?". The
detector's matches find their regions. Each region learns how it lies to the reference, and the regions then
vote for sides, for yes or no, for numbers and for things. Each vote is a weighted sum of a few named clues.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import torch
from torch import Tensor, nn

from dcgcn_pyg import GroundedWords, RegionParts, VQABatch, is_explaining, record_attention

from . import geometry
from .geometry import SIDES, WHOLE_IMAGE, Placement, Shape, Value
from .layers import SteeredWeights, damped_linear

NEVER = -1e4  # A score that a softmax turns into 0.
PHRASES = 3  # columns of `GroundedWords.matches`
COLOURS = 27  # columns of `RegionParts.colours`
REFERENCE_REGIONS = 4  # Only this many of the likeliest regions stand for the reference.
CANDIDATES = 32  # The regions vote on this many of the likeliest answers.
MOST_DIGITS = 3  # A longer answer is no count.

# The detector's logits.
NO_MATCH = -8.0  # for a region that no word has an edge to
FOUND = -2.5  # An explanation shows the answer's region only above this.
# A region is counted if it is within these of the best region's logit, or above these.
BEHIND_BEST = (0.7, 1.5)
COUNTED_ABOVE = (-2, -3)
COUNT_STEEPNESS = 4
COUNT_PENALTY = 4  # at most, for each unit by which log(1 + number) misses the count's

DIRECTION_BONUS = 2  # What a region's score gains for lying where the question says.
ROLE_SCALE = 1 / 4  # of what the words' states add to `WordClues`
PHRASE_SCALE = 1 / 2  # likewise, for the choice among a word's phrases
# These shift three of `ThingClues` from the detector's usual logits to about 0, and the floor then cuts them
# off.
LOOKED_AT_OFFSET = 7
ANYWHERE_OFFSET = 3
BEST_NAME_OFFSET = 3
CLUE_FLOOR = -5
COLOUR_SCALE = 10

# These name a place, a property or the picture itself, and no thing in it. So does every direction.
_FRAME_WORDS = """
    side part front photo photograph picture image scene you there what which who where how many is are see
    color colour colors colours shape size material kind type name piece item object objects thing things
"""
FRAME_WORDS = frozenset(_FRAME_WORDS.split())
_NOMINAL = ("nsubj", "obj", "obl", "nmod", "root", "conj")  # dependency labels
_PREPOSITION = VQABatch.WORD_EDGE_TYPES.index("case")


class WordClues(NamedTuple, Generic[Value]):
    """What tells whether a noun is the subject or the reference."""

    is_noun: Value
    is_first: Value
    is_later: Value
    follows_direction: Value
    is_last: Value
    has_preposition: Value


class TruthClues(NamedTuple, Generic[Value]):
    """What tells whether the answer is yes."""

    is_on_side: Value  # The subject lies on the side of the photo that the question names.
    is_beside: Value  # It lies on that side of the reference.
    loss_of_match: Value  # The best region on that side matches the subject this much worse.
    subject_match: Value
    reference_match: Value


class ThingClues(NamedTuple, Generic[Value]):
    """What tells whether a name or an attribute is the answer."""

    looked_at: Value  # The regions that the question points to show it.
    anywhere: Value  # Some region shows it.
    best_name: Value  # Among the candidates, it is the best name for the regions that the question points to.
    on_subject: Value  # The subject shows it more than the average region does.
    colour: Value  # The subject's colours fit it.


# The weights that training starts from. For `WordClues`, a pair is for the subject and for the reference.
_WORD_WEIGHTS = WordClues(
    is_noun=(3, 2),
    is_first=(2, 0),
    is_later=(0, 1.5),
    follows_direction=(0, 1),
    is_last=(0, 0),
    has_preposition=(-3, 3),
)
_WHOLE_PHOTO_SCORE = 4.5  # as the reference, against the words' scores
_SIDE_WEIGHT = 2
_TRUTH_WEIGHTS = TruthClues(is_on_side=1, is_beside=0.5, loss_of_match=0, subject_match=0, reference_match=0)
_THING_WEIGHTS = ThingClues(looked_at=0.2, anywhere=0, best_name=0.1, on_subject=0, colour=0)
# The question points near the reference but not on it, and in the direction that it names.
_LOOKING_WEIGHTS = (
    *Placement(0, 0, nearness=1.5, covered=0, covering=0, iou=-2, larger=0, same_column=0, same_row=0),
    *[0] * len(Shape._fields),
    *(0, 0),  # the region's matches with the subject and the reference
    1,  # how far it lies in the named direction
)
_COUNT_WEIGHTS = (
    0,
    0.3,
    0.3,
    0.3,
    0.3,
    0,
)  # a bias, one for each threshold, and the logit of trusting the count


class Located(NamedTuple):
    """Where the subject and the reference are. An axis of length 2 is for those two."""

    roles: Tensor  # [W, 2]: each word's share in them
    is_photo: Tensor  # [Q, 1]: the chance that the reference is the whole photo
    matches: Tensor  # [Q, 2, N]: the detector's logits
    scores: Tensor  # [Q, 2, N]: those, sharpened, and NEVER for padding
    regions: Tensor  # [Q, 2, N]: their softmax
    boxes: Tensor  # [Q, N, 4]
    is_real: Tensor  # [Q, N]
    placements: Tensor  # [Q, N, Placement]: how each region lies to the reference
    in_direction: Tensor  # [Q, N, 1]: from -1 to 1, how far it lies in the direction that the question names

    @property
    def subject(self) -> Tensor:
        """`[Q, 1, N]`."""
        return self.regions[:, :1]


class AnswerKinds(NamedTuple):
    """What the answers mean to the graph. Each is `[A]`."""

    rightwards: Tensor  # 1 for "right", -1 for "left", and otherwise 0
    downwards: Tensor
    truth: Tensor  # 1 for "yes", -1 for "no", and otherwise 0
    number: Tensor  # or -1


def of_things_alone(grounding: GroundedWords, batch: VQABatch) -> GroundedWords:
    """Without the matches of words that name no thing."""
    is_frame = grounding.heads.new_tensor(
        [word in FRAME_WORDS for word in batch.word_texts], dtype=torch.bool
    )
    is_kept = ~(is_frame | grounding.directions.any(dim=1))[grounding.match_edges[0]]
    return grounding._replace(
        match_edges=grounding.match_edges[:, is_kept], matches=grounding.matches[is_kept]
    )


def answer_kinds(answers: Sequence[str]) -> Tensor:
    """`[A, AnswerKinds]`."""
    rows = []
    for answer in answers:
        number = int(answer) if answer.isdecimal() and len(answer) <= MOST_DIGITS else -1
        rows.append([*SIDES.get(answer, (0, 0)), {"yes": 1, "no": -1}.get(answer, 0), number])
    return torch.tensor(rows)


class GroundedGraph(nn.Module):
    queries: Tensor  # [A, key_width]: the detector's query for each answer
    kinds: Tensor  # [A, AnswerKinds]
    is_nominal: Tensor  # for each dependency label

    def __init__(self, width: int, num_answers: int, key_width: int) -> None:
        super().__init__()
        self.register_buffer("queries", torch.zeros(num_answers, key_width))
        self.register_buffer("kinds", torch.zeros(num_answers, len(AnswerKinds._fields)))
        is_nominal = [label.partition(":")[0] in _NOMINAL for label in VQABatch.WORD_EDGE_TYPES]
        self.register_buffer("is_nominal", torch.tensor(is_nominal), persistent=False)
        self.cues = nn.Parameter(torch.tensor(_WORD_WEIGHTS))
        self.role = nn.Linear(width, 2)
        self.phrase = nn.Linear(width, PHRASES)
        self.whole_photo = SteeredWeights(width, [_WHOLE_PHOTO_SCORE], freedom=3)
        self.sharpness = nn.Parameter(torch.full((2, 1), 2.0))
        self.verify = SteeredWeights(width, [_SIDE_WEIGHT, *_TRUTH_WEIGHTS])
        self.look = SteeredWeights(width, _LOOKING_WEIGHTS, freedom=1)
        self.point = SteeredWeights(width, _THING_WEIGHTS)
        self.count = SteeredWeights(width, _COUNT_WEIGHTS)
        self.colour = damped_linear(COLOURS, key_width, bias=False)

    def forward(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor, logits: Tensor
    ) -> Tensor:
        """Adds the votes to `logits` `[Q, A]`. `words` and `question` are the reader's results."""
        with torch.autocast(logits.device.type, enabled=False):
            words, question, logits = (each.to(self.cues) for each in (words, question, logits))
            located = self._locate(batch, grounding, words, question)
            if is_explaining():
                _record_roles(grounding, located)
            number_votes = self._number_votes(located, question, logits)
            logits = logits + self._side_and_truth_votes(located, question) + number_votes
            return self._with_thing_votes(batch, located, question, logits)

    def _locate(self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor) -> Located:
        corners = batch.boxes / batch.image_sizes.repeat(1, 2)[batch.regions.batch]
        boxes, is_real = batch.regions.pad(corners.to(words))
        roles, is_photo = self._roles(batch, grounding, words, question)
        matches = self._matches(batch, grounding, words, roles, boxes.size(1))
        scores = self.sharpness * matches + torch.where(is_real, 0.0, NEVER)[:, None]
        regions = scores.softmax(dim=2)
        placements = _placements(boxes, regions[:, 1], is_photo)
        direction = words.new_zeros(len(question), 2)
        direction = direction.index_add(0, batch.words.batch, grounding.directions.to(words)).clamp(-1, 1)
        in_direction = placements[..., :2] @ direction[..., None]
        return Located(roles, is_photo, matches, scores, regions, boxes, is_real, placements, in_direction)

    def _roles(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, question: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns `Located.roles` and `Located.is_photo`."""
        layout = batch.words
        has_matches = torch.zeros_like(grounding.heads, dtype=torch.bool)
        has_matches = has_matches.index_fill(0, grounding.match_edges[0], True)
        is_noun = has_matches & self.is_nominal[grounding.relations]
        is_preposition = (grounding.relations == _PREPOSITION).long()
        prepositions = torch.zeros_like(grounding.heads).index_add(0, grounding.heads, is_preposition)
        marks = torch.stack([is_noun, grounding.directions.any(dim=1)], dim=1)
        totals = layout.pad(marks.to(words))[0].cumsum(dim=1)
        nouns_so_far, directions_so_far = layout.pack(totals).T
        clues = WordClues(
            is_noun=is_noun,
            is_first=is_noun & (nouns_so_far == 1),
            is_later=is_noun & (nouns_so_far > 1),
            follows_direction=is_noun & (directions_so_far > 0),
            is_last=is_noun & (nouns_so_far == totals[layout.batch, -1, 0]),
            has_preposition=is_noun & (prepositions > 0),
        )
        scores = ROLE_SCALE * self.role(words) + torch.stack(clues, dim=1).to(words) @ self.cues
        scores, is_word = layout.pad(scores.masked_fill(~has_matches[:, None], NEVER))
        # Padding loses even if no word has matches.
        scores = scores.masked_fill(~is_word[..., None], 2 * NEVER)
        is_photo = (self.whole_photo(question) - scores[..., 1].logsumexp(dim=1, keepdim=True)).sigmoid()
        # "Left of the sofa" names its reference, so the photo is ruled out. Otherwise training would prefer
        # the photo's centre, which is often right and which the detector never misses.
        names_reference = (clues.follows_direction & clues.has_preposition).to(words)
        is_photo = is_photo * (1 - layout.pad(names_reference[:, None])[0].amax(dim=1))
        return layout.pack(scores.softmax(dim=1)), is_photo

    def _matches(
        self, batch: VQABatch, grounding: GroundedWords, words: Tensor, roles: Tensor, regions: int
    ) -> Tensor:
        """`[Q, 2, N]`: each region's logit for the two roles, summed over the edges from their words."""
        sources, places = grounding.match_edges
        phrase_shares = (PHRASE_SCALE * self.phrase(words)).softmax(dim=1).index_select(0, sources)
        strengths = ((phrase_shares * grounding.matches).sum(dim=1, keepdim=True) - NO_MATCH).clamp(min=0)
        targets = batch.words.batch[sources] * regions + places
        summed = words.new_zeros(batch.num_questions * regions, 2)
        summed = summed.index_add(0, targets, strengths * roles[sources])
        return summed.unflatten(0, (-1, regions)).mT + NO_MATCH

    def _side_and_truth_votes(self, located: Located, question: Tensor) -> Tensor:
        """`[Q, A]`: for answers such as "left", and for yes and no."""
        side_weight, truth_weights = self.verify(question).split([1, len(_TRUTH_WEIGHTS)], dim=1)
        holds = (located.subject @ located.in_direction)[:, 0]
        best_there = (located.scores[:, :1] + DIRECTION_BONUS * located.in_direction.mT).softmax(dim=2)
        subject_match, reference_match = _centred((located.regions * located.matches).sum(dim=2)).split(
            1, dim=1
        )
        clues = TruthClues(
            is_on_side=holds * located.is_photo,
            is_beside=holds * (1 - located.is_photo),
            loss_of_match=((best_there - located.subject) * located.matches[:, :1]).sum(dim=2),
            subject_match=subject_match,
            reference_match=reference_match,
        )
        truth = (torch.cat(clues, dim=1) * truth_weights).sum(dim=1, keepdim=True)
        side = side_weight * (located.subject @ located.placements[..., :2])[:, 0]
        kinds = AnswerKinds(*self.kinds.T)
        return side @ torch.stack([kinds.rightwards, kinds.downwards]) + truth * kinds.truth

    def _number_votes(self, located: Located, question: Tensor, logits: Tensor) -> Tensor:
        """`[Q, A]`: a number gains as it nears the count of the subject's regions."""
        matches = located.matches[:, 0].masked_fill(~located.is_real, NEVER)
        best = matches.amax(dim=1, keepdim=True)
        relative = best - best.new_tensor(BEHIND_BEST)
        thresholds = torch.cat([relative, best.new_tensor(COUNTED_ABOVE).expand(len(best), -1)], dim=1)
        log_counts = (
            (COUNT_STEEPNESS * (matches[:, None] - thresholds[..., None])).sigmoid().sum(dim=2).log1p()
        )

        bias, weights, trust = self.count(question).split([1, thresholds.size(1), 1], dim=1)
        expected = bias + (weights * log_counts).sum(dim=1, keepdim=True)
        numbers = AnswerKinds(*self.kinds.T).number
        votes = -COUNT_PENALTY * trust.sigmoid() * (numbers.clamp(min=0).log1p() - expected).abs()
        # Centre the votes, so that they only move probability between numbers.
        chances = logits.detach().masked_fill(numbers < 0, NEVER).softmax(dim=1)
        return (votes - (chances * votes).sum(dim=1, keepdim=True)) * (numbers >= 0)

    def _with_thing_votes(
        self, batch: VQABatch, located: Located, question: Tensor, logits: Tensor
    ) -> Tensor:
        """Adds votes for the likeliest answers that are no side, no number and not yes or no."""
        kinds = AnswerKinds(*self.kinds.T)
        is_thing = (kinds.rightwards == 0) & (kinds.downwards == 0) & (kinds.truth == 0) & (kinds.number < 0)
        likeliest = logits.detach().masked_fill(~is_thing, NEVER).topk(min(CANDIDATES, len(is_thing)))
        queries = self.queries[likeliest.indices]

        parts = RegionParts.split(batch.features, queries.size(2))
        keys, colours = (batch.regions.pad(each)[0].to(logits) for each in (parts.keys, parts.colours))
        is_real = located.is_real[:, None]
        padding = torch.where(is_real, 0.0, NEVER)
        shows = queries @ keys.mT + padding  # [Q, candidates, N]: the detector's logits
        mean_shows = (shows * is_real).sum(dim=2, keepdim=True) / is_real.sum(dim=2, keepdim=True)

        places = located.placements, geometry.shape(located.boxes), _centred(located.matches.mT)
        described = torch.cat([*places, located.in_direction], dim=2)
        looking = (self.look(question)[:, None] @ described.mT + padding).log_softmax(dim=2)

        # The square root lifts a colour that has a small share, and the rest brings the values to about 0 to
        # 3.
        subject_colours = 4 * (located.subject @ colours + 1e-3).sqrt() - 0.6
        clues = ThingClues(
            looked_at=(shows + looking).logsumexp(dim=2) + LOOKED_AT_OFFSET,
            anywhere=shows.amax(dim=2) + ANYWHERE_OFFSET,
            best_name=(shows - shows.amax(dim=1, keepdim=True) + looking).logsumexp(dim=2) + BEST_NAME_OFFSET,
            on_subject=((shows - mean_shows) * located.subject).sum(dim=2),
            colour=COLOUR_SCALE * (queries @ self.colour(subject_colours).mT)[..., 0],
        )
        evidence = torch.stack(clues, dim=2).clamp(min=CLUE_FLOOR)
        # Centre the votes, so that they only move probability between things.
        evidence = evidence - likeliest.values.softmax(dim=1)[:, None] @ evidence
        votes = (evidence @ self.point(question)[..., None])[..., 0] * is_thing[likeliest.indices]
        logits = logits.scatter_add(1, likeliest.indices, votes)

        if is_explaining():
            is_best = likeliest.indices[0] == logits.argmax()
            if is_best.any() and shows[0, is_best].max() > FOUND:
                record_attention("answer", (shows + looking)[0, is_best][0].softmax(dim=0), "regions")
        return logits


def _centred(matches: Tensor) -> Tensor:
    """Brings the detector's logits, which are mostly between -4 and 0, to between -1 and 1."""
    return matches / 2 + 1


def _placements(boxes: Tensor, reference: Tensor, is_photo: Tensor) -> Tensor:
    """`[Q, N, Placement]`: how each box lies to the `reference` `[Q, N]`, or to the whole photo."""
    likeliest = reference.argsort(dim=1, descending=True, stable=True)[:, :REFERENCE_REGIONS]
    shares = reference.gather(1, likeliest)
    shares = torch.cat([shares / shares.sum(dim=1, keepdim=True) * (1 - is_photo), is_photo], dim=1)
    photo = boxes.new_tensor(WHOLE_IMAGE).expand(len(boxes), 1, -1)
    references = torch.cat([boxes.take_along_dim(likeliest[..., None], dim=1), photo], dim=1)
    to_each = geometry.placement(boxes[:, None], references[:, :, None])
    return (shares[:, None] @ to_each.flatten(2)).view(len(boxes), -1, len(Placement._fields))


def _record_roles(grounding: GroundedWords, located: Located) -> None:
    """The batch is one question."""
    regions = located.regions[0]
    by_word = regions.new_zeros(len(located.roles), regions.size(1))
    by_word[tuple(grounding.match_edges)] = grounding.matches.amax(dim=1).sigmoid().to(regions)
    record_attention("grounding", by_word, "regions", rows="words")
    shares = {"subject": regions.new_ones(1), "reference": 1 - located.is_photo[0]}
    for at, (role, share) in enumerate(shares.items()):
        record_attention(role, located.roles[:, at] * share, "words")
        record_attention(role, regions[at] * share, "regions")
