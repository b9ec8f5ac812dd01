"""`dcgcn-eval`: score a run or a results file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dcgcn_pyg.cli.command import add_device, clean_exit, new_parser, prepare_for_packed_batches
from dcgcn_pyg.cli.terminal import Bars, print_json, print_table, say
from dcgcn_pyg.evaluation.accuracy import RULES, accuracy_report
from dcgcn_pyg.evaluation.sheet import Sheet

NAME = "dcgcn-eval"


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Score a run on a split, or a results file against annotations, by VQA accuracy.",
        f"{NAME} runs/first --cache cache --split val --out results.json",
        f"{NAME} --results results.json --annotations v2_mscoco_val2014_annotations.json",
    )
    of_run = parser.add_argument_group("a run")
    of_run.add_argument("run", nargs="?", type=Path, metavar="RUN", help="the --out of dcgcn-train")
    of_run.add_argument("--cache", type=Path, metavar="DIR")
    of_run.add_argument("--split", metavar="NAME")
    of_run.add_argument("--features", metavar="NAME", help="default: the set that the run was trained on")
    of_run.add_argument("--out", type=Path, metavar="RESULTS.json", help="write answers for the VQA server")
    of_run.add_argument("--report", type=Path, metavar="OUT.html", help="write curves, errors and a gallery")
    of_run.add_argument("--photos", type=Path, metavar="DIR", help="to draw in the gallery")
    of_run.add_argument("--multiple-choice", action="store_true", help="answer from each question's choices")
    add_device(of_run)
    of_file = parser.add_argument_group("a results file")
    of_file.add_argument("--results", type=Path, metavar="RESULTS.json")
    of_file.add_argument("--annotations", type=Path, metavar="FILE", help="VQA's, or questions with answers")
    parser.add_argument("--rule", choices=RULES, default="2021", help="the official script's version (2021)")
    parser.add_argument("--wups", type=Path, metavar="WORDNET", help="add WUPS, from this folder of WordNet")
    parser.add_argument(
        "--against", type=Path, metavar="OTHER", help="compare with another run or results file"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args = parser.parse_args(argv)
    for_run, for_file = (args.run, args.cache, args.split), (args.results, args.annotations)
    scores_a_run = all(for_run) and not any(for_file)
    run_options = args.out, args.features, args.multiple_choice, args.report
    if args.photos and not args.report:
        parser.error("--photos is for the gallery of --report")
    if not scores_a_run and (not all(for_file) or any((*for_run, *run_options))):
        parser.error("give either RUN with --cache and --split, or --results with --annotations")
    with clean_exit():
        from dcgcn_pyg.evaluation import resampling, wups

        similarity = args.wups and wups.wordnet_similarity(args.wups)
        sheet, *others = _answer(args) if scores_a_run else _read(args)
        report = accuracy_report(sheet.answers, sheet.references, args.rule)
        if similarity:
            report |= wups.wups_report(sheet, similarity)
        if others:
            report["against"] = resampling.comparison(sheet, others[0], args.rule)
        (print_json if args.json else _print_report)(report)


def _read(args: argparse.Namespace) -> list[Sheet]:
    from dcgcn_pyg.evaluation.results import results_sheet

    return [results_sheet(path, args.annotations) for path in (args.results, args.against) if path]


def _answer(args: argparse.Namespace) -> list[Sheet]:
    prepare_for_packed_batches()
    from dcgcn_preprocess.cache.reader import Cache
    from dcgcn_preprocess.devices import choose_device
    from dcgcn_preprocess.files import require_place_for, write_atomically
    from dcgcn_preprocess.readers.sources import find_sources
    from dcgcn_pyg.evaluation.results import write_results
    from dcgcn_pyg.evaluation.run_on_split import answer_split
    from dcgcn_pyg.explain.formats import format_of
    from dcgcn_pyg.training.reporter import Reporter
    from dcgcn_pyg.training.run import Run

    if args.out:
        require_place_for(args.out)
    if args.report:
        format_of(args.report, ["html"])
    photos = find_sources([args.photos]).photos if args.photos else []
    runs = [Run.open(folder) for folder in (args.run, args.against) if folder]
    cache, device = Cache(args.cache), choose_device(args.device)
    with Bars() as bars:
        options = Reporter(bars, say), args.features, args.multiple_choice
        sheets = [answer_split(run, cache, args.split, device, *options) for run in runs]
    if args.out:
        write_results(args.out, sheets[0].question_ids, sheets[0].answers)
        say(f"{args.out}: {len(sheets[0].answers):,} answers")
        if args.split.endswith("test-dev"):
            say("warning: the VQA server wants the whole test split, also for a test-dev score", "yellow")
    if args.report:
        from dcgcn_pyg.explain.report import report_page

        images = cache.features(args.features or runs[0].config.data.features)
        page = report_page(runs[0], cache.split(args.split), images, sheets[0], args.rule, photos)
        write_atomically(args.report, page.encode())
        say(f"wrote {args.report}")
    return sheets


def _print_report(report: dict[str, Any]) -> None:
    if report["accuracy"] is None:
        say(f"no score: none of the {report['questions']:,} questions has an answer")
        return
    for kind in ("question", "answer"):
        if scores := report[f"by_{kind}_type"]:
            print_table(
                [f"{kind} type", "accuracy"], [(name, f"{score:.2f}") for name, score in scores.items()]
            )
    print(f"accuracy {report['accuracy']:.2f} on {report['scored']:,} questions ({report['rule']} rule)")
    if "set_accuracy" in report:
        scores = report["set_accuracy"], report["wups_0.9"], report["wups_0.0"]
        print("as sets: accuracy {:.2f}, WUPS {:.2f} at 0.9 and {:.2f} at 0.0".format(*scores))
    if other := report.get("against"):
        print(
            "against {accuracy:.2f}: {difference:+.2f}, 95% interval {interval[0]:+.2f} to "
            "{interval[1]:+.2f}, p = {p_value:.4f} over {images:,} images".format(**other)
        )


if __name__ == "__main__":
    main()
