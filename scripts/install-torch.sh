#!/bin/sh
# Usage: install-torch.sh PYTHON [PIP ARGUMENTS THAT CHOOSE A TORCH]
# Keeps a torch that is installed. Without a GPU it takes a CPU build, which is gigabytes smaller.
set -eu
python=$1
shift
tested=torch==2.13.0

if [ $# -gt 0 ]; then
    "$python" -m pip install --quiet "$@"
elif "$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"; then
    echo "Keeping the torch that is installed."
elif nvidia-smi >/dev/null 2>&1; then
    "$python" -m pip install --quiet "$tested"
else
    "$python" -m pip install --quiet --retries 1 --no-deps --index-url https://download.pytorch.org/whl/cpu "$tested" 2>/dev/null ||
        echo "PyTorch's index of CPU builds is out of reach: taking $tested from pip's own sources."
    "$python" -m pip install --quiet "$tested"
fi
