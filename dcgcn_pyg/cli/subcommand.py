"""Running one of the commands from a script, as a user would type it."""

import shlex
import subprocess
import sys

from dcgcn_pyg.cli.terminal import say

_MODULES = {"dcgcn-preprocess": "preprocess", "dcgcn-train": "train", "dcgcn-eval": "evaluate"}


def run_command(command: str, *arguments: object) -> str:
    """Returns its output. If it fails, it has said why, and this process exits as it did."""
    words = list(map(str, arguments))
    say(f"\n$ {shlex.join([command, *words])}", "bold")
    program = [sys.executable, "-m", f"dcgcn_pyg.cli.{_MODULES[command]}", *words]
    finished = subprocess.run(program, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout
