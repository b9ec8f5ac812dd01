"""Keeps a replaced store on disk for as long as some process still reads it.

A pin is a shared `flock`, which needs no write access and goes when its process does.
"""

import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":  # Windows refuses to delete an open file, which serves as well.
    import fcntl


def pin(path: Path, holder: object) -> None:
    """Pin the file while `holder` lives."""
    # A missing file is reported when it is read, and some network file systems have no locks.
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(holder, os.close, descriptor)
        if sys.platform != "win32":
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def is_pinned(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            if sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
