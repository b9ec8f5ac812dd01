"""Time and memory of rival pieces of work, taken side by side."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

Work = Callable[[], object]


def in_turns(
    rivals: Mapping[str, Work], rounds: int, warm_ups: int = 2, cpu_time: bool = False
) -> dict[str, np.ndarray]:
    """Seconds `[rounds]` for each. They take turns, so that a machine's slow spell falls on all alike.

    For work on one thread, `cpu_time` also leaves out the turns that other processes take.
    """
    now = time.process_time if cpu_time else _now
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(warm_ups + rounds):
        for name, work in rivals.items():
            started = now()
            work()
            seconds[name].append(now() - started)
    return {name: np.array(times[warm_ups:]) for name, times in seconds.items()}


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def spread(values: np.ndarray, unit: str = "", digits: int = 2) -> str:
    """The median, and the quartiles in brackets."""
    low, median, high = (f"{value:,.{digits}f}" for value in np.percentile(values, [25, 50, 75]))
    return f"{median}{unit} ({low} to {high})"


def peak_tensor_bytes(work: Work, device: torch.device) -> int:
    """The most that torch's allocator held during the work, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    assert profile.kineto_results is not None
    changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())))


def peak_resident_bytes() -> int:
    """Of this process so far. Linux only."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
