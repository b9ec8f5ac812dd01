"""Training, once for each distinct set of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from dcgcn_pyg import train
from dcgcn_pyg.cli.train import build_parser, overrides_in
from dcgcn_pyg.models import model_class
from dcgcn_pyg.models.settings import settings_of
from dcgcn_pyg.runs.config import Config
from dcgcn_pyg.training.settings import Override, flat_settings, new_config


class Bench(NamedTuple):
    cache: Path
    runs: Path
    flags: Sequence[str]  # of dcgcn-train, for every run

    def run(self, settings: str, seed: int) -> Path:
        """A finished run is not repeated, even for another study. A stopped one resumes."""
        arguments = [*self.flags, *(f"--set={pair}" for pair in settings.split()), f"--seed={seed}"]
        given = overrides_in(build_parser().parse_args([*arguments, "--cache=.", "--out=."]))
        overrides = [Override("preset", "paper", "the study"), *given]  # auto would treat the rows unequally.
        folder = self.runs / run_name(new_config(overrides))
        return train(self.cache, folder, config=overrides, resume=True, verbose=True)


def run_name(config: Config) -> str:
    """From what differs from the defaults, so that a setting added later renames no run."""
    own = {key: setting.default for key, setting in settings_of(model_class(config.model["name"])).items()}
    defaults, settings = (
        flat_settings(Config(model=own | {"name": config.model["name"]})),
        flat_settings(config),
    )
    changed = {
        key: value for key, value in settings.items() if value != defaults.get(key) and key != "preset"
    }
    return f"{settings['model.name']}-{xxh3_64_hexdigest(msgspec.json.encode(changed, order='sorted'))}"
