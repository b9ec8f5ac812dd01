"""What can befall a training process. Each function is run in that process before it starts."""

import multiprocessing
import os
import resource
import signal
import sys
from itertools import count

from dcgcn_pyg.training import loop
from dcgcn_pyg.training.step import Stepper


def _before_call(owner, name, number, action):
    calls, original = count(), getattr(owner, name)

    def wrapped(*arguments):
        if next(calls) == number:
            action(*arguments)
        return original(*arguments)

    setattr(owner, name, wrapped)


def signal_at_step(step, number):
    """To the workers too, as a terminal or a scheduler sends it."""
    os.setpgrp()
    _before_call(Stepper, "step", step, lambda *_: os.killpg(0, number))


def signal_in_validation(number):
    _before_call(loop, "rows_by_image", 0, lambda *_: os.kill(os.getpid(), number))


def kill_at_file_change(folder, change):
    changes = count()

    def watch(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        is_change = writes or event in ("os.mkdir", "os.rename")
        if is_change and str(arguments[0]).startswith(str(folder)) and next(changes) == change:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def full_disk_at_step(step, room):
    _before_call(Stepper, "step", step, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))


def nan_at_step(step):
    _before_call(
        Stepper, "step", step, lambda stepper, *_: stepper.model.classifier.bias.data.fill_(float("nan"))
    )


def worker_dies_at_step(step):
    _before_call(Stepper, "step", step, lambda *_: multiprocessing.active_children()[0].kill())
