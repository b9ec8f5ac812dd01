"""From the answers of runs to the dict that `evaluate` returns. `systems.py` defines a system and a pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_pyg.api.inference import Answered, Answerer, pooled
from dcgcn_pyg.api.systems import Runs, System
from dcgcn_pyg.evaluation.accuracy import Results, mean_scores, percent
from dcgcn_pyg.evaluation.significance import comparison
from dcgcn_pyg.evaluation.summary import Fields, spread, summary
from dcgcn_pyg.evaluation.wups import Similarity

Report = dict[str, Any]
_KEYS_SHARED_BY_SYSTEMS = ("questions", "scored", "metric", "rule")


class SystemAnswers:
    """Has the runs answer the questions, and keeps the answers both by run and by system."""

    def __init__(self, runs: Runs, answerer: Answerer, top: int, metric: str | None) -> None:
        self.runs = runs
        self.answerer = answerer
        self.systems = runs.systems(answerer.ensemble)
        self.by_run, ensemble_answers = answerer.answer(runs.runs, top, metric)
        # For each system, the answers of each of its passes. An ensemble is one system with one pass.
        self.by_system = [[ensemble_answers]] if ensemble_answers else list(map(self._passes, self.systems))

    @property
    def first_pass(self) -> Answered:
        """Of the first system. Where there is only one answer to each question, these are the answers."""
        return self.by_system[0][0]

    def results_by_pass(self, system_number: int) -> list[Results]:
        return [each.results for each in self.by_system[system_number]]

    def _passes(self, system: System) -> list[Answered]:
        questions = self.answerer.questions
        passes = self.runs.passes(system, questions.by_fold)
        for members in passes:
            questions.require_each_once([self.runs.runs[at] for at in members], self.runs.name_of(members))
        return [pooled([self.by_run[at] for at in members]) for members in passes]


@dataclass
class Scorer:
    answers: SystemAnswers
    rivals: Sequence[Results]  # the passes of the system to compare with, if there is one
    rule: str
    fields: Fields  # each question's values of the fields to break the accuracy down by
    similarity: Similarity | None  # for WUPS
    group: str | None  # the field whose values count as independent samples
    names: Sequence[str]  # of the systems

    def reports(self) -> tuple[Report, list[Report]]:
        """The report on everything, and the report on each system with its `name`."""
        runs = self.answers.runs
        reports = [self._system_report(number) for number in range(len(self.answers.systems))]
        named_reports = [{"name": name} | report for name, report in zip(self.names, reports, strict=True)]
        if len(reports) == 1:
            overall = reports[0]
        else:  # No one score stands for several systems.
            overall = {key: reports[-1][key] for key in _KEYS_SHARED_BY_SYSTEMS}
            overall["runs"] = self._spread(range(len(runs.runs)))["runs"]
        if runs.is_collection:
            overall["systems"] = named_reports
        if self.answers.answerer.cautions:
            overall["cautions"] = self.answers.answerer.cautions
        return overall, named_reports

    def _system_report(self, number: int) -> Report:
        runs = self.answers.runs
        answerer = self.answers.answerer
        system = self.answers.systems[number]
        results = self.answers.results_by_pass(number)
        gqa = answerer.questions.gqa
        report = summary(results, self.rivals, self.rule, self.fields, self.similarity, gqa, self.group)
        if report["scored"]:
            report |= self._blind_baseline(system)
        report |= self._on_new_groups(system, results)
        if number > 0:
            report["against_first"] = comparison(results, self.answers.results_by_pass(0), self.rule)
        if validated_on := max(answerer.validated_on(runs.runs[at]) for at in system):
            report["validated_on"] = validated_on
        if runs.is_collection:
            report |= self._spread(system)
            report["ensemble"] = answerer.ensemble
            if answerer.questions.by_fold:
                report["by_fold"] = True
        return report

    def _on_new_groups(self, system: System, results: Sequence[Results]) -> Report:
        """If the system trained on some of the questions' groups, its score on the other questions."""
        runs = self.answers.runs.runs
        rows = np.concatenate([self.answers.answerer.of_trained_groups(runs[at]) for at in system])
        if not len(rows):
            return {}
        scores = np.delete(mean_scores(results, self.rule), rows)
        return {"new_groups": {"accuracy": percent(scores), "scored": int((~np.isnan(scores)).sum())}}

    def _spread(self, members: Sequence[int]) -> Report:
        """The accuracy of each of these runs, and the standard deviation."""
        names = [self.answers.runs.names[at] for at in members]
        results = [self.answers.by_run[at].results for at in members]
        folds = [self.answers.runs.runs[at].config.data.fold for at in members]
        return spread(names, results, self.rule, folds)

    def _blind_baseline(self, system: System) -> Report:
        """With folds, each fold is answered from its own training questions."""
        runs = self.answers.runs.runs
        try:
            parts = [
                self.answers.answerer.blind(runs[at], self.answers.by_run[at])
                for at in self._one_run_per_fold(system)
            ]
        except InputError:
            train = runs[system[0]].config.data.train
            reason = f"the cache does not hold the training questions (split {train!r}, as it was)"
            return {"no_blind": reason}
        return {"blind": percent(mean_scores([pooled(parts).results], self.rule))}

    def _one_run_per_fold(self, system: System) -> list[int]:
        """The system's first runs that together answer every question once. Without folds, just one."""
        answerer = self.answers.answerer
        if not answerer.ensemble:
            return self.answers.runs.passes(system, answerer.questions.by_fold)[0]
        first_with_rows: dict[bytes, int] = {}
        for at in system:
            first_with_rows.setdefault(self.answers.by_run[at].rows.tobytes(), at)
        return list(first_with_rows.values())
