"""A question as the cache stores it: a JSON object, keyed by its position in the split."""

import msgspec

from dcgcn_preprocess.tree import Tree


class QuestionRecord(msgspec.Struct, omit_defaults=True, gc=False):
    question_id: int | str
    image_id: str
    text: str
    answers: tuple[str, ...] = ()
    consensus: str | None = None
    answer_type: str | None = None
    question_type: str | None = None
    choices: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    heads: tuple[int, ...] = ()
    relations: tuple[str, ...] = ()

    @property
    def tree(self) -> Tree:
        return Tree(self.words, self.heads, self.relations)


encode_question = msgspec.json.Encoder().encode
decode_question = msgspec.json.Decoder(QuestionRecord).decode


def question_key(position: int) -> bytes:
    """Zero-padded, so that LMDB's order is the file's."""
    return b"%09d" % position
