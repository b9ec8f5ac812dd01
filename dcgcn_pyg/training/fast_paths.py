"""Which fast paths training may take on a device.

A trial compares a fast path with the plain one. It runs in a child process, because a broken path may crash
or hang. Its verdict is saved in the user's cache folder, for this device and these versions of the libraries.
"""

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
from dcgcn_pyg.models import MODELS, model_class
from dcgcn_pyg.runs.config import Config

KERNEL = "fused kernel"
PRECISION = "mixed precision"
GRAPHS = "CUDA graphs"

TRIAL = [sys.executable, "-m", "dcgcn_pyg.training.trials"]  # the command that starts the child
TRIAL_SECONDS = 300
LEAST_SPEED_UP = 1.02  # A smaller gain could be noise.
MOST_ERROR_CHARACTERS = 200  # of a crashed child's message, to show to the user
# These faults come from a full or busy machine, and say nothing about the path, so they are not saved.
# Status -9 is how Linux ends a process that lacks memory.
_TEMPORARY_FAULTS = ("out of memory", "busy or unavailable", "did not end", "status -9")


class Verdict(msgspec.Struct, frozen=True):
    """The outcome of a trial: either a fault, or the seconds that the plain and the fast path took."""

    fault: str = ""
    plain_seconds: float = 0.0
    fast_seconds: float = 0.0

    @property
    def is_taken(self) -> bool:
        return not self.fault and self.plain_seconds >= LEAST_SPEED_UP * self.fast_seconds

    def __str__(self) -> str:
        return self.fault or f"{self.plain_seconds / self.fast_seconds:.2f} times as fast"


class Trial(NamedTuple):
    path: str
    model: str  # the name of the model to try the path on
    beside: tuple[str, ...]  # the other paths, which both sides of the comparison take


def versions(device: torch.device) -> dict[str, str]:
    """What a verdict depends on. If any of it changes, the trials run again."""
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
    """A verdict on each of `paths`. A saved one is used, unless `afresh` is set.

    The paths are tried in order. Each is tried together with the `given` paths, which the user turned on, and
    with the earlier paths that passed.
    """
    verdict_of_path: dict[str, Verdict] = {}
    installed = versions(device)
    for path in paths:
        if path == KERNEL:  # The kernel is tried on single layers, so one verdict serves every model.
            trial = Trial(path, default_model(), ())
        else:
            passed = [earlier for earlier, verdict in verdict_of_path.items() if verdict.is_taken]
            trial = Trial(path, model, tuple(sorted({*given, *passed})))
        file = _verdict_file(trial, installed)
        verdict = None if afresh else _read_verdict(file)
        if verdict is None:
            reporter.note(f"checking {path} for {trial.model} on this device, once")
            verdict = _tried(trial, device)
            _save_verdict(verdict, file)
        verdict_of_path[path] = verdict
    return verdict_of_path


def chosen_paths(config: Config, can_replay: bool, device: torch.device, reporter: Reporter) -> set[str]:
    """Of the paths that the settings leave open, those that are correct and faster on this device."""
    if device.type != "cuda":
        return set()
    system = config.system
    # `backend` matters only where the setting `conv` chooses `DCGCNConv`.
    backend = config.model.get("backend") if config.model.get("conv") == "dcgcn" else None

    turned_on = []
    left_open = []
    if backend == "fused":
        turned_on.append(KERNEL)
    elif backend == "auto":
        left_open.append(KERNEL)
    if system.precision in ("bf16", "fp16"):
        turned_on.append(PRECISION)
    elif system.precision == "auto":
        left_open.append(PRECISION)
    if can_replay and system.static_shapes is not False:
        left_open.append(GRAPHS)

    verdict_of_path = verdicts(device, _model_to_try(config.model["name"]), left_open, reporter, turned_on)
    if verdict_of_path:
        _report(verdict_of_path, reporter)
    return {path for path, verdict in verdict_of_path.items() if verdict.is_taken}


def models_with_trials() -> list[str]:
    """The default model, and the built-in ones whose classes declare `can_replay`.

    A trial has only generated batches, and its process loads no plug-in. So it cannot build every model, and
    the default model's verdicts stand for the others.
    """
    return [name for name in MODELS.built_in if name == default_model() or model_class(name).can_replay]


def _model_to_try(name: str) -> str:
    return name if name in models_with_trials() else default_model()


def default_model() -> str:
    return Config().model["name"]


def _report(verdict_of_path: dict[str, Verdict], reporter: Reporter) -> None:
    """Print one line, as a warning if any path has a fault."""
    outcomes = [
        f"{path} {'on' if verdict.is_taken else 'off'} ({verdict})"
        for path, verdict in verdict_of_path.items()
    ]
    line = f"on this GPU: {'; '.join(outcomes)}"
    if any(verdict.fault for verdict in verdict_of_path.values()):
        reporter.warn(line)
    else:
        reporter.note(line)


def _verdict_file(trial: Trial, installed: dict[str, str]) -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    key = xxh3_64_hexdigest(msgspec.json.encode([trial, installed]))
    return Path(user_cache, "dcgcn-pyg", "fast-paths-2", f"{key}.json")


def _read_verdict(file: Path) -> Verdict | None:
    """None if the file is missing or damaged."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=Verdict)
    except (OSError, ValueError):
        return None


def _save_verdict(verdict: Verdict, file: Path) -> None:
    if any(cause in verdict.fault for cause in _TEMPORARY_FAULTS):
        return
    with suppress(OSError, InputError):  # Where nothing can be written, the next run checks again.
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, msgspec.json.encode(verdict))


def _tried(trial: Trial, device: torch.device) -> Verdict:
    """Run the trial in a child process, which prints its verdict as its last line."""
    command = [*TRIAL, str(device), trial.path, trial.model, *trial.beside]
    try:
        child = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TRIAL_SECONDS, errors="replace"
        )
    except subprocess.TimeoutExpired:
        return Verdict(f"its check did not end in {TRIAL_SECONDS} seconds")
    if child.returncode == 0:
        with suppress(ValueError, IndexError):  # A child that printed no verdict counts as crashed.
            return msgspec.json.decode(child.stdout.splitlines()[-1], type=Verdict)
    # A traceback ends in a line such as "RuntimeError: no compiler".
    errors = [line for line in child.stderr.splitlines() if "Error" in line.partition(": ")[0]]
    cause = errors[-1].strip()[:MOST_ERROR_CHARACTERS] if errors else f"status {child.returncode}"
    return Verdict(f"its check crashed: {cause}")
