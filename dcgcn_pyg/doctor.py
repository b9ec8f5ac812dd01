"""Check each fast path against the plain one on this machine, and print a page for a bug report."""

import platform
from collections.abc import Sequence

from dcgcn_preprocess.base.progress import Reporter
from dcgcn_pyg.cli.command import add_device, clean_exit, new_parser, start_torch


def report(device_name: str, reporter: Reporter) -> str:
    """As Markdown. It checks afresh, and training then goes by these verdicts."""
    from dcgcn_preprocess.base.devices import choose_device
    from dcgcn_pyg.training.fast_paths import (
        GRAPHS,
        KERNEL,
        PRECISION,
        default_model,
        models_with_trials,
        verdicts,
        versions,
    )

    device = choose_device(device_name)
    on_gpu = device.type == "cuda"
    lines = [
        f"- {name}: {value}" for name, value in (versions(device) | {"system": platform.platform()}).items()
    ]
    lines += ["", "| model | fast path | plain, ms | fast, ms | verdict |", "|---|---|---|---|---|"]
    common = [PRECISION, GRAPHS] if on_gpu else [PRECISION]
    for model in models_with_trials():
        paths = [KERNEL, *common] if model == default_model() else common
        for path, found in verdicts(device, model, paths, reporter, afresh=True).items():
            times = (
                f"{1e3 * each:.1f}" if each else "" for each in (found.plain_seconds, found.fast_seconds)
            )
            lines.append(f"| {' | '.join([model, path, *times, found.fault or f'correct, and {found}'])} |")
    if not on_gpu:
        lines += [
            "",
            "This is no CUDA device: CUDA graphs were not checked, and training ignores these verdicts.",
        ]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> None:
    name = "python -m dcgcn_pyg.doctor"
    parser = new_parser(name, str(__doc__), f"{name} --device cuda:1")
    add_device(parser)
    device = parser.parse_args(argv).device
    with clean_exit(), Reporter(True) as reporter:
        start_torch()
        print(report(device, reporter))


if __name__ == "__main__":
    main()
