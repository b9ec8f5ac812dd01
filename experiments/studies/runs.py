"""Training and answering through the real commands, once for each distinct set of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.cache.reader import Cache
from dcgcn_pyg.cli import train
from dcgcn_pyg.cli.subcommand import run_command
from dcgcn_pyg.evaluation.results import read_results
from dcgcn_pyg.training.choices import flat_settings, new_config
from dcgcn_pyg.training.config import Config
from dcgcn_pyg.training.run import Run


class Bench(NamedTuple):
    cache: Path
    runs: Path
    split: str
    flags: Sequence[str]  # of dcgcn-train, for every run

    def answers(self, settings: str, seed: int) -> dict[str, str]:
        """By question id. A finished run is not repeated, even for another study. A stopped one resumes."""
        cache = f"--cache={self.cache}"
        arguments = [cache, *self.flags, *(f"--set={pair}" for pair in settings.split()), f"--seed={seed}"]
        config = new_config(train.choices_in(train.build_parser().parse_args([*arguments, "--out=."])))
        run = self.runs / run_name(config)
        results = run / f"answers-{Cache(self.cache).split(self.split).entry.fingerprint}.json"
        if not (results.exists() and self._has_same_data(run)):
            run_command("dcgcn-train", *arguments, f"--out={run}", "--resume")
            run_command("dcgcn-eval", run, cache, f"--split={self.split}", f"--out={results}")
        return read_results(results)

    def _has_same_data(self, run: Path) -> bool:
        """If not, `dcgcn-train` says what differs."""
        manifest, opened = Cache(self.cache).manifest, Run.open(run)
        fingerprints = {name: split.fingerprint for name, split in manifest.splits.items()}
        features = manifest.features.get(opened.config.data.features)
        return (features and features.recipe) == opened.origin.features and all(
            fingerprints.get(name) == split.fingerprint for name, split in opened.origin.splits.items()
        )


def run_name(config: Config) -> str:
    """From what differs from the defaults, so that a setting added later renames no run."""
    defaults, settings = flat_settings(Config(model=type(config.model)())), flat_settings(config)
    changed = {key: value for key, value in settings.items() if value != defaults[key] and key != "preset"}
    return f"{settings['model.name']}-{xxh3_64_hexdigest(msgspec.json.encode(changed, order='sorted'))}"
