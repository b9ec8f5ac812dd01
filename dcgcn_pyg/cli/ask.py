"""`dcgcn-ask`: ask a trained run about an image, or a file of questions."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.files import output_format, require_apart
from dcgcn_preprocess.base.memory import keep_freed_memory
from dcgcn_preprocess.base.progress import say
from dcgcn_pyg.cli.command import (
    add_answers,
    add_device,
    add_plugin,
    add_reading,
    clean_exit,
    new_parser,
    print_table,
    start_torch,
)

if TYPE_CHECKING:
    from dcgcn_pyg.api.predictor import Predictor
    from dcgcn_pyg.data.example import Example

NAME = "dcgcn-ask"
RUN_HELP = "the folder that dcgcn-train wrote, builtin:scenes or hf://USER/REPO"
TOP = 5
LEAST_SHOWN = 0.02  # The table leaves out a lower score, unless --top is given.


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Ask a run about a photo, a scene graph, a detector's boxes, or an image in a feature file.",
        f'{NAME} builtin:scenes detections.json "How many cups are left of the plate?"',
        f'{NAME} runs/first kitchen.jpg "What is on the table?" --explain why.html',
        f"{NAME} runs/first kitchen.jpg",
        f'{NAME} runs/guided scene.json "What is left of the red ball?" --explain why.html',
        f"{NAME} runs/first --questions new.csv --images photos/ > answers.jsonl",
    )
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add(
        "source",
        nargs="?",
        type=Path,
        metavar="IMAGE",
        help="a photo, a scene graph, a detector's labels or a feature file",
    )
    add("question", nargs="?", metavar="QUESTION", help="leave it out to type one question after another")
    add(
        "--top",
        type=int,
        metavar="N",
        help=f"how many answers to show (default: {TOP}, but the table omits scores under {LEAST_SHOWN})",
    )
    add(
        "--json",
        action="store_true",
        help="print a line of JSON for each question, with question, answers, unknown_words, unfamiliar "
        "and remarks",
    )
    add(
        "--explain",
        type=Path,
        metavar="OUT.html",
        help="write what the model attended to, as a page (.html) or a figure (.png, .svg or .pdf)",
    )
    add(
        "--figure",
        metavar="NAME",
        help="which figure --explain writes (default: overview); a wrong name lists the right ones",
    )
    add("--image", metavar="ID", help="which image to ask about, if the file holds several")
    add("--photo", type=Path, metavar="FILE", help="a photo for --explain to draw behind a scene or features")
    add(
        "--join",
        type=Path,
        metavar="FILE",
        help="the scene graph's photo or feature file, for a run that was trained on both",
    )
    add_boxes_and_parser(parser)
    add(
        "--questions",
        type=Path,
        metavar="FILE",
        help="answer every question of this file, and print JSON Lines; "
        "a question with choices is answered from among them",
    )
    add(
        "--images",
        type=Path,
        metavar="FOLDER",
        help="where the images of --questions are (default: the folder of that file)",
    )
    add(
        "--ignore-folders",
        action="store_true",
        help="find each question's image by its file name, even in another folder than the question names",
    )
    add_reading(parser)
    add_answers(parser)
    add_device(parser)
    add_plugin(parser)
    return parser


def add_boxes_and_parser(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--boxes", metavar="FORMAT", help="how a file writes its boxes, as for dcgcn-preprocess images"
    )
    parser.add_argument(
        "--parser",
        metavar="spacy|benepar|FILE.conllu",
        help="what parses the questions (default: the parser of the training questions)",
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args = parser.parse_intermixed_args(argv)
    if args.top is not None and args.top < 1:
        parser.error("--top must be 1 or more")
    if bool(args.source) == bool(args.questions) or (args.images and not args.questions):
        parser.error("give either IMAGE, or --questions with an optional --images")
    if args.questions and (args.explain or args.image or args.join):
        parser.error("--explain, --image and --join are for one image, not for --questions")
    with clean_exit():
        start_torch(args.plugin)
        keep_freed_memory()
        from dcgcn_pyg.api.predictor import Predictor
        from dcgcn_pyg.explain.explanation import FORMATS

        kind = output_format(args.explain, FORMATS) if args.explain else None
        if args.figure and kind in (None, "html"):
            parser.error("--figure needs --explain with a file that ends in .png, .svg or .pdf")
        if args.photo and not kind:
            parser.error("--photo is only drawn in an explanation, so it needs --explain")
        require_apart([args.explain], [args.source, args.photo, args.join])
        predictor = Predictor.load(args.run, device=args.device, parser=args.parser, boxes=args.boxes)
        if args.questions:
            for row in predictor.ask_file(
                args.questions,
                args.images,
                top=args.top or TOP,
                field=args.field,
                where=args.where,
                images_in=args.images_in,
                separator=args.separator,
                choices_from=args.choices_from,
                ignore_folders=args.ignore_folders,
                verbose=True,
            ):
                print(json.dumps(row))
        elif args.question is None:
            _converse(predictor, args)
        else:
            _answer(predictor, args, args.question)


def _converse(predictor: "Predictor", args: argparse.Namespace) -> None:
    """A question that cannot be parsed does not end the conversation, but a script learns of it."""
    predictor._read(args.source, args.image, args.join)
    predictor._load_everything()
    is_typed, failed = sys.stdin.isatty(), False
    if is_typed:
        with suppress(ImportError):
            import_module("readline")  # It gives input() its editing keys and history.
        say("Type a question and press Enter. Press Ctrl-D to stop.")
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
    shown = predictor.explain(
        args.source, question, top=args.top or TOP, image_id=args.image, photo=args.photo, join=args.join
    )
    unfamiliar = predictor.is_unfamiliar(args.source, image_id=args.image, join=args.join)
    if shown.unknown_words:
        say(f"training never had these words: {', '.join(shown.unknown_words)}", "yellow")
    if args.explain:
        shown.save(args.explain, args.figure or "overview")
        say(f"wrote {args.explain}")
    if args.json:
        print(json.dumps(answer_as_json(shown, unfamiliar)), flush=True)
    else:
        best, *others = shown.answers
        if args.top is None:
            others = [each for each in others if each.score >= LEAST_SHOWN]
        print_table(["answer", "score"], [(answer, f"{score:.2f}") for answer, score in (best, *others)])


def answer_as_json(shown: "Example", unfamiliar: bool | None) -> dict[str, Any]:
    return {
        "question": shown.question,
        "answers": [answer._asdict() for answer in shown.answers],
        "unknown_words": shown.unknown_words,
        "unfamiliar": unfamiliar,
        "remarks": shown.remarks,
    }


if __name__ == "__main__":
    main()
