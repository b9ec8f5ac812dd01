"""The runs that a command names, and which are one system: the same training with other seeds or folds."""

import re
from collections.abc import Iterable, Sequence
from os import PathLike, fspath
from typing import Any, NamedTuple

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.runs.folder import FOLD_PREFIX, SEED_PREFIX, Run, fold_folders, local_folder, runs_in
from dcgcn_pyg.training.settings import method_of

Place = str | PathLike[str]
_SEED = re.compile(rf"(.*)/{SEED_PREFIX}\d+/?", re.DOTALL)
_FOLD = re.compile(rf"(.*)/{FOLD_PREFIX}\d+(/{SEED_PREFIX}\d+)?/?", re.DOTALL)


class Runs(NamedTuple):
    names: list[str]
    runs: list[Run]
    arguments: list[str]  # for each run, what named it

    @classmethod
    def open(cls, given: Place | Iterable[Place]) -> "Runs":
        found = cls([], [], [])
        for each in [given] if isinstance(given, str | PathLike) else given:
            place, folder = fspath(each), local_folder(each)
            inside = {
                f"{place.rstrip('/')}/{run.relative_to(folder).as_posix()}": run for run in runs_in(folder)
            }
            for name, path in (inside or {place: folder}).items():
                if path.resolve() in (run.folder.resolve() for run in found.runs):
                    raise InputError(
                        name, "is named twice, which would count it twice", "Name each run once."
                    )
                found.names.append(name)
                found.runs.append(Run.open(path))
                found.arguments.append(place)
            planned, started = found.runs[-1].config.data.folds, len(fold_folders(folder))
            if 0 < started < planned:
                remedy = "Finish them with `dcgcn-train --resume`, or name the folds to score."
                raise InputError(place, f"holds only {started} of its {planned} folds", remedy)
        if not found.runs:
            raise InputError("run", "names no run", "Give the --out of `dcgcn-train`.")
        return found

    @property
    def is_group(self) -> bool:
        """Several runs or a folder of seeds or folds, even one that holds a single seed."""
        return self.names != self.arguments[:1]

    def require_one_answer(self, ensemble: bool, needed_by: str, by_fold: bool) -> None:
        first, *others = self.systems(ensemble)
        if (others or self.passes(first, by_fold)[1:]) and not ensemble:
            problem = f"needs one answer to each question, and there are {len(self.runs)} runs"
            raise InputError(needed_by, problem, f"Name one, such as {self.names[0]}, or add --ensemble.")

    def passes(self, members: Sequence[int], by_fold: bool) -> list[list[int]]:
        """A system's runs, in sets that each answer every question once: a run, or the folds of one seed."""
        found: dict[int, list[int]] = {}
        for at in members:
            found.setdefault(self.runs[at].config.seed if by_fold else at, []).append(at)
        return list(found.values())

    def systems(self, ensemble: bool) -> list[list[int]]:
        """Each as the positions of its runs. An ensemble is one system, whatever its runs are."""
        if ensemble:
            return [list(range(len(self.runs)))]
        # Each fold settles some settings from its own data, so the first stands for all in its folder.
        firsts: dict[str, Run] = {}
        trainings = [_training(firsts.setdefault(_study_of(run), run)) for run in self.runs]

        def joined(groups: Iterable[list[int]]) -> list[list[int]]:
            found: list[list[int]] = []
            for own in groups:
                alike = (each for each in found if trainings[each[0]] == trainings[own[0]])
                if same := next(
                    (each for each in alike if self._seeds(each).isdisjoint(self._seeds(own))), None
                ):
                    same.extend(own)
                else:
                    found.append(own)
            return found

        # Within each argument first, so that no seed leaves its folder for another.
        return joined(
            group
            for argument in dict.fromkeys(self.arguments)
            for group in joined([at] for at, each in enumerate(self.arguments) if each == argument)
        )

    def name_of(self, members: Sequence[int]) -> str:
        """Seeds and folds go by their folder's name, unless it holds another system too."""
        for inside in (_FOLD, _SEED):
            folders = [match[1] if (match := inside.fullmatch(name)) else "" for name in self.names]
            folder = folders[members[0]]
            is_whole = sorted(members) == [at for at, each in enumerate(folders) if each == folder]
            if folder and is_whole and (members[1:] or self.arguments[members[0]] != self.names[members[0]]):
                return folder
        return ", ".join(self.names[at] for at in members)

    def _seeds(self, members: Iterable[int]) -> set[tuple[int, int]]:
        return {(self.runs[at].config.seed, self.runs[at].config.data.fold) for at in members}


def _study_of(run: Run) -> str:
    """A fold's folder of folds, or any other run's own folder."""
    path = run.folder.resolve().as_posix()
    return match[1] if run.config.data.folds and (match := _FOLD.fullmatch(path)) else path


def _training(run: Run) -> dict[str, Any]:
    return method_of(run.config) | {
        "data.fold": None,
        "their features": run.origin.features,
        "their questions": run.origin.splits,
    }
