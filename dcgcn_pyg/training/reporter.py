"""How training and evaluation tell what they are doing. By default, they are silent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rich.progress import Progress


@dataclass(frozen=True)
class Reporter:
    progress: Progress = field(default_factory=lambda: Progress(disable=True))
    note: Callable[[str], None] = lambda message: None

    @contextmanager
    def bar(self, description: str, questions: int, done: int = 0) -> Iterator[Callable[..., None]]:
        """Yields `advance(questions, detail="")`."""
        task = self.progress.add_task(description, total=questions, completed=done, unit="questions")

        def advance(amount: int, detail: str = "") -> None:
            if detail:
                self.progress.update(task, detail=detail)
            self.progress.advance(task, amount)

        try:
            yield advance
        finally:
            self.progress.remove_task(task)
