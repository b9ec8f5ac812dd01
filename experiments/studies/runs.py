"""Training and answering through the real commands, once for each distinct set of arguments."""

import hashlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.cli.subcommand import run_command
from dcgcn_pyg.evaluation.results import read_results
from dcgcn_pyg.training.run import Run


class Bench(NamedTuple):
    cache: Path
    runs: Path
    split: str
    flags: Sequence[str]  # of dcgcn-train, for every run

    def answers(self, settings: str, seed: int) -> dict[str, str]:
        """By question id. A finished run is not repeated, even for another study. A stopped one resumes."""
        arguments = [*self.flags, *(f"--set={pair}" for pair in settings.split()), f"--seed={seed}"]
        run = self.runs / hashlib.sha256(shlex.join(arguments).encode()).hexdigest()[:12]
        results = run / f"answers-{Cache(self.cache).split(self.split).entry.fingerprint}.json"
        if not (results.exists() and self._has_same_data(run)):
            run_command("dcgcn-train", f"--cache={self.cache}", f"--out={run}", *arguments, "--resume")
            run_command(
                "dcgcn-eval", str(run), f"--cache={self.cache}", f"--split={self.split}", f"--out={results}"
            )
        return read_results(results)

    def _has_same_data(self, run: Path) -> bool:
        """If not, `dcgcn-train` says what differs."""
        manifest, opened = Cache(self.cache).manifest, Run.open(run)
        fingerprints = {name: split.fingerprint for name, split in manifest.splits.items()}
        features = manifest.features.get(opened.config.data.features)
        return (features and features.recipe) == opened.origin.features and all(
            fingerprints.get(name) == split.fingerprint for name, split in opened.origin.splits.items()
        )
