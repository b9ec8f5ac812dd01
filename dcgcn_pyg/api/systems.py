"""The runs that a command names, gathered into systems.

A system is one way of training: its runs differ only in their seed or fold.
A pass is a part of a system that answers every question once: one run, or the folds of one seed.
"""

import re
from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.runs.builtin import builtin_name
from dcgcn_pyg.runs.folder import FOLD_PREFIX, SEED_PREFIX, Run, fold_folders, local_folder, runs_in
from dcgcn_pyg.training.settings import method_of

Place = str | PathLike[str]
System = list[int]  # the positions of its runs in `Runs`
# These match a run's path. Their first group is the folder that holds the seeds or the folds.
_SEED_PATH = re.compile(rf"(.*)/{SEED_PREFIX}\d+/?", re.DOTALL)
_FOLD_PATH = re.compile(rf"(.*)/{FOLD_PREFIX}\d+(/{SEED_PREFIX}\d+)?/?", re.DOTALL)


class Runs(NamedTuple):
    """Three lists with an entry for each run."""

    names: list[str]  # for messages and tables, such as "runs/mine/seed-0"
    runs: list[Run]
    arguments: list[str]  # what the user gave, such as "runs/mine"

    @classmethod
    def open(cls, given: Place | Iterable[Place]) -> "Runs":
        opened = cls([], [], [])
        places = [given] if isinstance(given, str | PathLike) else given
        for place in places:
            argument = fspath(place)
            folder = local_folder(argument)
            for name, path in _paths_by_name(argument, folder).items():
                if path.resolve() in (run.folder.resolve() for run in opened.runs):
                    raise InputError(
                        name, "is named twice, which would count it twice", "Name each run once."
                    )
                opened.names.append(name)
                opened.runs.append(Run.open(path))
                opened.arguments.append(argument)
            planned_folds = opened.runs[-1].config.data.folds
            started_folds = len(fold_folders(folder))
            if 0 < started_folds < planned_folds:
                remedy = "Finish them with `dcgcn-train --resume`, or name the folds to score."
                raise InputError(argument, f"holds only {started_folds} of its {planned_folds} folds", remedy)
        if not opened.runs:
            raise InputError("run", "names no run", "Give the --out of `dcgcn-train`.")
        return opened

    @property
    def is_collection(self) -> bool:
        """Whether the user named several runs, or a folder of seeds or folds, even one with a single seed."""
        return len(self.runs) > 1 or self.names != self.arguments

    def require_one_answer(self, ensemble: bool, needed_by: str, by_fold: bool) -> None:
        """Raises unless the runs give one answer to each question: as an ensemble, or as a single pass."""
        if ensemble:
            return
        systems = self.systems(ensemble=False)
        if len(systems) > 1 or len(self.passes(systems[0], by_fold)) > 1:
            problem = f"needs one answer to each question, and there are {len(self.runs)} runs"
            raise InputError(needed_by, problem, f"Name one, such as {self.names[0]}, or add --ensemble.")

    def passes(self, system: System, by_fold: bool) -> list[list[int]]:
        """The system's passes, each as the positions of its runs."""
        if not by_fold:
            return [[at] for at in system]
        by_seed: dict[int, list[int]] = {}
        for at in system:
            by_seed.setdefault(self.runs[at].config.seed, []).append(at)
        return list(by_seed.values())

    def systems(self, ensemble: bool) -> list[System]:
        """An ensemble is one system, whatever its runs are."""
        if ensemble:
            return [list(range(len(self.runs)))]
        trainings = self._trainings()
        # Merge within each argument first, so that the seeds of a folder stay together.
        within_arguments = []
        for argument in dict.fromkeys(self.arguments):
            single_runs = [[at] for at, own in enumerate(self.arguments) if own == argument]
            within_arguments += self._merged(single_runs, trainings)
        return self._merged(within_arguments, trainings)

    def name_of(self, members: Sequence[int]) -> str:
        """Seeds and folds go by their folder's name, unless it holds other runs too."""
        first = members[0]
        is_one_named_run = len(members) == 1 and self.arguments[first] == self.names[first]
        if is_one_named_run:
            return self.names[first]
        for pattern in (_FOLD_PATH, _SEED_PATH):
            folders = [_holding_folder(pattern, name) for name in self.names]
            in_same_folder = [at for at, folder in enumerate(folders) if folder == folders[first]]
            if folders[first] and sorted(members) == in_same_folder:
                return folders[first]
        return ", ".join(self.names[at] for at in members)

    def _trainings(self) -> list[dict[str, Any]]:
        """For each run, how it was trained, apart from its seed and fold.

        Each fold chooses some settings from its own data, so a folder's first fold stands for all of them.
        """
        first_in_folder: dict[str, Run] = {}
        trainings = []
        for run in self.runs:
            representative = first_in_folder.setdefault(_folder_of_folds(run), run)
            trainings.append(_training_of(representative))
        return trainings

    def _merged(self, parts: Iterable[System], trainings: Sequence[dict[str, Any]]) -> list[System]:
        """Each part joins the first earlier one that was trained alike, with other seeds or folds."""
        systems: list[System] = []
        for part in parts:
            for system in systems:
                is_alike = trainings[system[0]] == trainings[part[0]]
                if is_alike and self._seeds_and_folds(system).isdisjoint(self._seeds_and_folds(part)):
                    system.extend(part)
                    break
            else:
                systems.append(part)
        return systems

    def _seeds_and_folds(self, system: System) -> set[tuple[int, int]]:
        return {(self.runs[at].config.seed, self.runs[at].config.data.fold) for at in system}


def _paths_by_name(argument: str, folder: Path) -> dict[str, Path]:
    """The runs in a folder of seeds or folds, or else the folder itself."""
    prefix = argument.rstrip("/")
    inside = {f"{prefix}/{path.relative_to(folder).as_posix()}": path for path in runs_in(folder)}
    return inside or {argument: folder}


def _holding_folder(pattern: re.Pattern[str], path: str) -> str:
    """The folder of seeds or folds that the pattern finds in a run's path, or "" if it finds none."""
    match = pattern.fullmatch(path)
    return match[1] if match else ""


def _folder_of_folds(run: Run) -> str:
    """The folder that holds a fold and its siblings. For any other run, its own folder."""
    path = run.folder.resolve().as_posix()
    match = _FOLD_PATH.fullmatch(path)
    return match[1] if match and run.config.data.folds else path


def _training_of(run: Run) -> dict[str, Any]:
    return method_of(run.config) | {
        "data.fold": None,
        "which built-in run": builtin_name(run.folder),  # Each is a system of its own.
        "their features": run.origin.features,
        "their questions": run.origin.splits,
    }
