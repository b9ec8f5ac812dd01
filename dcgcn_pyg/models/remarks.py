"""How a model tells the user something about a question. Nothing is kept unless someone is asking."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dcgcn_pyg.data.example import Drawing

Remark = tuple[int, str]  # a question's place in its batch, and a sentence
_collected: ContextVar[list[Remark] | None] = ContextVar("remarks", default=None)
_drawings: ContextVar[list[Drawing] | None] = ContextVar("drawings", default=None)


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


def record_drawing(drawing: Drawing) -> None:
    """From inside `forward`, add a figure to the explanation, so that it shows the very values that were
    used.

    An explanation runs the model on one question. Build the drawing only if `is_explaining()`.
    """
    if (drawings := _drawings.get()) is not None:
        drawings.append(drawing)


@contextmanager
def collect_drawings() -> Iterator[list[Drawing]]:
    drawings: list[Drawing] = []
    token = _drawings.set(drawings)
    try:
        yield drawings
    finally:
        _drawings.reset(token)
