"""`dcgcn-eval`: score a run or a results file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dcgcn_preprocess.base.plugins import load_plugin
from dcgcn_preprocess.base.progress import Reporter, plain, say
from dcgcn_pyg.cli.command import (
    add_answers,
    add_device,
    add_metric,
    add_plugin,
    add_reading,
    clean_exit,
    new_parser,
    print_json,
    print_table,
    read_options,
    start_torch,
    stdout,
)
from dcgcn_pyg.evaluation.accuracy import RULES, headline

NAME = "dcgcn-eval"
_FURTHER = (
    "direct_answer",
    "multiple_choice",
    "binary",
    "open",
    "closed",
    "consistency",
    "validity",
    "plausibility",
    "distribution",
)
_FOR_RUNS = ("features", "out", "predictions", "report", "photos", "ensemble")
_FOR_BOTH = ("by", "group", "table", "names", "rule", "wups", "choices", "multiple_choice")


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Score runs on a split of a cache, or score a file of answers against annotations.",
        f"{NAME} runs/first --cache cache --split val --out results.json",
        f"{NAME} runs/seeds --cache cache --split val --against runs/other-seeds",
        f"{NAME} runs/a runs/b runs/c --cache cache --split test --table table.tex",
        f"{NAME} --results results.json --annotations v2_mscoco_val2014_annotations.json",
    )
    of_run = parser.add_argument_group("a run")
    of_run.add_argument(
        "run",
        nargs="*",
        metavar="RUN",
        help="one or more systems to score. Each is a run, a folder of seeds or folds, builtin:scenes or "
        "hf://USER/REPO",
    )
    of_run.add_argument("--cache", type=Path, metavar="DIR", help="the folder that dcgcn-preprocess wrote")
    of_run.add_argument(
        "--split",
        metavar="NAME",
        help="the split to score. folds scores each question by the fold that was not trained on it, and "
        "holdout scores the images of dcgcn-train --holdout",
    )
    of_run.add_argument(
        "--ensemble",
        action="store_true",
        help="let the runs answer together, by the mean of their scores. They may be different models",
    )
    of_run.add_argument(
        "--features",
        metavar="NAME",
        help="which of the cache's feature sets to use (default: the one that the run was trained on)",
    )
    of_run.add_argument(
        "--out",
        type=Path,
        metavar="RESULTS.json",
        help="write the answers in the format of the data set's server: VQA's, GQA's, VizWiz's or A-OKVQA's",
    )
    of_run.add_argument(
        "--predictions",
        type=Path,
        metavar="OUT.csv|.jsonl",
        help="write each question's prediction, confidence, score and five best answers",
    )
    of_run.add_argument(
        "--report",
        type=Path,
        metavar="OUT.html",
        help="write a page with learning curves, common mistakes and examples",
    )
    of_run.add_argument(
        "--photos", type=Path, metavar="DIR", help="the folder of photos to show in the examples of --report"
    )
    add_device(of_run)
    of_file = parser.add_argument_group("a results file")
    of_file.add_argument(
        "--results",
        type=Path,
        metavar="RESULTS.json",
        help="score this file instead of a run: JSON or JSON Lines, with a question_id and an answer "
        "for each question",
    )
    of_file.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE",
        help="the right answers for --results: VQA's annotations, or any file of questions with answers",
    )
    add_reading(of_file)
    add_answers(of_file)
    add_metric(parser)
    add_plugin(parser)
    parser.add_argument(
        "--multiple-choice", action="store_true", help="answer each question with the best of its own choices"
    )
    parser.add_argument(
        "--rule",
        choices=RULES,
        default="2021",
        help="which version of VQA's official script to follow (default: 2021)",
    )
    parser.add_argument(
        "--wups",
        type=Path,
        metavar="WORDNET",
        help="also report WUPS (Malinowski and Fritz, 2014), using this folder of WordNet 3.0, such as "
        "/usr/share/wordnet. Needs the wups extra",
    )
    parser.add_argument(
        "--choices",
        type=Path,
        metavar="FILE",
        help="GQA's file of choices, to also report validity and plausibility",
    )
    parser.add_argument(
        "--against",
        metavar="OTHER",
        help="report the difference from another run, folder of seeds or results file, with its "
        "interval. A p-value needs runs with several seeds",
    )
    parser.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="FIELD",
        help="break the score down by a field of the questions, or by closed for yes-or-no questions. "
        "Can be repeated",
    )
    parser.add_argument(
        "--group",
        metavar="FIELD",
        help="for the intervals, count questions with the same value of this field, such as a patient, as "
        "one sample (default: the field that the split or the run was divided by, or else the image)",
    )
    parser.add_argument(
        "--table", type=Path, metavar="OUT.csv|.md|.tex", help="write a table with a row for each system"
    )
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        dest="names",
        metavar="NAME",
        help="call a system this in the table, instead of by its path. Give it once for each, in their order",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print the report as JSON, with the keys that the function evaluate returns",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args = parser.parse_intermixed_args(argv)
    for_run, for_file = (args.run, args.cache, args.split), (args.results, args.annotations)
    scores_a_run = all(for_run) and not any(for_file)
    run_options = {name: getattr(args, name) for name in _FOR_RUNS}
    if args.photos and not args.report:
        parser.error("--photos is for the gallery of --report")
    if not scores_a_run and (not all(for_file) or any((*for_run, *run_options.values()))):
        parser.error("give either RUN with --cache and --split, or --results with --annotations")
    if scores_a_run and (args.field or args.where or args.images_in or args.separator or args.choices_from):
        parser.error(
            "--field and the other flags for reading are for --annotations or `dcgcn-preprocess questions`"
        )
    with clean_exit():
        options = {name: getattr(args, name) for name in _FOR_BOTH}
        if scores_a_run:
            start_torch(args.plugin)
            from dcgcn_pyg.api.evaluation import evaluate

            options |= {"against": args.against, "device": args.device, "metric": args.metric}
            report = evaluate(args.run, args.cache, args.split, verbose=True, **options, **run_options)
        else:
            from dcgcn_pyg.evaluation.summary import score_files

            for plugin in args.plugin:
                load_plugin(plugin)
            files = [Path(path) for path in (args.results, args.against) if path]
            report = score_files(
                files, args.annotations, read_options(args), Reporter(verbose=True), **options
            )
        (print_json if args.json else _print_report)(report)


def _print_report(report: dict[str, Any]) -> None:
    if report["scored"] and len(systems := report.get("systems", [])) > 1:
        for system in systems:
            print(f"{plain(system['name'], stdout)}:")
            _print_report(system)
        return
    if not report["scored"]:
        say(f"no score: none of the {report['questions']:,} questions has an answer")
        return
    types = [(f"{kind} type", report[f"by_{kind}_type"]) for kind in ("question", "answer")]
    runs = {each["run"]: each["accuracy"] for each in report.get("runs", [])}
    for title, scores in (*types, ("run", runs)):
        if scores:
            print_table([title, "accuracy"], [(name, f"{score:.2f}") for name, score in scores.items()])
    for field, groups in report.get("by_intervals", {}).items():
        rows = [
            (value, f"{report['by'][field][value]:.2f}", _range(each["interval"]), f"{each['count']:,}")
            for value, each in groups.items()
        ]
        print_table([field, "accuracy", "95% interval", "questions"], rows)
    units = f"values of {plain(report['group'], stdout)}" if report["group"] else "images"
    units = f"{report['clusters']:,} {units}"
    error = f", calibration error {report['calibration_error']:.3f}" if "calibration_error" in report else ""
    print(f"macro F1 {report['macro_f1']:.2f}{error}")
    if "blind" in report:
        print(f"blind baseline {report['blind']:.2f}, from the training questions without images")
    elif "no_blind" in report:
        print(f"no blind baseline: {plain(report['no_blind'], stdout)}")
    print(f"95% interval of the accuracy {_range(report['interval'])}, over {units}")
    print(f"accuracy {headline(report)}")
    if new := report.get("new_groups"):
        score = "none" if new["accuracy"] is None else f"{new['accuracy']:.2f}"
        field = plain(report["group"], stdout)
        print(f"on the {new['scored']:,} questions whose {field} was not trained on: {score}")
    if count := report.get("validated_on"):
        print(f"this is a validation score, not a test: {count:,} of these questions chose the epoch")
    if report.get("std") is not None:
        kind = "ensemble" if report["ensemble"] else "pooled score" if report.get("by_fold") else "mean"
        over = " over the folds" if report["std_over"] == "folds" else ""
        print(
            f"the {kind} of {len(report['runs'])} runs, whose standard deviation{over} is {report['std']:.2f}"
        )
    if metrics := [
        f"{name.replace('_', ' ')} {report[name]:.2f}" for name in _FURTHER if report.get(name) is not None
    ]:
        print(", ".join(metrics))
    if "set_accuracy" in report:
        scores = report["set_accuracy"], report["wups_0.9"], report["wups_0.0"]
        print("as sets: accuracy {:.2f}, WUPS {:.2f} at 0.9 and {:.2f} at 0.0".format(*scores))
    for key, name in (("against", "against"), ("against_first", "against the first system's")):
        if other := report.get(key):
            found = f"{name} {other['accuracy']:.2f}: {other['difference']:+.2f}"
            found += f", 95% interval {_range(other['interval'], '+')}"
            if other["covers_seeds"]:
                print(f"{found}, p = {other['p_value']:.4f} over {units} and the seeds")
            else:
                print(f"{found} over {units}, leaving out the variation between seeds")
                print("another seed could reverse this: to compare methods, train both with --seeds 0,1,2")


def _range(interval: Sequence[float], sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.2f}" for end in interval)


if __name__ == "__main__":
    main()
