"""Messages and progress bars. They go to stderr, and users' text in them stays plain text."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from rich import filesize
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskID, TextColumn, TimeRemainingColumn
from rich.text import Text

LOG_SECONDS = 30.0
SPEED_SECONDS = 300.0  # A rate needs two batches within this time, and a batch of photos can take a minute.
# Control characters, and Unicode's marks that break a line or reorder the text around them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain(text: object, console: Console) -> str:
    """Escapes what the console cannot encode, and what would drive the terminal."""
    tame = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))
    return tame.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(message: object, style: str = "") -> None:
    messages.print(plain(message, messages), style=style)


class _Amounts(ProgressColumn):
    def render(self, task: Task) -> Text:
        unit, speed = task.fields["unit"], task.finished_speed or task.speed or 0
        spell = (lambda size: filesize.decimal(int(size))) if unit == "bytes" else "{:,.0f}".format
        total = "" if task.total is None else f"/{spell(task.total)}"
        name = "" if unit == "bytes" else f" {unit}"
        rate = f"{round(speed, 2):g}" if name and speed < 10 else spell(speed)
        return Text(f"{spell(task.completed)}{total}{name}, {rate}/s {task.fields.get('detail', '')}")


class Bars(Progress):
    """Progress with rate and time left. In a log file, where nothing can be redrawn, a line now and then."""

    def __init__(self) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            _Amounts(),
            TimeRemainingColumn(),
        )
        super().__init__(
            *columns,
            console=messages,
            transient=True,
            speed_estimate_period=SPEED_SECONDS,
            disable=not messages.is_interactive,
        )
        self._logged_at = time.monotonic()

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        task = self._tasks[task_id]
        if self.disable and time.monotonic() - self._logged_at > LOG_SECONDS and task.speed is not None:
            self._logged_at = time.monotonic()
            left = "" if task.total is None else f" {TimeRemainingColumn().render(task)} left"
            say(f"{task.description}: {str(_Amounts().render(task)).strip()}{left}")


class Reporter:
    """Unless it is `verbose`, it only logs warnings. Bars are drawn while it is entered."""

    def __init__(self, verbose: bool = False, warnings: bool = True) -> None:
        self.verbose = verbose
        self._bars, self._warnings = Bars() if verbose else None, warnings

    def __enter__(self) -> Self:
        if self._bars is not None:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bars is not None:
            self._bars.stop()

    def note(self, message: str) -> None:
        if self._bars is not None:
            say(message)

    def warn(self, message: str) -> None:
        if self._bars is not None:
            say(f"warning: {message}", "yellow")
        elif self._warnings:
            logging.getLogger("dcgcn_pyg").warning("warning: %s", plain(message, messages))

    def task(self, description: str, total: int | None, unit: str, done: int = 0) -> Callable[..., None]:
        """Start a bar, and return `advance(amount, detail="")`."""
        if (bars := self._bars) is None:
            return lambda amount, detail="": None
        task = bars.add_task(description, total=total, completed=done, unit=unit)

        def advance(amount: int, detail: str = "") -> None:
            if detail:
                bars.update(task, detail=detail)
            bars.advance(task, amount)

        return advance

    @contextmanager
    def bar(self, description: str, questions: int, done: int = 0) -> Iterator[Callable[..., None]]:
        """A `task` that is removed when the block ends."""
        try:
            yield self.task(description, questions, "questions", done)
        finally:
            if self._bars is not None:
                self._bars.remove_task(self._bars.task_ids[-1])
