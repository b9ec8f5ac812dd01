"""Which fast paths a device may take. Each is tried once in a child process, which may crash or hang."""

import os
import subprocess
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import msgspec
import torch
from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.base.devices import device_name
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import write_atomically
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_pyg.runs.config import Config

KERNEL, PRECISION, GRAPHS = "fused kernel", "mixed precision", "CUDA graphs"
TRIAL = [sys.executable, "-m", "dcgcn_pyg.training.trials"]
TRIAL_SECONDS = 300
LEAST_GAIN = 1.02  # Less could be noise.
# A full or busy machine says nothing about the path. Status -9 is how Linux ends a process that lacks memory.
_PASSING = ("out of memory", "busy or unavailable", "did not end", "status -9")


class Verdict(msgspec.Struct, frozen=True):
    """Either a fault, or the seconds that the plain and the fast path took."""

    fault: str = ""
    plain_seconds: float = 0.0
    fast_seconds: float = 0.0

    @property
    def is_taken(self) -> bool:
        return not self.fault and self.plain_seconds >= LEAST_GAIN * self.fast_seconds

    def __str__(self) -> str:
        return self.fault or f"{self.plain_seconds / self.fast_seconds:.2f} times as fast"


class Trial(NamedTuple):
    path: str
    model: str  # "dcgcn" or "guided_exact"
    beside: tuple[str, ...]  # the paths that both sides of the comparison take


def versions(device: torch.device) -> dict[str, str]:
    found = {"device": device_name(device), "Python": sys.version.split()[0], "CUDA": str(torch.version.cuda)}
    for package in ("dcgcn-pyg", "torch", "torch-geometric", "triton", "numba", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def verdicts(
    device: torch.device,
    model: str,
    paths: Iterable[str],
    reporter: Reporter,
    given: Collection[str] = (),
    afresh: bool = False,
) -> dict[str, Verdict]:
    """In order, each path beside the `given` ones and those taken before it."""
    found: dict[str, Verdict] = {}
    installed = versions(device)
    for path in paths:
        taken = sorted({*given, *(name for name, verdict in found.items() if verdict.is_taken)})
        trial = Trial(path, "dcgcn", ()) if path == KERNEL else Trial(path, model, tuple(taken))
        file = _folder() / f"{xxh3_64_hexdigest(msgspec.json.encode([trial, installed]))}.json"
        with suppress(OSError, ValueError):
            if not afresh:
                found[path] = msgspec.json.decode(file.read_bytes(), type=Verdict)
                continue
        reporter.note(f"checking {path} for {trial.model} on this device, once")
        found[path] = verdict = _tried(trial, device)
        with suppress(OSError, InputError):  # Where nothing can be written, the next run checks again.
            if not any(cause in verdict.fault for cause in _PASSING):
                file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(file, msgspec.json.encode(verdict))
    return found


def chosen_paths(config: Config, can_replay: bool, device: torch.device, reporter: Reporter) -> set[str]:
    """Of those that the settings leave open, the right and faster ones. It says so in one line."""
    if device.type != "cuda":
        return set()
    system, model = config.system, config.model
    backend = model.get("backend") if model.get("conv") == "dcgcn" else None
    given = {KERNEL: backend == "fused", PRECISION: system.precision in ("bf16", "fp16")}
    is_open = {
        KERNEL: backend == "auto",
        PRECISION: system.precision == "auto",
        GRAPHS: can_replay and system.static_shapes is not False,
    }
    family, paths = (
        "guided_exact" if model["name"] == "guided_exact" else "dcgcn",
        filter(is_open.get, is_open),
    )
    found = verdicts(device, family, paths, reporter, list(filter(given.get, given)))
    if found:
        line = "; ".join(
            f"{path} {'on' if each.is_taken else 'off'} ({each})" for path, each in found.items()
        )
        (reporter.warn if any(each.fault for each in found.values()) else reporter.note)(
            f"on this GPU: {line}"
        )
    return {path for path, verdict in found.items() if verdict.is_taken}


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dcgcn-pyg", "fast-paths-2")


def _tried(trial: Trial, device: torch.device) -> Verdict:
    command = [*TRIAL, str(device), trial.path, trial.model, *trial.beside]
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TRIAL_SECONDS, errors="replace"
        )
    except subprocess.TimeoutExpired:
        return Verdict(f"its check did not end in {TRIAL_SECONDS} seconds")
    with suppress(ValueError, IndexError):
        if not child.returncode:
            return msgspec.json.decode(child.stdout.splitlines()[-1], type=Verdict)
    errors = [line for line in child.stderr.splitlines() if "Error" in line.partition(": ")[0]]
    return Verdict(
        f"its check crashed: {errors[-1].strip()[:200] if errors else f'status {child.returncode}'}"
    )
