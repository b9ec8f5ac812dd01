"""A question, as read."""

from msgspec import Struct

# A-OKVQA's fields, among a question's extra ones.
RIGHT_CHOICE, IS_DIFFICULT = "correct_choice", "difficult_direct_answer"


class Question(Struct, frozen=True, gc=False):
    """One question, with its answers exactly as the file spells them."""

    question_id: int | str
    image_id: str
    text: str
    place: str
    answers: tuple[str, ...] = ()
    consensus: str | None = None  # only where the file names one
    answer_type: str | None = None
    question_type: str | None = None
    choices: tuple[str, ...] = ()
    extra_fields: dict[str, str] | None = None  # the file's other fields, for `dcgcn-eval --by`
    scores: tuple[float, ...] = ()  # what each of the answers earns, where the file says so
    image_name: str | None = None  # as the file spells it, if that says more than the id
    metric: str | None = None
