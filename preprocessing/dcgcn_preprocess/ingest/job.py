"""What every ingestion shares: its policy on conflicts and bad rows, and its voice."""

from collections.abc import Callable
from dataclasses import dataclass, field

from rich.progress import Progress

from dcgcn_preprocess.errors import InputError


@dataclass
class Job:
    replace: bool = False
    skip_bad: bool = False
    progress: Progress = field(default_factory=lambda: Progress(disable=True))
    note: Callable[[str], None] = lambda message: None
    skipped: int = 0

    def reject(self, error: InputError) -> None:
        """Stop at a bad row, or list it and go on."""
        if not self.skip_bad:
            raise InputError(error.place, error.problem, f"{error.remedy} --skip-bad leaves it out.".strip())
        self.skipped += 1
        self.note(f"skipped {error.place}: {error.problem}")

    def task(self, description: str, total: int | None, unit: str) -> Callable[[int], None]:
        """Start a progress bar, and return what advances it."""
        task = self.progress.add_task(description, total=total, unit=unit)
        return lambda amount: self.progress.advance(task, amount)
