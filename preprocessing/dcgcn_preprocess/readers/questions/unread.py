"""Counts the questions that lie in a record beside the one that is read."""

from collections import Counter
from typing import Any

from dcgcn_preprocess.readers.paths import Record, folded, is_asking, value_at, without_positions
from dcgcn_preprocess.readers.questions.columns import Columns, listed


class UnreadQuestions:
    def __init__(self) -> None:
        self._counts = Counter[str]()  # by the field that holds them
        self._first_place = ""
        self._last_seen: Record = {}  # The questions of a nested record share its other fields.

    def look_at(self, record: Record, columns: Columns, place: str) -> None:
        name = columns.names["question"][0]
        counts = {}
        if name not in record and (whole_list := without_positions(name)) != name:
            counts[whole_list] = count_asking(value_at(record, whole_list)) - is_asking(
                value_at(record, name)
            )
        for key, value in record.items():
            is_nested = isinstance(value, dict | list) and key not in columns.used
            if is_nested and value is not self._last_seen.get(key) and not name.startswith(f"{key}."):
                self._last_seen[key] = value
                counts[key] = _count_records(value, {"question", "q", folded(name)})
                if key == "questions":
                    counts[key] += count_asking(value)
        if any(counts.values()):
            self._counts += Counter(counts)
            self._first_place = self._first_place or place

    def warnings(self) -> list[str]:
        if not self._counts:
            return []
        counts = listed([f"{count:,} under {key}" for key, count in self._counts.most_common()])
        return [
            f"left out what may be further questions, first at {self._first_place}: {counts}. "
            "To add them, give each a record of its own"
        ]


def count_asking(value: Any) -> int:
    return sum(map(count_asking, value)) if isinstance(value, list) else is_asking(value)


def _count_records(value: Any, question_names: set[str]) -> int:
    """At any depth, the texts that stand under a question's name."""
    count, waiting = 0, [value]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, dict):
            count += sum(
                isinstance(each, str) and folded(key) in question_names for key, each in value.items()
            )
            waiting += value.values()
    return count
