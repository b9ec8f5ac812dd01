"""`dcgcn-serve`: a local page on which to try a run."""

import argparse
import errno
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dcgcn_preprocess.base.errors import InputError
from dcgcn_preprocess.base.progress import say
from dcgcn_pyg.cli.ask import RUN_HELP, add_boxes_and_parser
from dcgcn_pyg.cli.command import add_device, add_plugin, clean_exit, new_parser, start_torch

if TYPE_CHECKING:
    from dcgcn_pyg.runs.folder import Run

NAME = "dcgcn-serve"
INSTALL = 'pip install -e ".[serve]"'
_MODULES = ("starlette", "uvicorn", "python_multipart")  # of that extra


def build_parser() -> argparse.ArgumentParser:
    parser = new_parser(
        NAME,
        "Serve a page on which to upload an image, ask a run about it, and see why it answers as it does. "
        "A program can POST a form to /api/ask, with the text `question` and the file `image`. Repeat "
        "`image` for files that go together. The reply is the JSON of dcgcn-ask --json, with a list of "
        "`cautions`. A refusal has a status from 400 up, and says why in `error`.",
        f"{NAME} runs/first",
        f"{NAME} builtin:scenes detections.json",
        f"{NAME} runs/first --host 0.0.0.0 --port 8000",
    )
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    parser.add_argument(
        "source",
        nargs="?",
        type=Path,
        metavar="IMAGE",
        help="an image to open the page with, as for dcgcn-ask",
    )
    parser.add_argument("--image", metavar="ID", help="which image to take, if that file holds several")
    parser.add_argument(
        "--port", type=int, default=7860, metavar="N", help="default: 7860; 0 takes any free port"
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="ADDRESS",
        help="the address to listen on (default: 127.0.0.1, for this machine alone); "
        "with 0.0.0.0, anyone on your network can use the page, without a password",
    )
    add_boxes_and_parser(parser)
    add_device(parser)
    add_plugin(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser()
    args = parser.parse_intermixed_args(argv)
    if not 0 <= args.port < 2**16:
        parser.error("--port must be from 0 to 65535")
    if args.image and not args.source:
        parser.error("--image chooses among the images of a file, so it needs IMAGE")
    with clean_exit():
        if not is_installed():
            raise InputError(NAME, "needs a web server", f"Run `{INSTALL}` in the folder of dcgcn-pyg.")
        # Whatever stops the server has to end this block, so that the folder is removed.
        for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
            if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:  # as under nohup
                signal.signal(signal.Signals[name], signal.default_int_handler)
        with (
            suppress(KeyboardInterrupt),
            _listening(args.host, args.port) as listener,
            TemporaryDirectory(prefix=f"{NAME}-") as folder,
        ):
            _serve(args, listener, Path(folder).resolve())


def is_installed() -> bool:
    return all(map(find_spec, _MODULES))


def _listening(host: str, port: int) -> socket.socket:
    try:
        if not host.strip():  # which would mean every address
            raise OSError(errno.EINVAL, "it is empty")
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            problem = "is in use" if error.errno == errno.EADDRINUSE else "is reserved"
            raise InputError(f"port {port}", problem, "Choose another with --port.") from error
        remedy = "Leave it out, or give 0.0.0.0 to let other machines in."
        raise InputError(f"--host {host}", "is not an address of this machine", remedy) from error


def _serve(args: argparse.Namespace, listener: socket.socket, folder: Path) -> None:
    say(f"loading {args.run}")
    start_torch(args.plugin)
    import uvicorn

    from dcgcn_pyg.api.predictor import Predictor
    from dcgcn_pyg.cli.serve_app import build_app
    from dcgcn_pyg.cli.serve_host import Host
    from dcgcn_pyg.runs.folder import Run

    _leave_the_hub_alone(run := Run.open(args.run))
    predictor = Predictor(run, args.device, args.parser, args.boxes)
    page_host = Host(predictor, folder)
    opening = page_host.read_own(args.source, args.image) if args.source else None
    host, port = listener.getsockname()[:2]
    address = ip_address(host)
    name = f"[{host}]" if address.version == 6 else host
    app = build_app(page_host, name if address.is_loopback else None, opening)
    if not address.is_loopback:
        say("warning: anyone who can reach this machine can use the page, without a password", "yellow")
    name = socket.gethostname() if address.is_unspecified else name
    print(f"Open http://{name}:{port} in a browser. Press Ctrl-C to stop.", flush=True)
    # Stopping must not wait for a visitor's slow upload.
    config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1, ws="none")
    uvicorn.Server(config).run([listener])


def _leave_the_hub_alone(run: "Run") -> None:
    """transformers calls the hub even for models that it has. Only one that is missing is a reason to."""
    from huggingface_hub import constants, try_to_load_from_cache

    from dcgcn_preprocess.encoders.pretrained import REVISIONS
    from dcgcn_preprocess.encoders.text import ENGLISH_MODEL
    from dcgcn_preprocess.records.recipe import commit_of

    recipe, encoder = run.origin.features, run.config.model.get("encoder", "")
    revisions = {**recipe.revisions, encoder: run.config.model.get("encoder_revision", "")}
    if recipe.is_grounded and not encoder:  # The advisers on a photo read questions with this one.
        encoder = ENGLISH_MODEL
        revisions[encoder] = REVISIONS[encoder]
    read_text = encoder, recipe.settings.get("detector"), recipe.settings.get("joint_encoder")
    constants.HF_HUB_OFFLINE |= all(
        isinstance(try_to_load_from_cache(name, file, revision=commit_of(revision)), str)
        for name, revision in revisions.items()
        if name and revision and not Path(name).expanduser().is_dir()
        for file in ["model.safetensors"] + ["tokenizer_config.json"] * (name in read_text)
    )


if __name__ == "__main__":
    main()
