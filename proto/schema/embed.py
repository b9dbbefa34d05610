# SPDX-License-Identifier: MIT
"""embed.py [--minify] FILE OUT: writes FILE and a NUL as the initialiser of a C array of char."""
import json
import pathlib
import sys


def main(args: list[str]) -> None:
    data = pathlib.Path(args[-2]).read_bytes()
    if "--minify" in args:
        data = json.dumps(json.loads(data), separators=(",", ":")).encode()
    signed = memoryview(data + b"\0").cast("b")
    rows = (",".join(map(str, signed[i:i + 24])) for i in range(0, len(signed), 24))
    pathlib.Path(args[-1]).write_text(",\n".join(rows) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
