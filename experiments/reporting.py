"""What every experiment reports beside its figures, and where."""

import os
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


def environment() -> str:
    """The processor and the versions that a figure was measured with, in one line."""
    import torch

    capabilities = getattr(torch.cpu, "get_capabilities", dict[str, str])()  # torch 2.6 has none.
    processor = capabilities.get("cpu_name") or platform.machine()
    hardware = f"{processor}, {os.cpu_count()} cores, {torch.backends.cpu.get_cpu_capability()}"
    if torch.cuda.is_available():
        hardware += f", {torch.cuda.get_device_name()}"
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "torch-geometric", "numba", "spacy"))
    return f"{hardware}; Python {platform.python_version()}, {packages}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(path: Path, title: str, *sections: str) -> None:
    """Print a result, and keep it as a Markdown page."""
    page = "\n\n".join([f"# {title}", *sections, f"Measured on: {environment()}."]) + "\n"
    print(page)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def run_label(run: str) -> str:
    """A run's name in a table, without the folders above it."""
    return f"`{'/'.join(Path(run).parts[-2:])}`"
