"""How a model tells the user something about a question. Nothing is kept unless someone is asking."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Remark = tuple[int, str]  # a question's place in its batch, and a sentence
_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)


def is_asking() -> bool:
    """Whether `record_remark` keeps what it is given. It does not in training, or when a split is scored."""
    return _collected.get() is not None


def record_remark(question: int, text: str) -> None:
    """From inside `forward`, warn the user about the question at this place in the batch."""
    if (remarks := _collected.get()) is not None:
        remarks.append((question, text))


@contextmanager
def collect_remarks() -> Iterator[list[Remark]]:
    remarks: list[Remark] = []
    token = _collected.set(remarks)
    try:
        yield remarks
    finally:
        _collected.reset(token)
