"""`evaluate` and `predict`: runs on a split of a cache."""

from collections.abc import Iterable, Sequence
from math import isnan
from os import PathLike
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import output_format, require_apart, require_place_for, write_atomically
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.manifest import MANIFEST
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.sources import find_sources
from dcgcn_preprocess.records.metrics import METRICS
from dcgcn_pyg.api.inference import Answered, Answerer
from dcgcn_pyg.api.questions import Questions
from dcgcn_pyg.api.ranking import TOP
from dcgcn_pyg.api.report_page import report_html
from dcgcn_pyg.api.scoring import Scorer, SystemAnswers
from dcgcn_pyg.api.systems import Place, Runs
from dcgcn_pyg.evaluation.accuracy import RULES, question_scores
from dcgcn_pyg.evaluation.results import joined_results, write_predictions, write_results
from dcgcn_pyg.evaluation.summary import field_values
from dcgcn_pyg.evaluation.table import TABLE_FORMATS, row_names, write_table
from dcgcn_pyg.evaluation.wups import wordnet_similarity
from dcgcn_pyg.runs.builtin import require_not_builtin
from dcgcn_pyg.runs.folder import FILES, Run


def evaluate(
    run: Place | Iterable[Place],
    cache: Place,
    split: str = "val",
    *,
    against: Place | Iterable[Place] | None = None,
    ensemble: bool = False,
    by: str | Sequence[str] = (),
    group: str | None = None,
    rule: str = "2021",
    metric: str | None = None,
    wups: Place | None = None,
    choices: Place | None = None,
    multiple_choice: bool = False,
    features: str | None = None,
    out: Place | None = None,
    predictions: Place | None = None,
    table: Place | None = None,
    names: str | Sequence[str] = (),
    report: Place | None = None,
    photos: Place | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> dict[str, Any]:
    """Score one system or several, and return the dict that `dcgcn-eval --json` prints.

    The keywords are that command's flags. Scores are in percent.

    Args:
        run: A run, a folder of seeds or folds, `builtin:scenes`, `hf://USER/REPO`, or a list of these. Each
            is one system, but runs that differ only in their seed count as one system together.
        cache: The cache's folder.
        split: The split to score. `"folds"` scores each question by the fold that was not trained on it.
            `"holdout"` scores the images of `holdout=`, or for folds is the same as `"folds"`.
        names: A name for each system, in their order, in place of its path in the table and in `systems`.

    Keys:
        accuracy: The mean score, or None if no question has an answer. An answer that the run cannot give
            counts as wrong.
        questions, scored: The number of questions, and of those that have answers.
        metric, rule: How they were scored. Some metrics add keys of their own, such as GQA's `consistency`.
        interval: The 95% interval of the accuracy, as `[low, high]`.
        group, clusters: The field whose values count as independent samples (None for images), and their
            number.
        blind: The blind baseline's accuracy. If the cache lacks the training questions, `no_blind` says so
            instead.
        macro_f1: The mean F1 over all answers that were right or were predicted.
        calibration_error: The mean gap between confidence and score in 15 equal bins, from 0 to 1.
        by_answer_type, by_question_type: The accuracy for each type. If the answer types are open and closed,
            `open` and `closed` repeat those.
        by, by_intervals: For each field of `by` and each of its values, the accuracy, and the `count` and
            `interval`.
        set_accuracy, wups_0.9, wups_0.0: The scores that `wups` adds. They treat an answer with commas as a
            set.
        cautions: The warnings about this score, such as images that the run was trained on, unknown words, or
            rows that were skipped.
        validated_on: How many of the questions were used to choose the run's epoch.
        new_groups: If the run was trained on some of the questions' groups, such as their patients: the
            `accuracy` on the other questions, and how many of those were `scored`.
        runs, std, ensemble: For several runs: each `run` with its `accuracy`, their standard deviation, and
            whether they answered together. `std_over` is `seeds`, or `folds` for the folds' mean accuracies.
        systems: Each system's `name` and report, and its difference `against_first`. With more than one
            system, the top level has no `accuracy`.
        against: The other system's `accuracy`, the `difference`, its `interval` and `p_value`, and the number
            of `images`. `covers_seeds` says whether the variation between seeds is included. The p-value is
            below 0.05 exactly if the interval leaves out 0.
    """
    # Check the arguments first, since answering can take long.
    _require_scoring(rule, metric)
    _require_outputs(out, predictions, report, table)
    runs = Runs.open(run)
    system_names = row_names(list(map(runs.name_of, runs.systems(ensemble))), names)
    rival_runs, rival_file = _open_rival(against, ensemble)
    if report and len(runs.runs) > 1:
        raise InputError("--report", "draws one run", f"Name one, such as {runs.names[0]}.")
    similarity = wordnet_similarity(Path(wups)) if wups else None
    photo_paths = find_sources([Path(photos)]).photos if photos else []
    if photos and not photo_paths:
        raise InputError(photos, "holds no photo", "Give --photos the folder of this split's photos.")
    opened_cache = Cache(cache)
    all_runs = runs.runs + rival_runs.runs
    inputs = (*_files_of(all_runs, opened_cache), rival_file, choices, *photo_paths)
    require_apart((out, predictions, report, table), inputs)

    # Answer.
    with Reporter(verbose) as reporter:
        questions = Questions(opened_cache, split, all_runs, reporter, choices)
        if out or predictions:
            runs.require_one_answer(ensemble, "--out" if out else "--predictions", questions.by_fold)
        fields = field_values(questions, [by] if isinstance(by, str) else by, questions.place)
        group, clusters = questions.clusters(group)
        answerer = Answerer(
            questions, choose_device(device), reporter, features, multiple_choice, ensemble, group, clusters
        )
        _warn_of_unfinished(runs, reporter)
        _warn_of_unfinished(rival_runs, reporter)
        answers = SystemAnswers(runs, answerer, TOP if predictions else 1, metric)
        rivals = SystemAnswers(rival_runs, answerer, 1, metric).results_by_pass(0) if rival_runs.runs else []

    # Score.
    if rival_file:
        rivals = [
            joined_results(rival_file, answers.first_pass.results, questions.place, bool(questions.gqa))
        ]
    scores, scores_by_system = Scorer(
        answers, rivals, rule, fields, similarity, group, system_names
    ).reports()

    # Write the files that were asked for.
    if out:
        write_results(Path(out), answers.first_pass.results)
        reporter.note(f"{out}: {len(answers.first_pass.rows):,} answers")
        if split.endswith("test-dev"):
            reporter.warn("the VQA server wants the whole test split, also for a test-dev score")
    if predictions:
        write_predictions(Path(predictions), _prediction_rows(questions, answers.first_pass, rule))
        reporter.note(f"wrote {predictions}")
    if table:
        write_table(Path(table), scores_by_system)
        reporter.note(f"wrote {table}")
    if report:
        page = report_html(runs.runs[0], answerer, answers.by_run[0].results, scores, photo_paths)
        write_atomically(Path(report), page.encode())
        reporter.note(f"wrote {report}")
    return scores


def predict(
    run: Place | Iterable[Place],
    cache: Place,
    split: str = "val",
    *,
    top: int = TOP,
    ensemble: bool = False,
    rule: str = "2021",
    metric: str | None = None,
    multiple_choice: bool = False,
    features: str | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> list[dict[str, Any]]:
    """Return a list with a dict for each question of a split. The arguments are those of `evaluate`.

    Keys:
        question_id, image_id, question: Which question it is.
        prediction, confidence: The model's best answer, and its score for it from 0 to 1.
        score: What that answer earned, from 0 to 1, or None if the question has no answers.
        top: The best answers, each with its `answer` and `score`.
    """
    _require_scoring(rule, metric)
    runs = Runs.open(run)
    with Reporter(verbose) as reporter:
        questions = Questions(Cache(cache), split, runs.runs, reporter)
        runs.require_one_answer(ensemble, "predict", questions.by_fold)
        answerer = Answerer(questions, choose_device(device), reporter, features, multiple_choice, ensemble)
        answers = SystemAnswers(runs, answerer, top, metric)
        return _prediction_rows(questions, answers.first_pass, rule)


def _require_scoring(rule: str, metric: str | None) -> None:
    if metric:
        METRICS[metric]  # The look-up raises an InputError for an unknown name.
    if rule not in RULES:
        problem = f"{rule!r} is no version of the official script"
        raise InputError("rule", problem, f"Choose from {list(RULES)}.")


def _require_outputs(
    out: Place | None, predictions: Place | None, report: Place | None, table: Place | None
) -> None:
    for path in filter(None, (out, predictions, report, table)):
        require_not_builtin(path)
    if out:
        require_place_for(Path(out))
    if predictions:
        output_format(Path(predictions), ["csv", "jsonl"])
    if report:
        output_format(Path(report), ["html"])
    if table:
        output_format(Path(table), TABLE_FORMATS)


def _open_rival(against: Place | Iterable[Place] | None, ensemble: bool) -> tuple[Runs, Path | None]:
    """What `against` names: either the runs of one system, or a results file."""
    no_runs = Runs([], [], [])
    if not against:
        return no_runs, None
    if isinstance(against, str | PathLike) and Path(against).is_file():
        return no_runs, Path(against)
    runs = Runs.open(against)
    systems = runs.systems(ensemble)
    if len(systems) > 1:
        problem = f"names {len(systems)} systems: {' and '.join(map(runs.name_of, systems))}"
        raise InputError("against", problem, "Give runs that differ only in their seed.")
    return runs, None


def _files_of(runs: Sequence[Run], cache: Cache) -> list[Path]:
    """The files of the runs and the cache, which no output may overwrite."""
    run_files = [run.folder / name for run in runs for name in FILES]
    store_files = [file for store in cache.stores.values() for file in store.path.parent.glob("*")]
    return [*run_files, cache.folder / MANIFEST, *store_files]


def _warn_of_unfinished(runs: Runs, reporter: Reporter) -> None:
    """Of each run in a collection that has epochs left. A run with `patience` may have ended early."""
    if not runs.is_collection:
        return
    for run in runs.runs:
        finished = len(run.read_metrics())
        optim = run.config.optim
        if finished < optim.epochs and not optim.patience and not run.is_builtin:
            reporter.warn(f"{run.name} has finished only {finished} of its {optim.epochs} epochs")


def _prediction_rows(questions: Questions, answered: Answered, rule: str) -> list[dict[str, Any]]:
    scores = question_scores(answered.results.answers, answered.results.references, rule).tolist()
    return [
        {
            "question_id": record.question_id,
            "image_id": record.image_id,
            "question": record.text,
            "prediction": answers[0].answer,
            "confidence": answers[0].score,
            "score": None if isnan(score) else score,
            "top": [answer._asdict() for answer in answers],
        }
        for record, answers, score in zip(questions, answered.ranking, scores, strict=True)
    ]
