"""Where a `Predictor`'s warnings go."""

from collections.abc import Iterator
from contextlib import contextmanager

from dcgcn_preprocess.base.progress import Reporter


class Warner:
    """Logs warnings, or collects them for a caller that shows them itself."""

    def __init__(self) -> None:
        self._logged: set[str] = set()
        self._collected: list[str] | None = None

    def warn(self, message: str) -> None:
        """Logs it once, however many questions give cause for it."""
        if self._collected is not None:
            self._collected.append(message)
        elif message not in self._logged:
            self._logged.add(message)
            Reporter().warn(message)

    def warn_each_time(self, message: str) -> None:
        """For what concerns one answer, so that a later answer never seems free of it."""
        if self._collected is not None:
            self._collected.append(message)
        else:
            Reporter().warn(message)

    @contextmanager
    def collecting(self) -> Iterator[list[str]]:
        """Inside the block, warnings go into the list and are not logged."""
        self._collected = []
        try:
            yield self._collected
        finally:
            self._collected = None
