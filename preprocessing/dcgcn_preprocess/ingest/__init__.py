"""From what readers and extractors produce, into a cache."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import Reporter

Row = TypeVar("Row")


class Job(Reporter):
    """One command's policy on conflicts and bad rows."""

    def __init__(self, replace: bool, skip_bad: bool, verbose: bool = True) -> None:
        super().__init__(verbose)
        self.replace, self.skip_bad, self.skipped = replace, skip_bad, 0

    def reject(self, error: InputError) -> None:
        """Stop at a bad row, or list it and continue."""
        if not self.skip_bad:
            remedy = f"{error.remedy} To continue without it, add --skip-bad."
            raise InputError(error.place, error.problem, remedy.strip())
        self.skipped += 1
        self.warn(f"skipped {error.place}: {error.problem}")

    def accepted(self, rows: Iterable[Row | InputError]) -> Iterator[Row]:
        for row in rows:
            if isinstance(row, InputError):
                self.reject(row)
            else:
                yield row
