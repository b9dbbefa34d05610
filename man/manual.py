#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""Copy the manual for installing: manual.py SOURCE OUTPUT

The source is not installed, so a link to one of its files becomes that file's name.
"""
import os
import re
import shutil
import sys
from pathlib import Path

LINK = r"\[((?:`[^`]+`|[^]`])+)\]\(\.\./([^#)]*)[^)]*\)"


def name_file(link: "re.Match[str]") -> str:
    text, path = link.groups()
    if path == "CHANGELOG.md":
        return link[0].replace("](../", "](")
    if text.strip("`/") == path or text.strip("`") == os.path.basename(path):
        return f"`{path}` of the source"
    return f"{text} (`{path}` of the source)"


def main(source: Path, output: Path) -> None:
    shutil.rmtree(output, ignore_errors=True)
    shutil.copytree(source / "docs", output)
    for page in output.glob("*.md"):
        page.write_text(re.sub(LINK, name_file, page.read_text("utf-8")), "utf-8")
    changes = (source / "CHANGELOG.md").read_text("utf-8")
    changes = re.sub(r"\]\((?!#|\w+:)", "](../", changes).replace("](../docs/", "](")
    (output / "CHANGELOG.md").write_text(re.sub(LINK, name_file, changes), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
