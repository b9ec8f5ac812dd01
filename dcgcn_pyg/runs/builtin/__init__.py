"""The runs that come with the package. `builtin:NAME` is the folder `NAME` beside this file."""

from os import PathLike, fspath
from pathlib import Path

from dcgcn_preprocess.base.errors import InputError

PREFIX = "builtin:"
FOLDER = Path(__file__).resolve().parent


def builtin_folder(place: str | PathLike[str]) -> Path | None:
    """The folder that `builtin:NAME` stands for, or None for any other kind of place."""
    name = fspath(place)
    if not name.startswith(PREFIX):
        return None
    folders = {PREFIX + record.parent.name: record.parent for record in sorted(FOLDER.glob("*/run.json"))}
    if name not in folders:
        remedy = f"Choose from {', '.join(folders)}." if folders else "Install dcgcn-pyg again."
        raise InputError(name, "is not a run that comes with dcgcn-pyg", remedy)
    return folders[name]


def builtin_name(folder: Path) -> str | None:
    """`builtin:NAME`, or None if the folder is not one of these runs."""
    whole = folder.resolve()
    return PREFIX + whole.name if whole.parent == FOLDER else None


def require_not_builtin(out: str | PathLike[str]) -> None:
    """Refuses to write to a built-in run, whether it is given by its name or by its path."""
    if fspath(out).startswith(PREFIX) or Path(out).resolve().is_relative_to(FOLDER):
        remedy = "Write somewhere else. To build on such a run, name it after --init."
        raise InputError(out, "is kept for the runs that come with dcgcn-pyg", remedy)
