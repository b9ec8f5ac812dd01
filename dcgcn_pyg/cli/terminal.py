"""How the commands speak: results on stdout, everything else on stderr, and users' text as plain text."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence

from rich import box, filesize
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

LOG_SECONDS = 30.0
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
results = Console(markup=False, highlight=False, emoji=False)


def plain(text: object) -> str:
    """Spells out what the output cannot encode, and control characters, which would drive the terminal."""
    tame = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))
    return tame.encode(results.encoding, "backslashreplace").decode(results.encoding)


def say(message: object, style: str = "") -> None:
    messages.print(plain(message), style=style)


def print_json(document: object) -> None:
    json.dump(document, sys.stdout, indent=2)
    print()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for position, name in enumerate(header):
        table.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    results.print(table)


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
        super().__init__(*columns, console=messages, transient=True, disable=not messages.is_interactive)
        self._logged_at = time.monotonic()

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        task = self._tasks[task_id]
        if self.disable and time.monotonic() - self._logged_at > LOG_SECONDS and task.speed is not None:
            self._logged_at = time.monotonic()
            left = "" if task.total is None else f" {TimeRemainingColumn().render(task)} left"
            say(f"{task.description}: {str(_Amounts().render(task)).strip()}{left}")
