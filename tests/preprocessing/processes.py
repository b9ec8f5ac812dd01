"""Running `dcgcn-preprocess` in a process of its own, forked so that nothing is imported again."""

import multiprocessing
import traceback

from tests.preprocessing.commands import Outcome, attempt


def in_child(work):
    """The `Outcome` that `work` returns or, if a signal ends it, one with the signal's negated number."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def report():
        try:
            sender.send(work())
        except Exception:
            sender.send(Outcome(70, traceback.format_exc()))

    child = context.Process(target=report)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        child.join()
        return Outcome(child.exitcode, "")
    finally:
        child.join()


def forked(cache, *arguments, prepare=lambda: None):
    """`prepare` runs in the child, before the command."""

    def work():
        prepare()
        return attempt(cache, *arguments)

    return in_child(work)
