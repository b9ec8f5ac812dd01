"""The words that fill the wordings' slots."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from random import Random
from string import ascii_lowercase

from experiments.builtin_scenes import relations
from experiments.builtin_scenes.lexicon import Concept, Lexicon

NUMBER_WORDS = """
    two two two three three three four four five five six seven eight nine ten ten eleven twelve thirteen
    fourteen fifteen sixteen eighteen twenty thirty fifty one
"""
LONGER_NUMBERS = (
    "a dozen",
    "half a dozen",
    "two dozen",
    "twenty five",
    "twenty one",
    "a hundred",
    "a couple of",
)
PLACES = """
    room kitchen lot parking_lot street garden yard park field office class classroom warehouse shop store
    site farm beach harbour harbor port airport gym lab laboratory hospital ward factory workshop garage
    station cafe restaurant bar house bedroom bathroom living_room playground pitch court stadium zoo forest
    savanna desert ocean reef market city town village library studio hall area group herd team crowd camp
    campsite dock marina facility plant bay intersection junction neighborhood building space place setting
    display collection layout fleet band board form plan flat apartment slide smear sample scan page screen
    map diagram chart document tank aquarium catch shipment stage gallery museum school church orchard
    jungle pond level game interface menu dialog panel circuit family flock
"""
COMMON_VERBS = """
    hold wear carry ride pull push drive eat use watch read cover contain sit_on stand_on lie_on hang_on
    look_at lean_against stand_next_to sit_at sit_in stand_in
"""
COMMON_COLOURS = "red blue green yellow white black brown gray grey orange pink purple silver"
COMMON_PREPOSITIONS = (
    "on",
    "on",
    "on",
    "in",
    "in",
    "under",
    "near",
    "near",
    "behind",
    "in front of",
    "above",
)
COMMON_PREPOSITIONS_TOO = ("below", "left", "left", "right", "right", "at", "over")
RARE_PREPOSITIONS = ("against", "around", "touching", "part of", "outside", "across", "along")


def commonness(concept: Concept, is_one_piece: Callable[[str], bool]) -> float:
    """A weight for drawing it. A word that the encoder's tokenizer keeps whole is a common one."""
    weight = 3.0 if is_one_piece(concept.name) else 1.0
    return weight * (1 + min(len(concept.examples), 36) ** 0.5)


def make_slots(
    lexicon: Lexicon, is_one_piece: Callable[[str], bool], rng: Random
) -> dict[str, Callable[[], str]]:
    attribute_words = {text for each in lexicon.attributes.values() for text, _ in each.spellings}

    def one_of(texts: Sequence[str]) -> Callable[[], str]:
        return lambda: rng.choice(texts).replace("_", " ")

    def either(*slots: Callable[[], str]) -> Callable[[], str]:
        return lambda: rng.choice(slots)()

    def is_described(name: str) -> bool:
        """A name such as "green bean" is not drawn, or "green cup" would be taken for a name too.

        The model joins such words only where a scene has them as one label.
        """
        first, _, rest = name.partition(" ")
        return bool(rest) and first in attribute_words

    def spelled(concepts: Sequence[Concept], plural: bool = False) -> Callable[[], str]:
        weighted = [
            (text, commonness(concept, is_one_piece) / (1 if at == 0 else 3))
            for concept in concepts
            for at, spelling in enumerate(concept.spellings)
            if (text := spelling[plural]) and not (concept.category == "name" and is_described(text))
        ]
        texts, weights = zip(*weighted, strict=True)
        totals = list(accumulate(weights))
        return lambda: rng.choices(texts, cum_weights=totals)[0]

    def attributes(*categories: str) -> Callable[[], str]:
        return spelled([each for each in lexicon.attributes.values() if each.category in categories])

    def verb_form(form: str, passive: bool = False) -> Callable[[], str]:
        verbs = [verb for verb in lexicon.verbs.values() if (verb.subject == "passive") == passive]
        common = [verb for verb in verbs if verb.base.replace(" ", "_") in COMMON_VERBS.split()]
        return either(
            *(one_of([getattr(verb, form) for verb in some]) for some in (verbs, verbs, common or verbs))
        )

    def preposition(*meanings: str) -> Callable[[], str]:
        texts = [[text for text in relations.spellings(each) if _is_whole(text)] for each in meanings]
        # The first spellings of each are the commonest.
        return lambda: (own := rng.choice(texts))[min(rng.randrange(len(own)), rng.randrange(len(own)))]

    def rivals() -> str:
        one = rng.choice(opposed)
        first, second = (rng.choice(each.spellings)[0] for each in (one, rng.choice(one.opposites)))
        return f"({first})[attr] or ({second})[attr]"

    def gibberish() -> str:
        def letters() -> str:
            return "".join(rng.choices(ascii_lowercase, k=rng.randint(2, 7)))

        return " ".join(letters() for _ in range(rng.randint(1, 5)))

    nouns = list(lexicon.nouns.values())
    opposed = [each for each in lexicon.attributes.values() if each.opposites]
    people = lexicon.of_kind("person")
    noun = either(*[spelled(nouns)] * 7, spelled(people))
    plurals = either(
        *[spelled(nouns, plural=True)] * 7, spelled(people, plural=True), spelled(people[:8], True)
    )
    mass_noun = spelled([each for each in nouns if not each.spellings[0][1]])
    colour = either(one_of(COMMON_COLOURS.split()), one_of(COMMON_COLOURS.split()), attributes("colour"))
    plain_verbs = [
        verb for verb in lexicon.verbs.values() if verb.subject != "passive" and not verb.has_preposition
    ]
    participle = one_of([verb.participle for verb in plain_verbs])
    common_prepositions = preposition(*COMMON_PREPOSITIONS, *COMMON_PREPOSITIONS_TOO)
    return {
        "noun": noun,
        "nouns": plurals,
        "mass_noun": mass_noun,
        "any_noun": either(
            noun, plurals, mass_noun, spelled([each for each in nouns if len(each.examples) > 8])
        ),
        "agent": spelled(people),
        "garment": spelled(lexicon.of_kind("clothing")),
        "place": one_of(PLACES.split()),
        "attribute": either(
            colour, colour, attributes("material"), *[spelled(list(lexicon.attributes.values()))] * 4
        ),
        "colour": colour,
        "material": attributes("material"),
        "size": attributes("size"),
        "activity": attributes("activity"),
        "rival_attributes": rivals,
        "verb": verb_form("base"),
        "verb_s": verb_form("third_person"),
        "verb_ing": verb_form("ing"),
        "verb_passive": verb_form("participle", passive=True),
        "verb_past": participle,
        "verb_by": lambda: f"{participle()} by",
        "preposition": either(*[common_prepositions] * 14, preposition(*RARE_PREPOSITIONS)),
        "sideways_relation": preposition("left", "right", "above", "below", "near", "in"),
        "size_relation": preposition("larger", "smaller", *relations.SIZES),
        "number": either(
            *[one_of(NUMBER_WORDS.split())] * 6,
            *[lambda: str(rng.randint(0, 20))] * 5,
            one_of(LONGER_NUMBERS),
        ),
        "gibberish": gibberish,
    }


def _is_whole(text: str) -> bool:
    """Whether a question would put it between two things as it stands."""
    return text not in relations.ONLY_ASKED and text not in (
        "left",
        "right",
        "front",
        "of",
        "overlap",
        "touch",
    )
