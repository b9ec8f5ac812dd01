"""Running a command, and measuring it with all that it starts. Linux only."""

import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 0.05
# Progress bars are drawn as for a person: they are part of the cost, and they show the training steps.
AS_IN_A_TERMINAL = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "120"}
_PRIVATE_KILOBYTES = re.compile(r"^Rss(?:Anon|Shmem):\s+([0-9]+) kB", re.MULTILINE)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def in_sequence(costs: Iterable[Cost]) -> Cost:
    seconds, cpu_seconds, peaks = zip(*costs, strict=True)
    return Cost(sum(seconds), sum(cpu_seconds), max(peaks))


def measure(
    command: Sequence[object], log: Path, has_done_enough: Callable[[float], bool] = lambda seconds: False
) -> Cost:
    """`has_done_enough` is asked at every sample, and ends the command with SIGTERM."""
    cpu_before, started, peak, stopping = _cpu_seconds_of_children(), time.perf_counter(), 0, False
    environment = os.environ | AS_IN_A_TERMINAL
    with (
        log.open("wb") as output,
        psutil.Popen(list(map(str, command)), stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            while process.poll() is None:
                peak = max(peak, _private_bytes(process))
                if not stopping and (stopping := has_done_enough(time.perf_counter() - started)):
                    process.terminate()
                time.sleep(SAMPLE_SECONDS)
        finally:
            if process.poll() is None:
                process.kill()
    if process.returncode != (128 + signal.SIGTERM if stopping else 0):
        print(log.read_text(errors="replace")[-2_000:])
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(time.perf_counter() - started, _cpu_seconds_of_children() - cpu_before, peak)


def _private_bytes(process: psutil.Process) -> int:
    """What no file backs. A page that two processes share counts twice, so this errs upwards."""
    kilobytes = 0
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        for member in (process, *process.children(recursive=True)):
            status = Path(f"/proc/{member.pid}/status").read_text()
            kilobytes += sum(map(int, _PRIVATE_KILOBYTES.findall(status)))
    return 1024 * kilobytes


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
