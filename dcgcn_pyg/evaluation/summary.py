"""What `dcgcn-eval` reports, for runs and for results files alike."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import stdev
from typing import Any

from dcgcn_preprocess.errors import InputError
from dcgcn_preprocess.readers.questions.fields import folded
from dcgcn_pyg.evaluation.accuracy import Results, accuracy_report, mean_scores, percent
from dcgcn_pyg.evaluation.gqa import GqaMetrics, gqa_metrics
from dcgcn_pyg.evaluation.results import is_gqa_file, joined_results, read_annotated
from dcgcn_pyg.evaluation.significance import comparison
from dcgcn_pyg.evaluation.wups import Similarity, wordnet_similarity, wups_report

Fields = Mapping[str, Sequence[str | None]]


def summary(
    runs: Sequence[Results],
    others: Sequence[Results],
    rule: str,
    fields: Fields,
    similarity: Similarity | None,
    gqa: GqaMetrics | None,
) -> dict[str, Any]:
    report = accuracy_report(runs, rule, fields)
    if gqa:
        report |= gqa.report(runs)
    if similarity:
        report |= wups_report(runs, similarity)
    if others:
        report["against"] = comparison(runs, others, rule)
    return report


def score_files(
    files: Sequence[Path],
    annotations: Path,
    rule: str,
    by: Sequence[str],
    wordnet: Path | None,
    choices: Path | None,
) -> dict[str, Any]:
    """The first results file, against the second if there is one."""
    similarity = wordnet_similarity(wordnet) if wordnet else None
    annotated = read_annotated(annotations, with_fields=bool(by))
    gqa = gqa_metrics(is_gqa_file(annotations), annotated, choices)
    results = [joined_results(path, annotations, annotated, bool(gqa)) for path in files]
    first, *others = (each._replace(references=gqa.references) if gqa else each for each in results)
    return summary([first], others, rule, field_values(annotated, by, annotations), similarity, gqa)


def spread(names: Iterable[str], runs: Sequence[Results], rule: str) -> dict[str, Any]:
    """Each run's accuracy, and their sample standard deviation."""
    scores = [percent(mean_scores([run], rule)) for run in runs]
    known = [score for score in scores if score is not None]
    return {
        "std": round(stdev(known), 2) if known[1:] else None,
        "runs": [{"run": name, "accuracy": score} for name, score in zip(names, scores, strict=True)],
    }


def field_values(questions: Iterable[Any], names: Sequence[str], place: object) -> Fields:
    """For each name, every question's value of that field. A name's case and spacing do not matter."""
    values: dict[str, list[str | None]] = {name: [] for name in names}
    present: dict[str, None] = {}
    for question in questions if names else ():
        fields = {key: value for key, value in _fields(question).items() if value is not None}
        by_folded = {folded(key): value for key, value in fields.items()}
        present |= dict.fromkeys(fields)
        for name, column in values.items():
            value = fields.get(name, by_folded.get(folded(name)))
            column.append(value and unicodedata.normalize("NFC", value))
    for name, column in values.items():
        if not any(column):
            remedy = (
                f"Choose from {', '.join(present):.500}. If a split's file has the field, add the split "
                "again with `dcgcn-preprocess questions --replace`."
            )
            raise InputError(place, f"no question has the field {name!r}", remedy)
    return values


def _fields(question: Any) -> dict[str, str | None]:
    """Of a question from a file or a cache, or of an annotation, which has no text."""
    answer = question.consensus or next(iter(dict(Counter(question.answers).most_common(1))), None)
    return {
        "question_id": str(question.question_id),
        "image_id": question.image_id,
        "question": getattr(question, "text", None),
        "answer": answer,
        "multiple_choice_answer": question.consensus,
        "answer_type": question.answer_type,
        "question_type": question.question_type,
        **(getattr(question, "extra_fields", None) or {}),
    }
