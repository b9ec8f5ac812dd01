"""`evaluate` and `predict`: runs on a split of a cache."""

from collections.abc import Iterable, Sequence
from functools import partial
from math import isnan
from os import PathLike
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.devices import choose_device
from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import output_format, require_apart, require_place_for, write_atomically
from dcgcn_preprocess.base.progress import Reporter
from dcgcn_preprocess.cache.encoding import QuestionRecord
from dcgcn_preprocess.cache.manifest import MANIFEST
from dcgcn_preprocess.cache.memos import StoredGroundings, question_hash
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_preprocess.readers.photo_files import PhotoFile, photo_files
from dcgcn_preprocess.readers.sources import find_sources
from dcgcn_preprocess.records.grounding import Grounding
from dcgcn_preprocess.records.image_index import ImageIndex
from dcgcn_preprocess.records.metrics import METRICS
from dcgcn_pyg.api.images import ImageInput
from dcgcn_pyg.api.inference import Answered, Answerer, pooled
from dcgcn_pyg.api.predictor import explain_answer, other_shape
from dcgcn_pyg.api.questions import Questions
from dcgcn_pyg.api.ranking import TOP
from dcgcn_pyg.api.systems import Place, Runs
from dcgcn_pyg.evaluation.accuracy import RULES, Results, mean_scores, percent, question_scores
from dcgcn_pyg.evaluation.results import joined_results, write_predictions, write_results
from dcgcn_pyg.evaluation.significance import comparison
from dcgcn_pyg.evaluation.summary import field_values, spread, summary
from dcgcn_pyg.evaluation.table import TABLE_FORMATS, write_table
from dcgcn_pyg.evaluation.wups import wordnet_similarity
from dcgcn_pyg.explain.example import Example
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
    report: Place | None = None,
    photos: Place | None = None,
    device: str = "auto",
    verbose: bool = False,
) -> dict[str, Any]:
    """Score one system or several, and return the dict that `dcgcn-eval --json` prints.

    The keywords are that command's flags. Scores are in percent.

    Args:
        run: A run, a folder of seeds or folds, `hf://USER/REPO`, or a list of these. Each is one system, but
            runs that differ only in their seed count as one system together.
        cache: The cache's folder.
        split: The split to score. `"holdout"` scores the images that the run, or each of its folds, held out.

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
        runs, std, ensemble: For several runs: each `run` with its `accuracy`, their standard deviation, and
            whether they answered together.
        systems: Each system's `name` and report, and its difference `against_first`. With more than one
            system, the top level has no `accuracy`.
        against: The other system's `accuracy`, the `difference`, its `interval` and `p_value`, and the number
            of `images`. `covers_seeds` says whether the variation between seeds is included.
    """
    _require_scoring(rule, metric)
    if out:
        require_place_for(Path(out))
    for path, suffixes in ((predictions, ["csv", "jsonl"]), (report, ["html"]), (table, TABLE_FORMATS)):
        if path:
            output_format(Path(path), suffixes)
    rival_file = Path(against) if isinstance(against, str | PathLike) and Path(against).is_file() else None
    ours, others = Runs.open(run), Runs.open(against) if against and not rival_file else Runs([], [], [])
    systems = ours.systems(ensemble)
    if len(rival_systems := others.systems(ensemble)) > 1:
        problem = f"names {len(rival_systems)} systems: {' and '.join(map(others.name_of, rival_systems))}"
        raise InputError("against", problem, "Give runs that differ only in their seed.")
    if report and ours.runs[1:]:
        raise InputError("--report", "draws one run", f"Name one, such as {ours.names[0]}.")
    similarity = wordnet_similarity(Path(wups)) if wups else None
    pictures = find_sources([Path(photos)]).photos if photos else []
    opened = Cache(cache)
    own_files = [each.folder / name for each in ours.runs + others.runs for name in FILES]
    own_files += [
        opened.folder / MANIFEST,
        *(file for store in opened.stores.values() for file in store.path.parent.glob("*")),
    ]
    require_apart((out, predictions, report, table), (*own_files, rival_file, choices, *pictures))

    with Reporter(verbose) as reporter:
        questions = Questions(opened, split, ours.runs + others.runs, reporter, choices)
        if out or predictions:
            ours.require_one_answer(ensemble, "--out" if out else "--predictions", questions.by_fold)
        fields = field_values(questions, [by] if isinstance(by, str) else by, questions.place)
        group, clusters = questions.clusters(group)
        answerer = Answerer(
            questions, choose_device(device), reporter, features, multiple_choice, ensemble, clusters
        )
        for each in ours.runs * ours.is_group + others.runs * others.is_group:
            done, optim = len(each.read_metrics()), each.config.optim
            if done < optim.epochs and not optim.patience:
                reporter.warn(f"{each.folder} has finished only {done} of its {optim.epochs} epochs")
        answered, rivals = answerer.answer(ours.runs, TOP if predictions else 1, metric), []
        passes = [_passes(ours, members, answered, answerer) for members in systems]
        if others.runs:
            theirs = answerer.answer(others.runs, 1, metric)
            rivals = [each.results for each in _passes(others, rival_systems[0], theirs, answerer)]
        validated = list(map(answerer.validated_on, ours.runs))
    results, whole, named = [each.results for each in answered], passes[0][0], list[dict[str, Any]]()
    if rival_file:
        rivals = [joined_results(rival_file, whole.results, questions.place, bool(questions.gqa))]
    for members, own in zip(systems, passes, strict=True):
        scored = [each.results for each in own]
        found = summary(scored, rivals, rule, fields, similarity, questions.gqa, group)
        if found["scored"]:
            found |= _blind(ours, members, answered, answerer, rule)
        if named:
            found["against_first"] = comparison(scored, [each.results for each in passes[0]], rule)
        if count := max(validated[at] for at in members):
            found["validated_on"] = count
        if ours.is_group:
            found |= spread([ours.names[at] for at in members], [results[at] for at in members], rule)
            found |= {"ensemble": ensemble} | ({"by_fold": True} if questions.by_fold else {})
        named.append({"name": ours.name_of(members)} | found)
    if ours.is_group:
        if named[1:]:  # No score stands for them all.
            found = {key: found[key] for key in ("questions", "scored", "metric", "rule")}
            found["runs"] = spread(ours.names, results, rule)["runs"]
        found["systems"] = named
    if answerer.cautions:
        found["cautions"] = answerer.cautions

    if out:
        write_results(Path(out), whole.results)
        reporter.note(f"{out}: {len(whole.rows):,} answers")
        if split.endswith("test-dev"):
            reporter.warn("the VQA server wants the whole test split, also for a test-dev score")
    if predictions:
        write_predictions(Path(predictions), _rows(questions, whole, rule))
        reporter.note(f"wrote {predictions}")
    if table:
        write_table(Path(table), named)
        reporter.note(f"wrote {table}")
    if report:
        write_atomically(Path(report), _page(ours.runs[0], answerer, results[0], found, pictures).encode())
        reporter.note(f"wrote {report}")
    return found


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
    ours = Runs.open(run)
    with Reporter(verbose) as reporter:
        questions = Questions(Cache(cache), split, ours.runs, reporter)
        ours.require_one_answer(ensemble, "predict", questions.by_fold)
        answerer = Answerer(questions, choose_device(device), reporter, features, multiple_choice, ensemble)
        answered = answerer.answer(ours.runs, top, metric)
        return _rows(questions, _passes(ours, ours.systems(ensemble)[0], answered, answerer)[0], rule)


