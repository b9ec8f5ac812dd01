"""Where a `Predictor`'s warnings go."""

from collections.abc import Iterator
from contextlib import contextmanager

from dcgcn_preprocess.base.progress import Reporter


class Warner:
    """Logs each warning once, however many questions give cause for it."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._collected: list[str] | None = None

    def warn(self, message: str) -> None:
        if self._collected is not None:
            self._collected.append(message)
        elif message not in self._logged:
            self._logged.add(message)
            Reporter().warn(message)

    @contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """Inside the block, warnings go into the list and are not logged."""
        self._collected = []
        try:
            yield self._collected
        finally:
            self._collected = None
