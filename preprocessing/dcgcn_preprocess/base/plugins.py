"""Models, layers, graphs and encoders by name, and importing the code that registers them.

A run stores only the names. Code comes from what the user imports or installs, never from a run's files.
"""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from traceback import walk_tb
from typing import Any, TypeVar

from xxhash import xxh3_64_hexdigest

from dcgcn_preprocess.base.errors import InputError

ENTRY_POINTS = "dcgcn_pyg.plugins"
_PACKAGE_FILE = "__init__.py"
Part = TypeVar("Part", bound=Callable[..., Any])
_plugin_modules: set[str] = set()


class Registry:
    """The parts of one kind. Ours are listed by name, so that they are reserved before they are imported."""

    def __init__(self, kind: str, *built_in: str) -> None:
        self.kind, self.built_in = kind, built_in
        self._parts: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Part], Part]:
        place = f"register_{self.kind}"
        if not (isinstance(name, str) and name):
            raise InputError(place, "needs a name", f'Write @{place}("my-{self.kind}").')

        def decorate(part: Part) -> Part:
            module, earlier = _origin(part)[0], self._parts.get(name)
            is_ours = module.startswith(("dcgcn_pyg.", "dcgcn_preprocess."))
            if name in self.built_in and not is_ours:
                raise InputError(f"{place}({name!r})", "that name is built in", "Choose another.")
            is_in_notebook = module == _origin(earlier)[0] == "__main__"  # Cells are edited and run again.
            if earlier and _origin(earlier) != _origin(part) and not is_in_notebook:
                problem = f"{'.'.join(_origin(earlier))} already has that name"
                raise InputError(f"{place}({name!r})", problem, "Choose another.")
            if not is_ours:
                _plugin_modules.add(module)
            self._parts[name] = part
            return part

        return decorate

    def names(self) -> list[str]:
        """Ours, and then those that have been registered so far."""
        return list(dict.fromkeys([*self.built_in, *self._parts]))

    def __contains__(self, name: str) -> bool:
        if name not in self._parts:
            _load_installed()
        return name in self._parts

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise InputError(
                f"{self.kind} {name!r}",
                f"there is no such {self.kind}",
                f"Choose {' or '.join(self.names())}, or give the file that "
                "registers it with --plugin (in Python, import it first).",
            )
        return self._parts[name]


def _origin(part: object) -> tuple[str, str]:
    return getattr(part, "__module__", ""), getattr(part, "__qualname__", "")


def load_plugin(plugin: str) -> None:
    """Import a `.py` file, a package's folder, or a module by its name. It may import files beside it."""
    place, path = f"--plugin {plugin}", Path(plugin)
    if (path / _PACKAGE_FILE).is_file():
        return _import_file(path.resolve() / _PACKAGE_FILE)
    if path.suffix != ".py" and all(map(str.isidentifier, plugin.split("."))):
        sys.path.append(str(Path.cwd()))
        _plugin_modules.add(plugin)
        try:
            import_module(plugin)
        except ModuleNotFoundError as error:
            if not f"{plugin}.".startswith(f"{error.name}."):
                raise
            raise InputError(place, "there is no such module", "Install it, or name a .py file.") from None
        return None
    if path.suffix != ".py" or not path.is_file():
        remedy = f"Name a .py file, a folder with {_PACKAGE_FILE}, or an installed module."
        raise InputError(place, "there is no such Python file", remedy)
    return _import_file(path.resolve())


def _import_file(path: Path) -> None:
    """Under its own name where that is free, so that it runs once even if another plug-in imports it."""
    module_path = path.parent if path.name == _PACKAGE_FILE else path.with_suffix("")
    sys.path.append(str(module_path.parent))
    name = module_path.name if module_path.name.isidentifier() else ""
    found = util.find_spec(name) if name and name != "__main__" else None
    if not (found and found.origin and Path(found.origin).resolve() == path):
        name = f"plugin_file_{xxh3_64_hexdigest(bytes(path))}"
    _plugin_modules.add(name)
    if name not in sys.modules:
        spec: Any = util.spec_from_file_location(name, path)
        sys.modules[name] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)


@cache
def _load_installed() -> None:
    """Only once a name is missing, so that a broken plug-in cannot stop those who do not use it."""
    for entry_point in metadata.entry_points(group=ENTRY_POINTS):
        _plugin_modules.add(entry_point.module)
        entry_point.load()


def any_plugin() -> bool:
    return bool(_plugin_modules)


def raised_in_plugin(error: BaseException) -> bool:
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(f"{name}.".startswith(f"{plugin}.") for name in names for plugin in _plugin_modules)
