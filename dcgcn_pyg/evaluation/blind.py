"""The blind baseline: answers from the training questions alone, with no image and no model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_pyg.data.answers import plain, reference_of
from dcgcn_pyg.evaluation.accuracy import main_answer

LONGEST_PHRASE = 3
DOUBT = 2  # Each phrase counts as having had this many more questions, all with other answers.
Phrase = tuple[str, ...]


def blind_answers(
    training: Iterable[QuestionRecord],
    asked: Sequence[QuestionRecord],
    choices: Sequence[Sequence[str]] | None = None,
) -> list[str]:
    """The commonest training answer to the same question, or else to the phrase of it that tells the most.

    That is a decision list (Yarowsky, 1994). With `choices`, only those can be the answer.
    """
    wanted = {phrase for record in asked for phrase in _phrases(record)}
    tallies, spellings = defaultdict[Phrase, Counter[str]](Counter), dict[str, str]()
    for record in training:
        if spelled := main_answer(reference_of(record)):
            spellings.setdefault(answer := plain(spelled), spelled)
            for phrase in wanted.intersection(_phrases(record)):
                tallies[phrase][answer] += 1
    totals = {phrase: tally.total() + DOUBT for phrase, tally in tallies.items()}
    commonest = {phrase: tally.most_common(1)[0][0] for phrase, tally in tallies.items()}

    def answer_to(record: QuestionRecord, offered: Sequence[str]) -> str:
        phrases = list(_phrases(record))
        for known in (phrases[:1], phrases[1:-1], phrases[-1:]):
            votes = [
                (tallies[phrase][plain(answer)] / totals[phrase], answer)
                for phrase in known
                if phrase in totals
                for answer in offered or [spellings[commonest[phrase]]]
            ]
            share, answer = max(votes, key=lambda vote: vote[0], default=(0, ""))
            if share:
                break
        return answer

    return [answer_to(record, choices[row] if choices else ()) for row, record in enumerate(asked)]


def _phrases(record: QuestionRecord) -> Iterator[Phrase]:
    """The whole question, its runs of words, those again after its opening, and what all questions share."""
    words = ("<start>", *record.words, "<end>")
    yield "<whole>", plain(record.text)
    for length in range(LONGEST_PHRASE, 1, -1):
        yield from (words[at : at + length] for at in range(len(words) - length + 1))
    yield from zip(record.words)
    yield from ((*words[:3], "<later>", word) for word in words[3:-1])
    yield ()
