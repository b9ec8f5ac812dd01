"""Measuring as on a processor with AVX2, on one that also has AVX-512."""

import argparse
import os
import sys

import numba
import numpy as np
import torch

# Each library reads its variable when it loads.
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,-avx512f",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW",
}


def parse_with_avx2_flag(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, list[str]]:
    """The arguments, and what to say of the restriction beside the results. `--avx2` restarts the program."""
    parser.add_argument("--avx2", action="store_true", help="keep every library from using AVX-512")
    args = parser.parse_args()
    if not args.avx2:
        return args, []
    if not AVX2_ONLY.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_ONLY)
    if unrestricted := _libraries_with_avx512():
        parser.error(f"{' and '.join(unrestricted)} would still use AVX-512")
    return args, [
        "This was measured with `--avx2`, which restricts torch, MKL, oneDNN, numba, NumPy and the C library "
        "to AVX2 through their environment variables, and checks that torch, oneDNN and numba obey. "
        "A processor that has only AVX2 may give other ratios."
    ]


def _libraries_with_avx512() -> list[str]:
    loop = numba.njit(lambda values: values.sum(), fastmath=True)
    loop(np.ones(1, np.float32))
    uses_it = {
        "torch": torch.backends.cpu.get_cpu_capability() != "AVX2",
        "oneDNN": torch.ops.mkldnn._is_mkldnn_bf16_supported(),  # On x86, its bfloat16 needs more than AVX2.
        "numba": "zmm" in loop.inspect_asm(loop.signatures[0]),
    }
    return [name for name, is_used in uses_it.items() if is_used]
