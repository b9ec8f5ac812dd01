"""The baseline: read a bottom-up TSV file and decode its arrays, keeping nothing.

python decode_only.py base64|pybase64 FILE
"""

import sys
from importlib import import_module
from pathlib import Path

BUFFER_BYTES = 2**22


def main(module: str, path: str) -> None:
    decode = import_module(module).b64decode
    # pybase64 is vectorised only when it validates, which only slows the standard library down.
    validate = module == "pybase64"
    with Path(path).open("rb", BUFFER_BYTES) as file:
        for line in file:
            *_, boxes, features = line.split(b"\t", 5)
            decode(boxes, validate=validate)
            decode(memoryview(features)[: -len(b"\r\n")], validate=validate)


if __name__ == "__main__":
    main(*sys.argv[1:])
