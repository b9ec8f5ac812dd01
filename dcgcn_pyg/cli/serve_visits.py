"""The images that the server holds for its visitors, and for how long."""

import secrets
from time import monotonic
from typing import NamedTuple

from dcgcn_pyg.cli.serve_host import Upload

MOST_VISITS = 64


class _Visit(NamedTuple):
    upload: Upload
    last_used: float


class Visits:
    """Each upload goes by a token that only its visitor knows."""

    def __init__(self) -> None:
        self._visits: dict[str, _Visit] = {}  # the longest unused first

    def add(self, upload: Upload) -> str:
        token = secrets.token_urlsafe()
        self._visits[token] = _Visit(upload, monotonic())
        if len(self._visits) > MOST_VISITS:
            self.forget(next(iter(self._visits)))
        return token

    def use(self, token: str) -> Upload | None:
        if not (visit := self._visits.pop(token, None)):
            return None
        self._visits[token] = _Visit(visit.upload, monotonic())
        return visit.upload

    def forget(self, token: str) -> None:
        self._visits.pop(token, None)

    def forget_unused(self, seconds: float) -> None:
        since = monotonic() - seconds
        self._visits = {token: visit for token, visit in self._visits.items() if visit.last_used > since}
