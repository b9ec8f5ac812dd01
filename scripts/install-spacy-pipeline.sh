#!/bin/sh
# Usage: install-spacy-pipeline.sh PYTHON
# spaCy's English pipeline is not on PyPI. It comes from GitHub, or failing that from conda-forge.
set -eu
python=$1

"$python" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('en_core_web_sm'))" && exit
"$python" -m spacy download en_core_web_sm --quiet >/dev/null 2>&1 && exit

conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "spaCy's English pipeline cannot be downloaded. To see why: $python -m spacy download en_core_web_sm" >&2
    echo "Without GitHub, install micromamba and repeat: conda-forge has the pipeline too." >&2
    exit 1
}
folder=$("$python" -c "import sys; print(sys.prefix)")/spacy-pipeline
"$conda" create --quiet --yes --prefix "$folder" --channel conda-forge --no-deps spacy-model-en_core_web_sm
package=$(find "$folder" -type d -name en_core_web_sm | head -n 1)
dirname "$package" >"$("$python" -c "import sysconfig; print(sysconfig.get_path('purelib'))")/spacy-pipeline.pth"
"$python" -c "import en_core_web_sm"