def _passes(
    runs: Runs, members: Sequence[int], answered: Sequence[Answered], answerer: Answerer
) -> list[Answered]:
    """Each answer of a system to all the questions: its ensemble's, or one for each run or seed of folds."""
    if answerer.ensemble:
        return [answered[-1]]
    passes = runs.passes(members, answerer.questions.by_fold)
    for own in passes:
        answerer.questions.require_each_once([runs.runs[at] for at in own], runs.name_of(own))
    return [pooled([answered[at] for at in own]) for own in passes]


def _blind(
    runs: Runs, members: Sequence[int], answered: Sequence[Answered], answerer: Answerer, rule: str
) -> dict[str, Any]:
    """Each fold's own training questions answer that fold."""
    by_rows = {answered[at].rows.tobytes(): at for at in reversed(members)}
    first = runs.passes(members, answerer.questions.by_fold)[0]
    try:
        parts = [
            answerer.blind(runs.runs[at], answered[at])
            for at in (by_rows.values() if answerer.ensemble else first)
        ]
    except InputError:
        train = runs.runs[members[0]].config.data.train
        return {"no_blind": f"the cache does not hold the training questions (split {train!r}, as it was)"}
    return {"blind": percent(mean_scores([pooled(parts).results], rule))}


def _require_scoring(rule: str, metric: str | None) -> None:
    if metric:
        METRICS[metric]
    if rule not in RULES:
        raise InputError(
            "rule", f"{rule!r} is no version of the official script", f"Choose from {list(RULES)}."
        )


def _rows(questions: Questions, answered: Answered, rule: str) -> list[dict[str, Any]]:
    ranking, results, _ = answered
    scores = question_scores(results.answers, results.references, rule).tolist()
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
        for record, answers, score in zip(questions, ranking, scores, strict=True)
    ]


def _page(
    run: Run, answerer: Answerer, results: Results, scores: dict[str, Any], photos: Sequence[Path]
) -> str:
    from dcgcn_pyg.explain.report import report_page  # Imports matplotlib.

    model, images = run.best_model()[0], answerer.images_for(run)
    index = ImageIndex(images.files())

    def stored(record: QuestionRecord, *_: object) -> list[Grounding]:
        return StoredGroundings(images).read([(record.image_id, question_hash(record.text, record.words))])

    def examples(rows: set[int]) -> dict[int, Example]:
        records = {row: record for row, record in enumerate(answerer.questions) if row in rows}
        wanted, files = {record.image_id for record in records.values()}, dict[str, PhotoFile]()
        for file in photo_files(photos):
            fitting = index.fitting(file.name)
            files |= dict.fromkeys(fitting.keys() & wanted if len(fitting) == 1 else (), file)
        found: dict[int, Example] = {}
        for row, record in records.items():
            photo = files[record.image_id].photo() if record.image_id in files else None
            image = ImageInput(
                images.record(record.image_id), photo, record.image_id, partial(stored, record)
            )
            if warning := other_shape(image, run):
                answerer.reporter.warn(warning)
            found[row] = explain_answer(run, model, image, record.text, record.tree, TOP)
        return found

    return report_page(run, answerer.questions.name, results, scores, examples)
