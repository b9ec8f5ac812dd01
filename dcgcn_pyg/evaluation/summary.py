"""What `dcgcn-eval` reports, for runs and for results files alike."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import output_format, require_apart
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.ingest.dividing import group_of, tied_images
from dcgcn_preprocess.readers.questions.columns import folded, usual_field
from dcgcn_preprocess.readers.questions.source import ReadOptions, named_values
from dcgcn_preprocess.records import GQA
from dcgcn_pyg.data.answers import reference_of
from dcgcn_pyg.evaluation.accuracy import (
    Results,
    accuracy_report,
    as_choices,
    calibration_error,
    macro_f1,
    mean_scores,
    percent,
    question_scores,
    rows_by_value,
)
from dcgcn_pyg.evaluation.gqa import GqaMetrics, gqa_metrics
from dcgcn_pyg.evaluation.results import joined_results, read_annotated
from dcgcn_pyg.evaluation.significance import clusters_of, comparison, score_interval
from dcgcn_pyg.evaluation.table import TABLE_FORMATS, row_names, write_table
from dcgcn_pyg.evaluation.wups import Similarity, wordnet_similarity, wups_report

Fields = Mapping[str, Sequence[str | None]]


def summary(
    runs: Sequence[Results],
    others: Sequence[Results],
    rule: str,
    fields: Fields,
    similarity: Similarity | None,
    gqa: GqaMetrics | None,
    group: str | None = None,
) -> dict[str, Any]:
    """Of one system, as the mean over its runs. `group` names the field that its clusters come from."""
    report = accuracy_report(runs, rule, fields) | _certainty(runs, rule, fields, group)
    if gqa:
        report |= gqa.report(runs)
    if similarity:
        report |= wups_report(runs, similarity)
    if others:
        report["against"] = comparison(runs, others, rule)
    return report


def compared(
    systems: Mapping[str, Sequence[Results]],
    rule: str = "2021",
    fields: Fields | None = None,
    similarity: Similarity | None = None,
) -> list[dict[str, Any]]:
    """What a table needs, from each system's name and the answers of its runs."""
    first = next(iter(systems.values()))
    return [
        {"name": name}
        | summary(runs, [], rule, fields or {}, similarity, None)
        | spread([name] * len(runs), runs, rule)
        | ({} if runs is first else {"against_first": comparison(runs, first, rule)})
        for name, runs in systems.items()
    ]


def _certainty(runs: Sequence[Results], rule: str, fields: Fields, group: str | None) -> dict[str, Any]:
    each = [question_scores(run.answers, run.references, rule) for run in runs]
    scores, clusters = np.mean(each, axis=0), clusters_of(runs[0])
    (scored,) = (~np.isnan(scores)).nonzero()
    if not len(scored):
        return {"interval": None, "macro_f1": None}

    def interval(rows: Sequence[int] | np.ndarray) -> list[float]:
        return [round(100 * end, 2) for end in score_interval(scores[rows], clusters[rows])]

    report: dict[str, Any] = {
        "interval": interval(scored),
        "group": group,
        "clusters": len(np.unique(clusters[scored])),
        "macro_f1": round(100 * fmean(map(macro_f1, runs, each)), 2),
    }
    pairs = zip(runs, each, strict=True)
    if errors := [calibration_error(run.confidences, own) for run, own in pairs if run.confidences]:
        report["calibration_error"] = round(fmean(errors), 4)
    by_intervals = {
        name: {
            value: {"count": len(rows), "interval": interval(rows)}
            for value, rows in rows_by_value(scores, values).items()
        }
        for name, values in fields.items()
    }
    return report | ({"by_intervals": by_intervals} if fields else {})


def clusters_by(questions: Iterable[Any], group: str) -> list[str]:
    """A label for each question. Values of the field that share an image are one cluster."""
    ties, images = defaultdict[str, set[Hashable]](set), []
    for question in questions:
        images.append(question.image_id or f"unknown to {question.question_id}")
        ties[images[-1]].add(group_of(question, group))
    labels = {image_id: unit[0] for unit in tied_images(ties) for image_id in unit}
    return [labels[image_id] for image_id in images]


def score_files(
    files: Sequence[Path],
    annotations: Path,
    options: ReadOptions,
    reporter: Reporter,
    *,
    rule: str,
    by: Sequence[str],
    wups: Path | None,
    choices: Path | None,
    multiple_choice: bool,
    group: str | None = None,
    table: Path | None = None,
    names: Sequence[str] = (),
) -> dict[str, Any]:
    """The first results file, against the second if there is one."""
    names = row_names(list(map(str, files)), names)
    if table:
        output_format(table, TABLE_FORMATS)
        require_apart([table], [*files, annotations, choices])
    similarity = wordnet_similarity(wups) if wups else None
    annotated = read_annotated(annotations, options, reporter, bool(by or group or options.where))
    gqa = gqa_metrics(annotated[0].metric == GQA, annotated, choices)
    references = [reference_of(row) for row in annotated]
    if options.metric:
        references = [given._replace(metric=options.metric) for given in references]
    ids, images = [row.question_id for row in annotated], [row.image_id for row in annotated]
    asked = Results(ids, images, [], as_choices(references) if multiple_choice else references)
    asked = asked._replace(clusters=clusters_by(annotated, group) if group else None)
    first, *others = (joined_results(path, asked, annotations, bool(gqa or options.where)) for path in files)
    fields = field_values(annotated, by, annotations)
    report = summary([first], others, rule, fields, similarity, gqa, group)
    if table:  # The file that is compared against comes first, so that the difference has the same sign.
        systems = {name: [each] for name, each in zip(names[::-1], [*others, first], strict=True)}
        write_table(table, compared(systems, rule, fields, similarity))
    return report


def spread(
    names: Iterable[str], runs: Sequence[Results], rule: str, folds: Sequence[int] = ()
) -> dict[str, Any]:
    """Each run's accuracy, and their sample standard deviation.

    `folds` has each run's fold. If they differ, the deviation is over the folds, each the mean of its seeds.
    """
    scores = [percent(mean_scores([run], rule)) for run in runs]
    is_over_folds = len(set(folds)) > 1
    units = folds if is_over_folds else range(len(runs))
    scores_by_unit = defaultdict(list)
    for unit, score in zip(units, scores, strict=True):
        if score is not None:
            scores_by_unit[unit].append(score)
    known = list(map(fmean, scores_by_unit.values()))
    return {
        "std": round(stdev(known), 2) if known[1:] else None,
        "std_over": "folds" if is_over_folds else "seeds",
        "runs": [{"run": name, "accuracy": score} for name, score in zip(names, scores, strict=True)],
    }


def field_values(questions: Iterable[Any], names: Sequence[str], place: object) -> Fields:
    """For each name, every question's value of that field. A name's case and spacing do not matter."""
    values: dict[str, list[str | None]] = {name: [] for name in names}
    present: dict[str, None] = {}
    for question in questions if names else ():
        fields = {key: value for key, value in named_values(question).items() if value is not None}
        by_folded = {folded(key): value for key, value in fields.items()}
        present |= dict.fromkeys(fields)
        for name, column in values.items():
            value = fields.get(name, by_folded.get(folded(name), fields.get(usual_field(name) or "")))
            column.append(value and " ".join(unicodedata.normalize("NFC", value).split()))
    for name, column in values.items():
        if not any(column):
            remedy = (
                f"Choose from {', '.join(present):.500}. If a split's file has the field, add the split "
                "again with `dcgcn-preprocess questions --replace`."
            )
            raise InputError(place, f"no question has the field {name!r}", remedy)
    return values
