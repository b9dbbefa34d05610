# SPDX-License-Identifier: MIT
"""The commands that a page of the manual shows, and whether a run printed what the page says."""
import pathlib
import re

SOURCE = pathlib.Path(__file__).resolve().parents[2]


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (SOURCE / page).read_text())


def steps(page: str) -> list[tuple[str, str]]:
    """Each command of the page's console blocks, with the output that is shown for it."""
    return [step for block in blocks(page, "console")
            for step in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)]


def _plain(text: str) -> str:
    """Without addresses, counts and times, which vary. Line numbers stay."""
    text = " ".join(text.split())
    text = re.sub(r", (?:at|from) [\d-]{10} [\d:]+(?: to(?: [\d-]{10})? [\d:]+)? \S+", "", text)
    return re.sub(r"0x[0-9a-f]+|(?:(?<=\":)|(?<![:\w]))\d[\d.]*(?:[nuµm]?s\b)?", "N", text)


def check_output(printed: str, shown: str) -> None:
    """A line of three dots in `shown` stands for any text. Where none is shown, any will do."""
    parts = [re.escape(_plain(part)) for part in re.split(r"(?m)^\.\.\.$", shown or "...")]
    assert re.fullmatch(".*".join(parts), _plain(printed)), f"shown:\n{shown}\nprinted:\n{printed}"
