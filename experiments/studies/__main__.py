"""Train a study's rows over seeds, and write its table and plot. Other flags go to dcgcn-train."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg import evaluate
from dcgcn_pyg.cli.command import add_plugin, clean_exit, new_parser, start_torch
from dcgcn_pyg.evaluation.summary import field_values
from experiments.reporting import publish
from experiments.studies import report
from experiments.studies.catalogue import STUDIES
from experiments.studies.runs import Bench

NAME = "python -m experiments.studies"


def run_study(args: argparse.Namespace, flags: list[str]) -> None:
    study = STUDIES[args.study]
    flags = [*(f"--set={pair}" for pair in study.shared_settings.split()), *flags]  # A later --set wins.
    bench, split = Bench(args.cache, args.runs, flags), Cache(args.cache).split(args.split)
    if not split.entry.answered:
        raise InputError(args.cache, f"split {args.split!r} has no answers", "Choose another --split.")
    by = [*study.by, *args.by]
    field_values(split, by, args.cache)  # A mistyped field is refused before anything trains.
    runs = [
        bench.run(row.settings, seed)
        for row in study.rows
        for seed in range(args.seeds if row.is_headline else args.other_seeds)
    ]
    systems = evaluate(runs, args.cache, args.split, by=by, wups=args.wups, verbose=True)["systems"]

    page = args.out or args.runs / f"{args.study}.md"
    published = f" The published column is {study.published_on}: only its differences compare with ours."
    publish(
        page,
        study.title,
        f"Scored on the {len(split):,} questions of {args.data or f'split `{args.split}`'}, after "
        f"`dcgcn-train {shlex.join(flags)}`. The 95% intervals count each image as one sample. Those of "
        "the differences add the variation between seeds, which a row with one seed takes from the first row."
        f"{published if study.published_on else ''}",
        report.table(study.rows, systems),
        f"![Each row against the first]({page.with_suffix('.png').name})",
    )
    report.plot(study.title, study.rows, systems).savefig(page.with_suffix(".png"), dpi=100)


def main(argv: Sequence[str] | None = None) -> None:
    example = f"{NAME} dcgcn-main --cache cache --runs runs/studies --preset small --holdout 0.1"
    parser = new_parser(NAME, str(__doc__), example)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--runs", type=Path, required=True, metavar="DIR", help="where runs are kept and found"
    )
    parser.add_argument("--split", default="val", metavar="NAME", help="to score on (default: val)")
    parser.add_argument(
        "--seeds", type=int, default=3, metavar="N", help="for the headline rows (default: 3)"
    )
    parser.add_argument("--other-seeds", type=int, default=1, metavar="N", help="for the rest (default: 1)")
    parser.add_argument("--wups", type=Path, metavar="DIR", help="WordNet's folder, to report WUPS too")
    parser.add_argument("--by", action="append", default=[], metavar="FIELD", help="more columns; repeatable")
    parser.add_argument("--data", metavar="TEXT", help="what the page calls the scored questions")
    parser.add_argument("--out", type=Path, metavar="PAGE.md", help="default: in the folder of runs")
    add_plugin(parser)
    args, flags = parser.parse_known_args(argv)
    if min(args.seeds, args.other_seeds) < 1:
        parser.error("every row needs a seed")
    with clean_exit():
        start_torch([*STUDIES[args.study].plugins, *args.plugin])
        run_study(args, flags)


if __name__ == "__main__":
    main()
