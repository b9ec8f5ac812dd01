"""Running `dcgcn-train` and `dcgcn-eval`, in this process or in one of their own."""

import io
import json
import multiprocessing
import traceback
from contextlib import redirect_stderr, redirect_stdout

import torch
from safetensors.torch import load_file

from dcgcn_pyg.cli import evaluate, train
from dcgcn_pyg.models import MODELS
from tests.preprocessing.commands import Outcome

TINY = {
    "preset": "small",
    "device": "cpu",
    "epochs": 2,
    "batch_size": 8,
    "lr": 0.003,
    "hidden": 8,
    "word_width": 4,
}
TINY_DCGCN = {"heads": 2, "image_layers": 1, "question_layers": 1, "alignment_levels": 1}
STEPS_PER_EPOCH = 5  # The tiny corpus has 33 training questions, so the last batch holds one.


def call(main, arguments):
    """Any exception that would reach the user as a traceback reaches the test."""
    status = 0
    with redirect_stderr(io.StringIO()) as messages, redirect_stdout(io.StringIO()) as output:
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, messages.getvalue(), output.getvalue())


def train_arguments(cache, out, *flags, **settings):
    usual = TINY if "model" in settings else TINY | TINY_DCGCN
    if settings.get("model") == "guided":  # Its usual encoder is a large download.
        usual = usual | {"text_encoder": "null"}
    assignments = [f"--set={key}={value}" for key, value in (usual | settings).items()]
    return list(map(str, ["--cache", cache, "--out", out, *flags, *assignments]))


def try_training(*arguments, **settings):
    return call(train.main, train_arguments(*arguments, **settings))


def trained(*arguments, **settings):
    """The messages of a training that must succeed."""
    outcome = try_training(*arguments, **settings)
    assert outcome.status == 0, outcome.messages
    return outcome.messages


def try_scoring(*arguments):
    return call(evaluate.main, arguments)


def scored(*arguments):
    outcome = try_scoring(*arguments, "--json")
    assert outcome.status == 0, outcome.messages
    return json.loads(outcome.output)


def logged(run, key="train_loss"):
    return [json.loads(line)[key] for line in (run / "metrics.jsonl").read_text().splitlines()]


def weights(run, name="model"):
    return load_file(run / f"{name}.safetensors")


def in_process(arguments, prepare=None):
    """Train in a process forked from a server that has trained once already. `prepare` runs there first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.warm_up"])
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_train_and_report, args=(arguments, prepare, sender))
    child.start()
    sender.close()
    child.join(timeout=120)
    child.kill()
    assert child.exitcode is not None, "the training hangs"
    return receiver.recv() if child.exitcode == 0 else Outcome(child.exitcode, "")


def _train_and_report(arguments, prepare, sender):
    torch.set_num_threads(1)
    try:
        if prepare:
            prepare()
        sender.send(call(train.main, arguments))
    except Exception:
        sender.send(Outcome(70, traceback.format_exc()))


# These two take their words from a text encoder, and have tests of their own.
VOCABULARY_MODELS = [name for name in MODELS.built_in if name not in ("grounded", "advisers")]
# `guided` reads texts, so token ids alone are not enough for it.
TOKEN_MODELS = [name for name in VOCABULARY_MODELS if name != "guided"]
