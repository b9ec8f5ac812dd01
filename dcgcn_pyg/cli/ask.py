"""`dcgcn-ask`: ask a trained run about one image."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dcgcn_preprocess.errors import InputError
from dcgcn_pyg.cli.command import add_device, clean_exit, new_parser, prepare_for_packed_batches
from dcgcn_pyg.cli.terminal import print_table, say

if TYPE_CHECKING:
    from dcgcn_pyg.asking.predictor import Predictor

NAME = "dcgcn-ask"


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Ask a trained run about a photo, or about an image in a feature file.",
        f'{NAME} runs/first kitchen.jpg "What is on the table?" --explain why.html',
        f"{NAME} runs/first kitchen.jpg",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the --out of dcgcn-train")
    parser.add_argument("source", type=Path, metavar="PHOTO_OR_FEATURES")
    parser.add_argument("question", nargs="?", metavar="QUESTION", help="without one, it prompts for many")
    parser.add_argument(
        "--explain", type=Path, metavar="OUT.html", help="a page, or a .png, .svg or .pdf figure"
    )
    parser.add_argument("--figure", metavar="NAME", help="which figure to write (default: overview)")
    parser.add_argument("--image", metavar="ID", help="which image, where a feature file holds several")
    parser.add_argument("--photo", type=Path, metavar="FILE", help="to draw behind a feature file's boxes")
    parser.add_argument("--top", type=int, default=5, metavar="N", help="how many answers (default: 5)")
    parser.add_argument("--parser", metavar="spacy|benepar|FILE.conllu", help="default: as in training")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each question")
    add_device(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args = parser.parse_intermixed_args(argv)
    if args.top < 1:
        parser.error("--top must be 1 or more")
    with clean_exit():
        from dcgcn_pyg.explain.formats import format_of

        kind = format_of(args.explain) if args.explain else None
        if (args.figure and kind in (None, "html")) or (args.photo and not kind):
            parser.error("--photo needs --explain, and --figure needs it to end in .png, .svg or .pdf")
        if args.explain and args.explain.resolve() in (
            args.source.resolve(),
            args.photo and args.photo.resolve(),
        ):
            raise InputError(args.explain, "is the photo itself", "Give --explain another name.")
        prepare_for_packed_batches()
        from dcgcn_pyg.asking.predictor import Predictor

        predictor = Predictor.load(args.run, device=args.device, parser=args.parser)
        if args.question is None:
            _converse(predictor, args)
        else:
            _answer(predictor, args, args.question)


def _converse(predictor: "Predictor", args: argparse.Namespace) -> None:
    """A question that cannot be parsed does not end the conversation, but a script learns of it."""
    predictor._prepare(args.source, args.image)
    is_typed, failed = sys.stdin.isatty(), False
    if is_typed:
        with suppress(ImportError):
            import_module("readline")  # It gives input() its editing keys and history.
        say("Ask away. Ctrl-D ends.")
    with suppress(EOFError):
        while True:
            if is_typed and not sys.stdout.isatty():
                print("? ", end="", file=sys.stderr, flush=True)
            question = input("? " if is_typed and sys.stdout.isatty() else "")
            try:
                if question.strip():
                    _answer(predictor, args, question)
            except InputError as error:
                say(f"error: {error}", "red")
                failed = True
    if failed and not is_typed:
        sys.exit(1)


def _answer(predictor: "Predictor", args: argparse.Namespace, question: str) -> None:
    shown = predictor.explain(args.source, question, top=args.top, image_id=args.image, photo=args.photo)
    if shown.unknown_words:
        say(f"the model does not know: {', '.join(shown.unknown_words)}", "yellow")
    if args.explain:
        shown.save(args.explain, args.figure or "overview")
        say(f"wrote {args.explain}")
    if args.json:
        answers = [answer._asdict() for answer in shown.answers]
        print(
            json.dumps({"question": question, "answers": answers, "unknown_words": shown.unknown_words}),
            flush=True,
        )
    else:
        print_table(["answer", "score"], [(answer, f"{score:.2f}") for answer, score in shown.answers])


if __name__ == "__main__":
    main()
