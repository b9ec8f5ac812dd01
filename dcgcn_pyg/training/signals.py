"""Ctrl-C and a scheduler's SIGTERM, put off until the step is over."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stopped(Exception):
    """A signal ended training, and its state is saved."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


class StopRequest:
    signal_number = 0

    def receive(self, number: int, frame: FrameType | None) -> None:
        self.signal_number = number


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    before = {number: signal.signal(number, request.receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
